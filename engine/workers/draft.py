"""The draft model's side of a step: trunks, trees, lanes and rollback. It lives in the draft's worker.

Each sequence's work is a generator that yields what it needs next. All the steps that are due share a pass,
and all that the host reads at one time comes in one transfer.
"""

from collections.abc import Callable, Generator, Sequence
from dataclasses import dataclass, field
from itertools import accumulate, islice
from typing import Any, NamedTuple, TypeVar

import torch

from ...sim.methods.base import KEEP_DRAFTING, USE_CONFIDENCE, Method, RankOdds
from ...sim.methods.lanes import lane_count, lane_outcomes
from ...sim.methods.rules import certain_steps, cut_trunk
from ...sim.sampling import Sampling
from ..decoding.draft_tree import DraftTree
from ..decoding.sampling import Drafted, DraftStep, alike, rankings, read, read_ranked, sample, take
from ..decoding.script import TreeScript, scripted_ranking
from ..decoding.verification import Key, Proposal
from ..runners.base import Feed
from ..runners.paging import keep_paths
from .loaded_model import LoadedModel, Reading

Result = TypeVar("Result")


class DraftRequest(NamedTuple):
    """What the draft is told of a sequence, for one call."""

    cache: int
    length: int  # of the committed text
    tail: list[int]  # its last tokens, which cover all that the cache lacks
    sampling: Sampling
    key: Key  # of the first undecided position
    schedule: Method
    signal: int = USE_CONFIDENCE
    trunk: int = 0
    odds: RankOdds = ()
    lanes: int | None = None  # in place of the schedule's count
    entropy: bool = False
    scripted: Sequence[Proposal] = ()  # what replaces the draft's samples, from that position on
    tree_script: TreeScript | None = None


class Head(NamedTuple):
    """The outcome that a lane bets on."""

    agreed: int  # trunk tokens accepted
    token: int  # emitted after them


class Fork(NamedTuple):
    """A round's lanes."""

    proposal: Proposal  # the draft's own sample at the branch point
    heads: list[Head]
    lanes: list[list[Proposal]]  # each lane's tokens past its head


@dataclass
class _Drafts:
    """Of a tree, `ahead` follows the rows of the target's pass, and each node is an empty lane."""

    ahead: list[Drafted] = field(default_factory=list)  # drafted positions past the committed text
    lanes: list[list[Drafted]] = field(default_factory=list)
    tips: list[int] = field(default_factory=list)  # each lane's newest slot


class _Due(NamedTuple):
    """A sequence's next draft step."""

    feed: Feed
    order: DraftRequest
    offsets: list[int]  # of the positions to sample, past the committed text


class _Fetch(NamedTuple):
    """What a sequence needs on the host: a result of `function` for each of the items."""

    function: Callable[[Sequence[Any]], list[Any]]
    items: Sequence[Any]
    is_last: bool = False  # so that it can wait until the others have taken their steps


Work = Generator[_Due | _Fetch, Any, Result]


def trunk_length(schedule: Method, signal: int, ahead: Sequence[Proposal]) -> int:
    return cut_trunk(schedule, signal, [one.confidence for one in ahead], [one.entropy for one in ahead])


class DraftModel(LoadedModel):
    outputs: dict[int, _Drafts]

    def roll_back(
        self, commits: Sequence[tuple[int, int, int | None]], unread: Sequence[Reading] = ()
    ) -> None:
        """For each cache, the committed text's length and the surviving lane. All else goes.

        `unread` opens the caches of prompts that came while the draft was off.
        """
        for reading in unread:
            self.feed(reading)
        tips = []
        for number, length, lane in commits:
            drafts = self.outputs.setdefault(number, _Drafts())
            if lane is None:
                self.caches[number].truncate(length - 1)
            else:
                tips.append((self.caches[number], drafts.tips[lane]))
            self.outputs[number] = _Drafts([] if lane is None else drafts.lanes[lane])
        keep_paths(tips)

    def draft_alone(self, orders: Sequence[DraftRequest]) -> list[list[Proposal] | DraftTree]:
        """Step until each trunk or tree is known. An early stop leaves one proposal extra."""
        work: list[Work[Any]] = [
            self._tree(order) if order.schedule.grows_tree else self._trunk(order) for order in orders
        ]
        return self._together(work, ())

    def branch(self, orders: Sequence[DraftRequest], chunks: Sequence[Reading] = ()) -> list[Fork]:
        """The branch stage: fork, and grow all lanes together. Chunks of prompts join the first step."""
        return self._together([self._lanes(order) for order in orders], chunks)

    def post(self, positions: Sequence[tuple[int, int]]) -> None:
        """Send the target q at an offset of each of these caches, to resample after a rejection there."""
        self.mailbox.post([self.outputs[number].ahead[offset].q for number, offset in positions])

    def _together(self, work: list[Work[Result]], chunks: Sequence[Reading]) -> list[Result]:
        results: dict[int, Result] = {}
        needs: dict[int, _Due | _Fetch] = {}
        answers: dict[int, Any] = dict.fromkeys(range(len(work)))
        prefills = list(map(self.feed, chunks))
        while True:
            for index, answer in answers.items():
                try:
                    needs[index] = work[index].send(answer)
                except StopIteration as end:
                    results[index] = end.value
                    needs.pop(index, None)
            due = {index: one for index, one in needs.items() if isinstance(one, _Due)}
            fetches = {index: one for index, one in needs.items() if isinstance(one, _Fetch)}
            if any(not one.is_last for one in fetches.values()) or (fetches and not due):
                answers = _fetched(fetches)
            elif due or prefills:
                logits = self.runner.forward([one.feed for one in due.values()] + prefills).logits
                answers, prefills = dict(zip(due, self._sample(list(due.values()), logits), strict=True)), []
            else:
                return [results[index] for index in range(len(work))]

    def _sample(self, due: list[_Due], logits: torch.Tensor) -> list[DraftStep]:
        """Sequences that sample alike do so in one call."""
        steps, starts = dict[int, DraftStep](), [0, *accumulate(len(one.offsets) for one in due)]
        for numbers in alike((one.order.sampling, one.order.entropy) for one in due):
            rows = [row for number in numbers for row in range(starts[number], starts[number + 1])]
            keys = [
                due[number].order.key.ahead(offset) for number in numbers for offset in due[number].offsets
            ]
            order, first = due[numbers[0]].order, 0
            step = sample(take(logits, rows), self.mailbox.vocab_size, order.sampling, keys, order.entropy)
            for number in numbers:
                end = first + len(due[number].offsets)
                steps[number], first = step.rows(first, end) if len(numbers) > 1 else step, end
        return [steps[number] for number in range(len(due))]

    def _trunk(self, order: DraftRequest) -> Work[list[Proposal]]:
        ahead = self.outputs[order.cache].ahead
        steps = max(1, certain_steps(order.schedule, order.signal) - len(ahead))
        while trunk_length(order.schedule, order.signal, _proposals(ahead)) == KEEP_DRAFTING:
            yield from self._extend(order, steps)
        return _proposals(ahead)

    def _tree(self, order: DraftRequest) -> Work[DraftTree]:
        """A step reads a whole level. Node n lies n slots after the newest committed token."""
        cache, schedule, root = self.caches[order.cache], order.schedule, order.length - 1
        tree, positions = DraftTree(schedule, order.tail[-1]), list[Drafted]()
        while tree.steps < schedule.gamma and (level := tree.unread):
            if tree.steps:
                parents = [root + parent for parent in tree.parents[level.start :]]
                feed = Feed(cache, tree.tokens[level.start :], parents, len(level))
            else:
                feed = Feed(cache, order.tail[len(cache) - order.length :])
            step = yield _Due(feed, order, [tree.steps] * len(level))
            (ranked,) = yield _Fetch(read_ranked, [step])
            positions += (drafted for drafted, _ in ranked)
            shown = [(drafted.proposal, ranking) for drafted, ranking in ranked]
            if script := order.tree_script:
                proposals = (script.proposal(tree, node, order.scripted[tree.steps]) for node in level)
                shown = [(one, scripted_ranking(one, self.mailbox.vocab_size)) for one in proposals]
            tree.grow(schedule, order.odds, shown)
        tree.finish(schedule)
        tips = [root + (tree.parents[node] if node in tree.unread else node) for node in range(len(tree))]
        ahead = [positions[node] for node in tree.rows.inner]
        self.outputs[order.cache] = _Drafts(ahead, [[] for _ in tips], tips)
        return tree

    def _lanes(self, order: DraftRequest) -> Work[Fork]:
        drafts, cache = self.outputs[order.cache], self.caches[order.cache]
        if len(drafts.ahead) == order.trunk:
            yield from self._extend(order, 1)
        del drafts.ahead[order.trunk + 1 :]
        cache.truncate(order.length + order.trunk)
        heads = yield from self._heads(order, drafts.ahead)

        tokens: Sequence[int] | torch.Tensor = [head.token for head in heads]
        drafts.tips = [order.length - 1 + head.agreed for head in heads]
        steps: list[DraftStep] = []
        for depth in range(1, order.schedule.gamma):
            feed = Feed(cache, tokens, drafts.tips, len(heads))
            steps.append((yield _Due(feed, order, [head.agreed + depth for head in heads])))
            drafts.tips, tokens = list(range(len(cache) - len(heads), len(cache))), steps[-1].tokens
        by_step = yield _Fetch(read, steps, is_last=True)
        drafts.lanes = [
            _scripted(order, [drafted[lane] for drafted in by_step], head.agreed + 1)
            for lane, head in enumerate(heads)
        ]
        return Fork(drafts.ahead[-1].proposal, heads, [_proposals(lane) for lane in drafts.lanes])

    def _heads(self, order: DraftRequest, ahead: list[Drafted]) -> Work[list[Head]]:
        trunk, confidences = order.trunk, [one.proposal.confidence for one in ahead]
        lanes = order.lanes or lane_count(order.schedule, confidences[trunk])
        outcomes = lane_outcomes(order.schedule, order.odds, confidences, lanes)
        if outcomes == [(trunk, 0)]:
            return [Head(trunk, ahead[trunk].proposal.token)]
        forks = sorted({agreed for agreed, _ in outcomes})
        ranked = dict(zip(forks, (yield _Fetch(rankings, [ahead[agreed] for agreed in forks])), strict=True))
        if order.scripted:
            ranked = {at: scripted_ranking(ahead[at].proposal, self.mailbox.vocab_size) for at in forks}
        return [Head(agreed, ranked[agreed][rank]) for agreed, rank in outcomes if rank < len(ranked[agreed])]

    def _extend(self, order: DraftRequest, count: int) -> Work[None]:
        """Draft `count` more positions, one after the other."""
        ahead, cache = self.outputs[order.cache].ahead, self.caches[order.cache]
        path = order.tail + [drafted.proposal.token for drafted in ahead]
        tokens: Sequence[int] | torch.Tensor = path[len(cache) - order.length + len(order.tail) :]
        steps: list[DraftStep] = []
        for offset in range(len(ahead), len(ahead) + count):
            steps.append((yield _Due(Feed(cache, tokens), order, [offset])))
            tokens = steps[-1].tokens
        by_step = yield _Fetch(read, steps)
        ahead += _scripted(order, [drafted for (drafted,) in by_step], len(ahead))


def _fetched(fetches: dict[int, _Fetch]) -> dict[int, list[Any]]:
    """The answers to all those that need the same function as the most urgent one."""
    function = min(fetches.values(), key=lambda one: one.is_last).function
    chosen = {index: one.items for index, one in fetches.items() if one.function is function}
    found = iter(function([item for items in chosen.values() for item in items]))
    return {index: list(islice(found, len(items))) for index, items in chosen.items()}


def _scripted(order: DraftRequest, positions: list[Drafted], offset: int) -> list[Drafted]:
    """Consecutive positions from `offset` on, with the script's proposals if there is a script."""
    if not order.scripted:
        return positions
    return [one._replace(proposal=order.scripted[at]) for at, one in enumerate(positions, offset)]


def _proposals(positions: Sequence[Drafted]) -> list[Proposal]:
    return [drafted.proposal for drafted in positions]
