"""The engine that users hold: a loaded pair that generates text by any method."""

import threading
from collections.abc import Callable, Iterator, Mapping, Sequence
from contextlib import contextmanager
from functools import partial
from numbers import Integral
from pathlib import Path
from typing import Any, Self

import torch

from ..sim.acceptance.alpha_model import rank_odds
from ..sim.methods.base import RankOdds
from ..sim.methods.keywords import choices_for, only_settings, takes_settings
from ..sim.methods.levels import require_lossless
from ..sim.methods.lookup import MethodLike, parse_decoder, parse_decoders
from ..sim.methods.settings import Settings
from ..sim.profiles.store import StoredPair, find_pair, load_pair
from ..sim.sampling import Sampling
from ..sim.serving.admission import DEFAULT_BATCH, DEFAULT_STEP_TOKENS
from ..sim.serving.deployment import OnMiss
from ..sim.serving.draft_lengths import DraftLengths, LengthsLike
from ..sim.support.errors import InputError
from ..sim.support.notes import Note, warning
from ..sim.support.validated import require_seed, require_whole
from .choosing import Chooser, MethodChoice, by_load, with_lengths
from .decoding import sequence as sequences
from .decoding.batch import Batch, Batching
from .decoding.length_tuner import LengthTuner
from .decoding.sequence import Request
from .generation import Generation, Requester, Stop, advance, generation_of, stop_strings
from .loading.tokenizer import Prompt
from .measure.start_up_timing import time_steps
from .racing import race
from .service import EngineService
from .starting import start_workers
from .workers.exclusive import Exclusive

DEFAULT_QUEUE = 256


class Engine:
    """A draft and a target, each in its own worker. Use it in a `with` block.

    It serves one call at a time: other threads wait, and a call from inside `on_text` is refused.

    Models are hub names, `name@revision` or folders. `pair`, a profile's name or path, supplies them and
    the dtype; without it, a saved profile of the same two models is used if there is one. Devices are
    "auto", torch devices, CPU cores such as "cpu:0-3", or GPUs to spread over such as "cuda:0-1". `workers`
    is "processes", "threads" or "auto", which takes threads only for two models on one accelerator. `stock`
    turns the faster runners off. `random_weights` builds both models from their configs or from the catalog,
    which is good for timing and nothing else.

    `drafter` is "model", "ngram", which looks tokens up in the request's own text and needs no draft, or
    "ngram+model", which looks first. With neither a draft nor "ngram", only `ar` and `lookahead` run.
    `draft_dtype` is the draft's own, and may be "int8" on a CPU.
    """

    def __init__(
        self,
        target: str | Path | None = None,
        draft: str | Path | None = None,
        *,
        pair: str | Path | None = None,
        target_device: str = "auto",
        draft_device: str = "auto",
        dtype: str | torch.dtype | None = None,
        workers: str = "auto",
        stock: bool = False,
        random_weights: bool = False,
        trust_remote_code: bool = False,
        drafter: str = "model",
        draft_dtype: str | torch.dtype | None = None,
    ) -> None:
        stored = None if pair is None else load_pair(pair)
        self.models = start_workers(
            (target, draft),
            stored,
            (target_device, draft_device),
            (dtype, draft_dtype),
            drafter=drafter,
            workers=workers,
            stock=stock,
            random_weights=random_weights,
            trust_remote_code=trust_remote_code,
        )
        self._exclusive = Exclusive()
        self._notes: list[Note] = []
        try:
            if drafter == "ngram":
                if draft or stored:
                    self._notes.append(
                        warning("draft_not_loaded", "The drafter is ngram, so the draft was not loaded.")
                    )
                self.use_pair(None)
            elif stored:
                self.use_pair(stored)
            elif random_weights:  # the traces and H-RAD of real weights say nothing about these
                self.use_pair(None)
            else:
                self._use_saved_pair()
        except BaseException:
            self.close()
            raise

    def __enter__(self) -> Self:
        return self

    def __exit__(self, *error: object) -> None:
        self.close()

    def close(self) -> None:
        with self._exclusive.call("close"):
            self.models.close()

    def use_pair(self, pair: StoredPair | None) -> None:
        """Take settings and H-RAD from this profile from now on, or from none."""
        with self._exclusive.call("use_pair"):
            self.models.set_hrad(pair.hrad_weights() if pair else None)
            self.pair, self._chooser = pair, Chooser(self.models, pair)

    @takes_settings()
    def generate(
        self,
        prompt: Prompt,
        method: MethodLike = "specbranch",
        max_new_tokens: int = 128,
        *,
        temperature: float = 0.0,
        top_k: int | None = None,
        top_p: float | None = None,
        seed: int = 0,
        raw: bool = False,
        on_text: Callable[[str], None] | None = None,
        stop: Stop = None,
        cancel: threading.Event | None = None,
        **keywords: Any,
    ) -> Generation:
        """Decode one prompt: text, chat messages or token ids.

        `method` is a name, or the class or file of your own. Settings left out are chosen by simulation.
        "auto" also chooses the method, and whether it runs on all the CPU cores, for the most speed.
        `raw` skips the chat template, and `on_text` gets the text piece by piece as it is committed.
        The answer ends before the first of the `stop` strings, or after the round in which `cancel` is set.
        """
        require_seed(seed)
        self._require_real_weights()
        sampling = Sampling.checked(temperature=temperature, top_k=top_k, top_p=top_p)
        stops = stop_strings(stop, self.models.tokenizer)
        with self._exclusive.call("generate"):
            request = Request(self.models.encode(prompt, raw), max_new_tokens, sampling, seed)
            choice = self._choose(method, keywords, sampling)
            return self._decode([(request, on_text, cancel)], choice, Batching(), stops)[0]

    @takes_settings()
    def generate_many(
        self,
        prompts: Sequence[Prompt],
        method: MethodLike = "specbranch",
        max_new_tokens: int | Sequence[int] = 128,
        *,
        max_batch: int = DEFAULT_BATCH,
        max_step_tokens: int = DEFAULT_STEP_TOKENS,
        kv_cache_tokens: int | None = None,
        on_miss: OnMiss = "skip",
        gamma_by_batch: LengthsLike = None,
        temperature: float = 0.0,
        top_k: int | None = None,
        top_p: float | None = None,
        seed: int | Sequence[int] = 0,
        raw: bool = False,
        on_text: Callable[[int, str], None] | None = None,
        stop: Stop = None,
        cancel: threading.Event | Sequence[threading.Event | None] | None = None,
        **keywords: Any,
    ) -> list[Generation]:
        """Decode prompts in a continuous batch. Each gets the text that `generate` would give it, in order.

        `max_new_tokens`, `seed` and `cancel` are one for all the prompts, or a list with one for each. Equal
        prompts get equal samples unless their seeds differ. `on_text` gets a prompt's index and its new text.
        A step reads up to `max_step_tokens` tokens, and a longer prompt goes in chunks. When the requests
        outgrow `kv_cache_tokens`, the youngest waits and is prefilled again. After a miss above batch 1,
        `on_miss` is "skip" to go on with an empty trunk, or "redraft" to have the batch wait for a new one.
        `gamma_by_batch`, such as "1-4:5,5-16:2,17-:0", gives a serial method a draft length for each range
        of batch sizes. Its samples then keep their distribution, but vary with the batch.
        """
        prompts = prompts if isinstance(prompts, str) else list(prompts)
        if isinstance(prompts, str) or any(isinstance(one, Integral | Mapping) for one in prompts):
            raise InputError("generate_many takes a list of prompts. For one, use generate.")
        self._require_real_weights()
        sampling = Sampling.checked(temperature=temperature, top_k=top_k, top_p=top_p)
        lengths, seeds = (
            _each(*named, len(prompts)) for named in (("max_new_tokens", max_new_tokens), ("seed", seed))
        )
        for one in seeds:
            require_seed(one)
        lengths_by_batch, method, keywords = with_lengths(gamma_by_batch, method, keywords)
        batching = self._batching(max_batch, max_step_tokens, kv_cache_tokens, on_miss, lengths_by_batch)
        stops, cancels = stop_strings(stop, self.models.tokenizer), _each("cancel", cancel, len(prompts))
        with self._exclusive.call("generate_many"):
            requests = []
            for index, prompt in enumerate(prompts):
                try:
                    request = Request(self.models.encode(prompt, raw), lengths[index], sampling, seeds[index])
                except InputError as error:
                    raise InputError(f"prompts[{index}]: {error}") from None
                requests.append((request, partial(on_text, index) if on_text else None, cancels[index]))
            return self._decode(requests, self._choose(method, keywords, sampling), batching, stops)

    @contextmanager
    def serving(
        self,
        method: MethodLike = "auto",
        *,
        max_batch: int = DEFAULT_BATCH,
        max_step_tokens: int = DEFAULT_STEP_TOKENS,
        kv_cache_tokens: int | None = None,
        on_miss: OnMiss = "skip",
        gamma_by_batch: LengthsLike = None,
        max_queue: int = DEFAULT_QUEUE,
        enable_prefix_caching: bool = True,
        **keywords: Any,
    ) -> Iterator[EngineService]:
        """A batch that any thread may `submit` to inside the block. The arguments are as for `generate_many`.

        Without `gamma` or `gamma_by_batch`, a serial method's draft length follows the load, and "auto" is
        plain speculation. Other open settings are chosen once, for greedy decoding. A method without lanes
        gets both models' CPU cores. Up to `max_queue` requests wait for a place. With
        `enable_prefix_caching`, a prompt's start is not read again while the KV cache still holds it.
        """
        self._require_real_weights()
        require_whole("max_queue", max_queue, 0, 1_000_000)
        lengths_by_batch, method, keywords = with_lengths(gamma_by_batch, method, keywords)
        batching = self._batching(
            max_batch, max_step_tokens, kv_cache_tokens, on_miss, lengths_by_batch, enable_prefix_caching
        )
        with self._exclusive.call("serving"):
            tuned = by_load(self.models, method, keywords)
            choice = self._choose(
                *(tuned or (method, keywords)), Sampling(), all_cores=True, times_itself=bool(tuned)
            )
            schedule = choice.settings.schedule
            with self.models.on_all_cores(choice.on_all_cores):
                # The first pass on these cores may compile, which no client should wait for.
                self._decode(
                    [(Request([0], 2, Sampling(), 0), None, None)], MethodChoice(choice.settings), Batching()
                )
                batching.require_room(
                    sequences.Sequence(self.models, Request([0], 1, Sampling(), 0), schedule),
                    "Even a prompt of one token",
                )
                batch = Batch(self.models, batching, self._tuner(batching) if tuned else None)
                service = EngineService(batch, choice, self._odds(choice, Sampling()), max_queue)
                try:
                    yield service
                finally:
                    service.close()

    def race(
        self,
        prompt: Prompt,
        methods: Sequence[MethodLike],
        max_new_tokens: int = 128,
        *,
        temperature: float = 0.0,
        seed: int = 0,
        on_text: Callable[[str, str, int, float], None] | None = None,
        all_cores: bool = False,
    ) -> dict[str, Generation]:
        """Decode one prompt by several methods in short turns, so that each has had about the same time.

        "auto" may be one of them. With `all_cores`, a method without lanes runs on both models' CPU cores, so
        that all have the same hardware. After each round, `on_text` gets the method, all its text, its tokens
        and its tokens a second.
        """
        require_seed(seed)
        self._require_real_weights()
        sampling, names = Sampling.checked(temperature=temperature), parse_decoders(methods)
        with self._exclusive.call("race"):
            request = Request(self.models.encode(prompt, False), max_new_tokens, sampling, seed)
            chosen = {name: self._choose(name, {}, sampling, all_cores) for name in names}
            return race(self.models, request, chosen, rank_odds(self._chooser.acceptance(sampling)), on_text)

    def decode(
        self,
        request: Request,
        settings: Settings,
        on_text: Callable[[str], None] | None = None,
        odds: RankOdds | None = None,
    ) -> Generation:
        """Decode token ids with settings that are already decided. `odds` replaces the pair's rank odds."""
        with self._exclusive.call("decode"):
            return self._decode([(request, on_text, None)], MethodChoice(settings), Batching(), odds=odds)[0]

    def _choose(
        self,
        method: MethodLike,
        keywords: dict[str, Any],
        sampling: Sampling,
        all_cores: bool = False,
        times_itself: bool = False,
    ) -> MethodChoice:
        name, candidates = parse_decoder(method)
        choices = choices_for(only_settings(keywords, candidates), candidates)
        require_lossless(choices.keywords["verified_tokens"], sampling)
        choice = self._chooser.choose(name, choices, sampling, all_cores)
        notes = self._chooser.notes(choice.settings, choices, times_itself)
        return choice._replace(notes=(*choice.notes, *self._notes, *notes))

    def _odds(self, choice: MethodChoice, sampling: Sampling) -> RankOdds:
        return rank_odds(self._chooser.acceptance(sampling)) if choice.settings.schedule.reads_odds() else ()

    def _tuner(self, batching: Batching) -> LengthTuner:
        costs, context = time_steps(self.models, batching)
        return LengthTuner(costs, context, self._chooser.alpha(Sampling()), batching.max_step_tokens)

    def _batching(
        self,
        max_batch: int,
        max_step_tokens: int,
        kv_cache_tokens: int | None,
        on_miss: str,
        lengths: DraftLengths | None,
        enable_prefix_caching: bool = False,
    ) -> Batching:
        tokens = self.models.affordable_cache_tokens() if kv_cache_tokens is None else kv_cache_tokens
        return Batching.checked(
            max_batch=max_batch,
            max_step_tokens=max_step_tokens,
            kv_cache_tokens=tokens,
            on_miss=on_miss,
            gamma_by_batch=lengths,
            enable_prefix_caching=enable_prefix_caching,
        )

    def _decode(
        self,
        requests: Sequence[tuple[Request, Callable[[str], None] | None, threading.Event | None]],
        choice: MethodChoice,
        batching: Batching,
        stop: tuple[str, ...] = (),
        odds: RankOdds | None = None,
    ) -> list[Generation]:
        if not requests:
            return []
        models, schedule, batch = self.models, choice.settings.schedule, Batch(self.models, batching)
        odds = self._odds(choice, requests[0][0].sampling) if odds is None else odds
        clients = {}
        for index, (request, on_text, cancel) in enumerate(requests):
            sequence = sequences.Sequence(models, request, schedule, odds, stop=stop)
            clients[sequence] = Requester.of(sequence, on_text, cancel)
            batching.require_room(sequence, f"prompts[{index}]")
            batch.add(sequence)
        in_order = list(clients)
        with models.on_all_cores(choice.on_all_cores), batch.running():
            while clients:
                advance(batch, clients)
        return [generation_of(one, choice, batch if len(in_order) == 1 else None) for one in in_order]

    def _require_real_weights(self) -> None:
        if self.models.target_spec.random_weights:
            raise InputError("Random weights can be profiled, but they cannot write. Load the real ones.")

    def _use_saved_pair(self) -> None:
        """A profile that nobody asked for must not block the models, or a new profile of them."""
        try:
            self.use_pair(find_pair(self.models.setup) if self.models.has_draft else None)
        except InputError as error:
            self._notes.append(
                warning("saved_profile_not_used", f"A saved profile of these models was not used. {error}")
            )
            self.use_pair(None)


def _each(name: str, given: Any, count: int) -> list[Any]:
    """One value for all the prompts, or one for each."""
    values = list(given) if isinstance(given, Sequence) else [given] * count
    if len(values) != count:
        raise InputError(
            f"There are {count} prompts, and {name} has {len(values)} values. Give one, or one for each."
        )
    return values
