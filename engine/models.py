"""A running pair: both workers, their tokenizer, and what is known about them."""

import weakref
from collections.abc import Iterator
from contextlib import contextmanager
from importlib.metadata import version
from typing import Any

from ..sim.costs import Footprint
from ..sim.errors import InputError, require_whole
from ..sim.pair import Setup
from ..sim.trace import UNLIMITED
from .drafter import Drafter
from .loading import ModelInfo, ModelSpec
from .tokenizer import Prompt, Tokenizer
from .verifier import Verifier
from .workers import Worker, finish


class Models:
    def __init__(self, target: ModelSpec, draft: ModelSpec, in_process: bool) -> None:
        self.workers: list[Worker[Any]] = []
        # Also runs when the object is dropped or the interpreter exits.
        self.close = weakref.finalize(self, _close_all, self.workers)
        try:
            self.target = Worker("target", Verifier, target, in_process)
            self.workers.append(self.target)
            self.draft = Worker("draft", Drafter, draft, in_process)
            self.workers.append(self.draft)
            finish(self.target.loading, self.draft.loading, patient=True)
            self.tokenizer = Tokenizer(target.source, draft.source)
        except BaseException:
            self.close()
            raise
        self.target_info: ModelInfo = self.target.loading.value
        self.draft_info: ModelInfo = self.draft.loading.value
        self.has_hrad = False
        self.devices = 1 if target.device.shares_with(draft.device) else 2
        self.target_footprint = _footprint(target, self.target_info)
        self.draft_footprint = _footprint(draft, self.draft_info)
        self.setup = Setup(
            target=target.source.name,
            draft=draft.source.name,
            target_device=str(target.device),
            draft_device=str(draft.device),
            target_dtype=self.target_info.dtype,
            draft_dtype=self.draft_info.dtype,
            target_backend=self.target_info.backend,
            draft_backend=self.draft_info.backend,
            workers="threads" if in_process else "processes",
            hardware=" and ".join(dict.fromkeys(spec.device.hardware() for spec in (target, draft))),
            versions={package: version(package) for package in ("specbranch", "torch", "transformers")},
        )

    @property
    def context_limit(self) -> int:
        """The longest text that both models can hold."""
        return min(self.target_info.context_limit, self.draft_info.context_limit)

    @property
    def notes(self) -> list[str]:
        listed = ", ".join(f"{name}={value}" for name, value in self.target_info.unapplied.items())
        return [f"The target's generation_config sets {listed}, which is not applied."] if listed else []

    def room(self, prompt: list[int]) -> int:
        """How many output tokens both models can hold after `prompt`."""
        return UNLIMITED if self.context_limit == UNLIMITED else self.context_limit - len(prompt)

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

    def set_hrad(self, weights: bytes | None) -> None:
        self.has_hrad = False
        with self.guarded():
            self.target.submit(Verifier.set_hrad, weights).result()
        self.has_hrad = weights is not None

    @contextmanager
    def guarded(self) -> Iterator[None]:
        """Stop both workers if an error or Ctrl-C leaves a call unanswered: its answer would come late."""
        try:
            yield
        finally:
            if any(worker.busy for worker in self.workers):
                self.close()


def _close_all(workers: list[Worker[Any]]) -> None:
    for worker in workers:
        worker.close()


def _footprint(spec: ModelSpec, info: ModelInfo) -> Footprint:
    busy, idle = spec.device.watts
    return Footprint(kv_bytes_per_token=info.kv_bytes_per_token, busy_watts=busy, idle_watts=idle)
