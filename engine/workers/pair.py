"""A running pair: both workers, their tokenizer, and what is known about them."""

import pickle
import sys
import weakref
from collections import Counter
from collections.abc import Callable, Iterator, Sequence
from contextlib import contextmanager
from functools import cached_property
from importlib.metadata import version
from itertools import count
from tempfile import NamedTemporaryFile
from typing import Any

import cloudpickle
import torch

from ...sim.acceptance.recorded import UNLIMITED
from ...sim.costs.model_catalog import catalogued_config
from ...sim.costs.tables import Footprint
from ...sim.methods.base import Method
from ...sim.methods.lookahead import NARROW_LOOKAHEAD, WIDE_LOOKAHEAD, LookaheadShape
from ...sim.methods.lookup import register
from ...sim.methods.table import BUILT_IN
from ...sim.profiles.profile import NO_DRAFT, Setup
from ...sim.support.errors import InputError
from ...sim.support.notes import Note, remark, warning
from ...sim.support.validated import require_whole
from ..hrad.inference import load_hrad
from ..loading.devices import pin
from ..loading.loader import ModelInfo, ModelSpec
from ..loading.tokenizer import Prompt, Tokenizer
from ..runners.cuda.calls import take_peak_memory
from ..runners.stalls import Watch
from . import mailbox
from .draft import DraftModel
from .loaded_model import LoadedModel
from .target import TargetModel
from .worker import Call, Worker, finish


class WorkerPair:
    def __init__(
        self, target: ModelSpec, draft: ModelSpec | None, in_process: bool, drafter: str = "model"
    ) -> None:
        self.target_spec, self._draft_spec, self.in_process = target, draft, in_process
        self.drafter, self.new_cache = drafter, count().__next__
        self._budget, self._is_on_all_cores = UNLIMITED, False
        self.workers: list[Worker[Any]] = []
        # Also runs when the object is dropped or the interpreter exits.
        self.close = weakref.finalize(self, _close_all, self.workers)
        try:
            self.target = Worker("target", TargetModel, target, in_process)
            self.workers.append(self.target)
            if draft:
                self.workers.append(Worker("draft", DraftModel, draft, in_process))
            finish(*(worker.loading for worker in self.workers), patient=True)
            self.target_info: ModelInfo = self.target.loading.value
            if draft:
                self._open_mailbox()
            if not target.random_weights:  # a config alone comes without a tokenizer
                self.tokenizer = Tokenizer(target.source, draft.source if draft else None)
        except BaseException:
            self.close()
            raise
        self.has_hrad = False
        self._taught: dict[str, type[Method]] = {}

    @property
    def has_draft(self) -> bool:
        return self._draft_spec is not None

    @property
    def draft_spec(self) -> ModelSpec:
        if self._draft_spec is None:
            raise InputError(NO_DRAFT)
        return self._draft_spec

    @property
    def draft(self) -> Worker[DraftModel]:
        if not self.has_draft:
            raise InputError(NO_DRAFT)
        return self.workers[1]

    @property
    def draft_info(self) -> ModelInfo:
        return self.draft.loading.value

    @property
    def devices(self) -> int:
        return 1 if self.target_spec.device.shares_with(self.draft_spec.device) else 2

    @property
    def shares_cores(self) -> bool:
        """Whether both models now have threads on the same CPU cores."""
        return self._is_on_all_cores or (
            self.has_draft and self.devices == 1 and self.target_spec.device.is_cpu
        )

    @property
    def spread(self) -> tuple[int, int]:
        return len(self.target_spec.device.torch_names), len(self.draft_spec.device.torch_names)

    @property
    def footprints(self) -> tuple[Footprint, Footprint]:
        return _footprint(self.target_spec, self.target_info), _footprint(self.draft_spec, self.draft_info)

    @property
    def all_cores_footprints(self) -> tuple[Footprint, Footprint]:
        target, draft = (
            _footprint(spec._replace(device=spec.device._replace(cores=self.all_cores)), info)
            for spec, info in ((self.target_spec, self.target_info), (self.draft_spec, self.draft_info))
        )
        return target, draft

    @cached_property
    def setup(self) -> Setup:
        target, draft = self.target_spec, self.draft_spec
        return Setup(
            target=target.source.name,
            draft=draft.source.name,
            target_device=str(target.device),
            draft_device=str(draft.device),
            target_dtype=self.target_info.dtype,
            draft_dtype=self.draft_info.dtype,
            target_backend=self.target_info.backend,
            draft_backend=self.draft_info.backend,
            workers="threads" if self.in_process else "processes",
            hardware=" and ".join(dict.fromkeys(spec.device.hardware() for spec in (target, draft))),
            versions={package: version(package) for package in ("specbranch", "torch", "transformers")},
        )

    @property
    def lookahead_shape(self) -> LookaheadShape:
        """The default for the target's device."""
        return NARROW_LOOKAHEAD if self.target_spec.device.is_cpu else WIDE_LOOKAHEAD

    @property
    def context_limit(self) -> int:
        """The longest text that both models can hold."""
        return min(worker.loading.value.context_limit for worker in self.workers)

    @property
    def shares_prefixes(self) -> bool:
        return all(worker.loading.value.shares_prefixes for worker in self.workers)

    @property
    def notes(self) -> list[Note]:
        listed = ", ".join(f"{name}={value}" for name, value in self.target_info.unapplied.items())
        notes = []
        if listed:
            notes.append(
                warning(
                    "generation_config_not_applied",
                    f"The target's generation_config sets {listed}, which is not applied.",
                )
            )
        notes += [
            remark(
                "sdpa_fallback",
                f"The {worker.name} attends with SDPA, which is slower on a GPU: the paged kernel {reason}.",
            )
            for worker in self.workers
            if (reason := worker.loading.value.fallback)
        ]
        for source in (spec.source for spec in (self.target_spec, self._draft_spec) if spec):
            if source.catalogued and (assumed := (catalogued_config(source.name) or {}).get("assumed")):
                notes.append(
                    warning(
                        "config_assumed",
                        f"The catalog's config of {source.name} is in part assumed: {', '.join(assumed)}.",
                    )
                )
        return notes

    def room(self, prompt: list[int], with_draft: bool = True) -> int:
        """How many output tokens the models can hold after `prompt`."""
        limit = self.context_limit if with_draft else self.target_info.context_limit
        return UNLIMITED if limit == UNLIMITED else limit - len(prompt)

    def gpu_uuids(self, with_draft: bool) -> list[str | None]:
        return [*self.target_info.gpu_uuids, *(self.draft_info.gpu_uuids if with_draft else ())]

    def take_peak_memory(self) -> int | None:
        """The most GPU memory that the models have held since the last call, weights included."""
        total, counted = 0, list[str]()
        for worker, spec in zip(self.workers, (self.target_spec, self._draft_spec), strict=False):
            gpus = [name for name in spec.device.torch_names if name.startswith("cuda")] if spec else []
            # Two threads on one GPU share a counter, which the first reading resets to what is held now.
            if gpus := [name for name in gpus if not (self.in_process and name in counted)]:
                with self.guarded():
                    total += worker.submit(_take_peak_memory, gpus).result()
                counted += gpus
        return total or None

    def budget(self, prompt: list[int], max_new_tokens: int) -> int:
        """How many tokens a request may get before it meets its own limit or the target's."""
        require_whole("max_new_tokens", max_new_tokens, 1, UNLIMITED)
        return min(max_new_tokens, self.target_info.context_limit - len(prompt))

    def encode(self, prompt: Prompt, raw: bool) -> list[int]:
        token_ids = self.tokenizer.encode(prompt, raw)
        limit, vocab_size = self.target_info.context_limit, self.target_info.vocab_size
        if not 0 < len(token_ids) < limit:
            raise InputError(
                f"The prompt has {len(token_ids):,} tokens, and the target's context of {limit:,} must "
                f"hold it and an answer. Use a prompt of 1 to {limit - 1:,} tokens."
            )
        if unknown := [token for token in token_ids if not 0 <= token < vocab_size]:
            raise InputError(f"The prompt has token id {unknown[0]}. The target's are 0 to {vocab_size - 1}.")
        return token_ids

    def prepare_for(self, method: type[Method]) -> None:
        """Send the draft's process a user's own method, once. From then on a schedule goes by its name."""
        if self.drafter == "ngram" and not method.has_lanes:
            return
        draft = self.draft
        if (
            method.name not in BUILT_IN
            and not self.in_process
            and self._taught.get(method.name) is not method
        ):
            try:
                pickled = cloudpickle.dumps(method)
            except (TypeError, pickle.PicklingError) as error:
                raise InputError(f"{method.name} cannot be sent to the draft's process: {error}.") from None
            with self.guarded():
                draft.submit(_learn, pickled, sys.path).result()
            self._taught[method.name] = method

    def reserve(self, needs: Sequence[int], shared: int = 0) -> None:
        """Grow the caches now, so that no timed pass waits for memory. See `Store.reserve`."""
        self.call_both(LoadedModel.reserve, needs, shared)

    def places_for(self, slots: int) -> int:
        """The most that a cache of so many slots takes of either store."""
        size = max(worker.loading.value.block_size for worker in self.workers)
        return (slots // size + 1) * size

    @contextmanager
    def undisturbed(self) -> Iterator[Counter[str]]:
        """No process collects garbage inside the block. After it, the counter has the stalls that it held."""
        stalls, watch = Counter[str](), Watch()
        try:
            if not self.in_process:
                self.call_both(LoadedModel.watch)
            yield stalls
        finally:
            stalls += watch.end()
            if not self.in_process and self.close.alive and not any(one.busy for one in self.workers):
                for call in self.call_both(LoadedModel.end_watch):
                    stalls += call.value

    def affordable_cache_tokens(self) -> int:
        """What a third of the free memory holds. Growing takes a second copy, and passes need room."""
        specs = [spec for spec in (self.target_spec, self._draft_spec) if spec]
        needs = Counter[str]()  # bytes a token, by where they lie
        for spec, worker in zip(specs, self.workers, strict=True):
            needs[spec.device.torch_name] += worker.loading.value.kv_bytes_per_token
        free = {spec.device.torch_name: spec.device.free_bytes() for spec in specs}
        return min(UNLIMITED, *(free[name] // 3 // need for name, need in needs.items()))

    def set_budget(self, slots: int) -> None:
        if slots != self._budget:
            self.call_both(LoadedModel.set_budget, slots)
            self._budget = slots

    def release(self, caches: list[int]) -> None:
        """Closed workers hold none."""
        if self.close.alive:
            self.call_both(LoadedModel.release, caches)

    def call_both(self, function: Callable[..., Any], *arguments: Any) -> list[Call[Any]]:
        """Or the target alone, if there is no draft."""
        with self.guarded():
            calls = [worker.submit(function, *arguments) for worker in self.workers]
            finish(*calls)
        return calls

    def check(self) -> None:
        """Raise if a worker has died, even one that nothing is waiting for."""
        for worker in self.workers:
            worker.check()

    def set_hrad(self, weights: bytes | None) -> None:
        """Weights that are refused leave the old ones in place."""
        with self.guarded():
            self.target.submit(load_hrad, weights).result()
        self.has_hrad = weights is not None

    @property
    def all_cores(self) -> tuple[int, ...]:
        """Both models' CPU cores, if the draft has some that the target could use instead."""
        return self.setup.all_cores if self.has_draft else ()

    @contextmanager
    def on_all_cores(self, wanted: bool = True) -> Iterator[None]:
        """If `wanted`, both models have all the cores inside the block. They must then take turns."""
        if not (wanted and self.all_cores):
            yield
            return
        self._move_to(self.all_cores, self.all_cores)
        self._is_on_all_cores = True
        try:
            with self.guarded():
                yield
        finally:
            self._is_on_all_cores = False
            if self.close.alive:
                self._move_to(self.target_spec.device.cores, self.draft_spec.device.cores)

    def _move_to(self, target: tuple[int, ...], draft: tuple[int, ...]) -> None:
        with self.guarded():
            finish(self.target.submit(_use_cores, target), self.draft.submit(_use_cores, draft))

    @contextmanager
    def guarded(self) -> Iterator[None]:
        """Stop both workers if an error or Ctrl-C leaves a call unanswered: its answer would come late."""
        try:
            yield
        finally:
            if any(worker.busy for worker in self.workers):
                self.close()

    def _open_mailbox(self) -> None:
        """The file is gone once both workers have mapped it, so nothing outlives them."""
        vocab_size = self.target_info.vocab_size
        with NamedTemporaryFile() as file:
            file.truncate(mailbox.ROWS * vocab_size * torch.float64.itemsize)
            finish(
                *(
                    one.submit(LoadedModel.open_mailbox, file.name, vocab_size, self.in_process)
                    for one in self.workers
                )
            )


def _close_all(workers: list[Worker[Any]]) -> None:
    for worker in workers:
        worker.close()


def _learn(draft: DraftModel, pickled: bytes, import_path: list[str]) -> None:
    sys.path += [folder for folder in import_path if folder not in sys.path]  # for the user's other modules
    register(pickle.loads(pickled))


def _use_cores(model: LoadedModel, cores: tuple[int, ...]) -> None:
    pin(cores)
    model.runner.use_threads(len(cores))


def _take_peak_memory(model: LoadedModel, gpus: list[str]) -> int:
    return sum(take_peak_memory(torch.device(name)) for name in gpus)


def _footprint(spec: ModelSpec, info: ModelInfo) -> Footprint:
    busy, idle = spec.device.watts
    return Footprint(kv_bytes_per_token=info.kv_bytes_per_token, busy_watts=busy, idle_watts=idle)
