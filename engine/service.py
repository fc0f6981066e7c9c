"""A batch that runs in a thread of its own, and takes requests from any other thread as they come."""

import logging
import secrets
import threading
import time
from collections.abc import Callable
from concurrent.futures import Future
from functools import partial
from queue import Empty, SimpleQueue

from ..sim.methods.base import RankOdds
from ..sim.sampling import Sampling
from ..sim.support.errors import EngineError, InputError
from ..sim.support.validated import require_seed
from .choosing import MethodChoice
from .decoding.batch import Batch
from .decoding.length_tuner import SEEDED_DRAFT
from .decoding.sequence import Request, Sequence
from .generation import Generation, Requester, Stop, advance, generation_of, stop_strings

_WATCH_SECONDS = 0.2  # how often an idle service looks at its workers
_GREEDY = Sampling()
_log = logging.getLogger(__name__)

# Is called in the service's thread after each step, with the sequences that changed.
Observer = Callable[[Batch, list[Sequence]], None]
_Arrival = tuple[Sequence, Requester, "Future[Generation]", float]


class QueueFullError(EngineError):
    """Too many requests are waiting. A later one may find room."""


class EngineService:
    """`Engine.serving` makes one."""

    def __init__(self, batch: Batch, choice: MethodChoice, odds: RankOdds, max_queue: int) -> None:
        self.batch, self.models = batch, batch.models
        self.choice, self.odds, self.max_queue = choice, odds, max_queue
        self.observer: Observer = lambda batch, changed: None
        self.failure: Exception | None = None  # why it takes no more requests
        self.unanswered = 0
        self._schedule = choice.settings.schedule
        self._seeded = choice._replace(settings=choice.settings.model_copy(update={"gamma": SEEDED_DRAFT}))
        self._arrivals: SimpleQueue[_Arrival | None] = SimpleQueue()
        self._futures: dict[Sequence, Future[Generation]] = {}
        self._errors: dict[Sequence, Exception] = {}  # that an `on_text` has just raised
        self._lock = threading.Lock()
        self._thread = threading.Thread(target=self._serve, name="batch", daemon=True)
        self._thread.start()

    @property
    def capacity(self) -> int:
        """The requests that may be unanswered at one time."""
        return self.batch.batching.max_batch + self.max_queue

    @property
    def max_model_len(self) -> int:
        """The most tokens in a prompt and its answer that both the target's context and the cache hold."""
        return min(self.models.target_info.context_limit, self.batch.batching.longest_request(self._schedule))

    def submit(
        self,
        prompt: list[int],
        max_new_tokens: int | None = None,
        sampling: Sampling = _GREEDY,
        seed: int | None = 0,
        *,
        stop: Stop = None,
        ignore_eos: bool = False,
        continues_text: bool = False,
        cache_salt: str | None = None,
        on_text: Callable[[str], None] | None = None,
        on_progress: Callable[[str, int], None] | None = None,
        cancel: threading.Event | None = None,
    ) -> "Future[Generation]":
        """Queue token ids. Without `max_new_tokens`, the answer may fill the context or the cache.

        `on_text` is called in the service's thread, so it must not wait. So is `on_progress`, which
        also gets the count of the answer's tokens so far. With `continues_text`, the answer keeps a leading
        space, to be joined to the prompt. Only requests with the same `cache_salt` share cached prefixes.

        A sample with a `seed` does not depend on the load. With None it gets a random one, and its draft
        length may follow the load.
        """
        is_seeded, seed = seed is not None, secrets.randbits(64) if seed is None else seed
        require_seed(seed)
        # An empty one, as from a variable that was not set, would share with everybody.
        if not isinstance(cache_salt, str | None) or cache_salt == "":
            raise InputError(f"cache_salt should be text that is not empty, but is {cache_salt!r:.60}.")
        if not isinstance(sampling, Sampling):
            raise InputError(f"sampling should be a specbranch.sim.Sampling, but is {sampling!r:.60}.")
        models, batching = self.models, self.batch.batching
        prompt = models.encode(prompt, raw=True)
        if max_new_tokens is None:
            max_new_tokens = max(1, batching.longest_request(self._schedule) - len(prompt))
        request, stops = Request(prompt, max_new_tokens, sampling, seed), stop_strings(stop, models.tokenizer)
        keeps_length = is_seeded and not sampling.greedy and self.batch.tuner is not None
        sequence = Sequence(
            models,
            request,
            self._schedule.with_values(gamma=SEEDED_DRAFT) if keeps_length else self._schedule,
            self.odds,
            stop=stops,
            ignore_eos=ignore_eos,
            continues_text=continues_text,
            cache_salt=cache_salt or "",
        )
        sequence.keeps_length = keeps_length
        batching.require_room(sequence)
        tell = partial(self._tell, sequence, on_text, on_progress)
        client = Requester.of(sequence, tell if on_text or on_progress else None, cancel)
        future: Future[Generation] = Future()
        future.set_running_or_notify_cancel()  # `cancel` ends it, with the text so far
        with self._lock:
            if self.failure:
                raise EngineError(str(self.failure))
            if self.unanswered >= self.capacity:
                raise QueueFullError(f"{self.max_queue:,} requests are waiting already. Try again later.")
            self.unanswered += 1
            self._arrivals.put((sequence, client, future, time.perf_counter()))
        return future

    def close(self) -> None:
        """Requests that are unanswered fail."""
        self._arrivals.put(None)
        self._thread.join()

    def _tell(
        self,
        sequence: Sequence,
        on_text: Callable[[str], None] | None,
        on_progress: Callable[[str, int], None] | None,
        text: str,
    ) -> None:
        try:
            if on_text:
                on_text(text)
            if on_progress:
                on_progress(text, sequence.position)
        except Exception as error:
            self._errors[sequence] = error

    def _serve(self) -> None:
        failure: Exception = EngineError("The service is closed.")
        try:
            while True:
                try:
                    self._run_until_closed()
                    break
                except InputError as error:  # such as NaN logits, which the workers outlive
                    self.models.check()
                    _log.error("The requests in progress failed. %s", error)
                    self._fail_all(EngineError(str(error)))
        except Exception as error:
            _log.exception("The service has stopped, and fails all requests.")
            failure = error
        with self._lock:
            self.failure = failure
        while not self._arrivals.empty():
            if arrival := self._arrivals.get():
                self._futures[arrival[0]] = arrival[2]
        self._fail_all(failure)

    def _run_until_closed(self) -> None:
        batch, clients = self.batch, dict[Sequence, Requester]()
        with batch.running():
            while self._take_arrivals(clients):
                self.models.check()
                changed = advance(batch, clients)
                batch.cancel(list(self._errors))
                self.observer(batch, changed)
                for sequence in changed:
                    if sequence in self._errors:
                        clients.pop(sequence, None)
                        self._answered(sequence).set_exception(self._errors.pop(sequence))
                    elif sequence.finish_reason:
                        choice = self._seeded if sequence.keeps_length else self.choice
                        self._answered(sequence).set_result(generation_of(sequence, choice))
            batch.cancel(list(clients))

    def _take_arrivals(self, clients: dict[Sequence, Requester]) -> bool:
        """Whether it is still open."""
        while True:
            try:
                arrival = self._arrivals.get(block=not clients, timeout=_WATCH_SECONDS)
            except Empty:
                return True
            if arrival is None:
                return False
            sequence, clients[sequence], self._futures[sequence], submitted = arrival
            self.batch.add(sequence, waited=time.perf_counter() - submitted)

    def _answered(self, sequence: Sequence) -> "Future[Generation]":
        with self._lock:
            self.unanswered -= 1
        return self._futures.pop(sequence)

    def _fail_all(self, error: Exception) -> None:
        for sequence in list(self._futures):
            self._answered(sequence).set_exception(error)
