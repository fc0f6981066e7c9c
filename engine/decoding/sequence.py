"""One request, and all of its state. The workers hold only its caches."""

from collections.abc import Collection
from dataclasses import dataclass
from typing import NamedTuple

from ...sim.acceptance.ngram import NgramIndex
from ...sim.acceptance.recorded import UNLIMITED
from ...sim.methods.ar import Autoregressive
from ...sim.methods.base import USE_CONFIDENCE, Method, RankOdds
from ...sim.methods.levels import require_lossless
from ...sim.methods.rules import fits
from ...sim.records.rounds import Run
from ...sim.sampling import Sampling
from ..hrad.inference import Newest
from ..loading.streaming import Detokenizer, StopSearch
from ..loading.tokenizer import Tokenizer
from ..workers.draft import Fork
from ..workers.loaded_model import Reading
from ..workers.pair import WorkerPair
from .draft_tree import DraftTree
from .jacobi import JacobiWindow
from .script import AcceptanceScript
from .verification import Key, Proposal


class Request(NamedTuple):
    prompt: list[int]
    max_new_tokens: int
    sampling: Sampling
    seed: int


class Sequence:
    is_recorded = False  # so that it needs hidden states and entropies, whatever its schedule reads
    keeps_length = False  # so that it drafts as its schedule says, whatever the load
    lanes: int | None = None  # in place of its schedule's count

    def __init__(
        self,
        models: WorkerPair,
        request: Request,
        schedule: Method,
        odds: RankOdds = (),
        script: AcceptanceScript | None = None,
        stop: Collection[str] = (),
        ignore_eos: bool = False,
        continues_text: bool = False,
        cache_salt: str = "",
    ) -> None:
        require_lossless(schedule.verified_tokens, request.sampling)
        self.models, self.request, self.odds, self.script, self.stop = models, request, odds, script, stop
        self.continues_text, self.cache_salt = continues_text, cache_salt
        self._stop_search = StopSearch(stop, Detokenizer(self.tokenizer)) if stop else None
        self.cache = models.new_cache()
        self.budget = models.budget(request.prompt, request.max_new_tokens)
        self.room = models.room(request.prompt, schedule.uses_draft)
        self.schedule = schedule if fits(schedule, 1, self.room) else Autoregressive()
        self.end_tokens = frozenset() if ignore_eos else models.target_info.end_tokens
        self.text = list(request.prompt)  # with the answer so far
        self.logit_gaps: list[float] = []
        self.finish_reason: str | None = None
        self.run = Run(len(request.prompt), [])
        self.pass_seconds = 0.0  # inside the passes that its rounds waited for
        self.arrived = self.first_token_at = 0.0  # on its batch's clock
        self.preemptions = 0
        self.cached_tokens = 0  # of the prompt, that it found in the prefix cache
        self.ngrams: NgramIndex | None = None
        self.lookahead: JacobiWindow | None = None
        self.forget_caches()

    def forget_caches(self) -> None:
        """What the last round left for the next one is gone with them."""
        self.ahead: list[Proposal] = []
        self.surviving_lane: int | None = None  # or the node of a tree at which the walk ended
        self.followed: int | None = None  # the end of the branch that a pass over a tree accepted
        self.newest_row = 0
        self.prefilled = 0  # tokens of the text that prefills have read
        self.target_read = self.draft_read = 0  # tokens of the text that each model's cache surely holds
        # The text's length after its last round with the draft, whose cache may hold rejected tokens past it.
        self.drafted_until = UNLIMITED

    @property
    def tokens(self) -> list[int]:
        return self.text[len(self.request.prompt) :]

    @property
    def tokenizer(self) -> Tokenizer:
        return self.models.tokenizer.continuing if self.continues_text else self.models.tokenizer

    @property
    def position(self) -> int:
        """Of the next output token."""
        return len(self.text) - len(self.request.prompt)

    @property
    def prefill_end(self) -> int:
        """After a preemption, a round reads the newest token. A prefill would draw the next otherwise."""
        return len(self.text) - (self.position > 0)

    @property
    def draft_backlog(self) -> int:
        """The tokens that the draft has missed while it was off."""
        is_up_to_date = self.drafted_until == len(self.text) or not self.schedule.uses_draft
        return 0 if is_up_to_date else max(0, self.target_read - self.draft_read)

    @property
    def key(self) -> Key:
        return Key(self.request.seed, self.position)

    @property
    def newest(self) -> Newest:
        return Newest(self.cache, self.newest_row, self.text[-1])

    @property
    def ttft_s(self) -> float:
        return self.first_token_at - self.arrived if self.position else 0.0

    def reading(self, kept: int, tokens: list[int]) -> Reading:
        return Reading(self.cache, len(self.request.prompt), kept, tokens)

    def remaining(self, decided: list[int]) -> int:
        """How many more tokens it takes in this round, given that `decided` come next."""
        counts = [self.budget - self.position]
        counts += (count for count, token in enumerate(decided, 1) if token in self.end_tokens)
        if (search := self._stop_search) and search.after(decided).found:
            counts.append(next(n for n in range(1, len(decided) + 1) if search.after(decided[:n]).found))
        if self.schedule.has_lanes and not self.request.sampling.greedy:
            # Where rounds end depends on the batch. Where `ar` takes over, with other draws, must not.
            counts.append(self.room - self.schedule.reach + 1 - self.position)
        return min(counts)

    def commit(self, tokens: list[int], logit_gaps: list[float], fork: Fork | None = None) -> None:
        """`fork` has the lanes of the round that decided these."""
        self.text += tokens
        self.logit_gaps += logit_gaps[: len(tokens)]
        self.newest_row = len(tokens) - 1
        # The entries of a tree's accepted branch move into place only before the next pass.
        self.target_read = len(self.text) - (1 if self.followed is None else len(tokens))
        self._stop_search = self._stop_search and self._stop_search.after(tokens)
        if self._stop_search and self._stop_search.found:
            self.finish_reason = "stop_string"
        elif tokens[-1] in self.end_tokens:
            self.finish_reason = "end_token"
        elif self.position >= self.budget:
            is_cut = self.budget < self.request.max_new_tokens
            self.finish_reason = "context_limit" if is_cut else "max_new_tokens"
        elif not fits(self.schedule, self.position, self.room):
            self.schedule, self.ahead, self.surviving_lane = Autoregressive(), [], None


@dataclass(eq=False)
class Turn:
    """A sequence's part in the round of one step."""

    sequence: Sequence
    schedule: Method  # its own, or what a batch makes of it
    asks_hrad: bool
    signal: int = USE_CONFIDENCE
    carried: int = 0  # draft tokens from the round before
    trunk: int = 0
    looked_up: bool = False  # whether each proposal was certain, so that the draft has no q for it
    fork: Fork | None = None
    tree: DraftTree | None = None  # in place of a trunk
