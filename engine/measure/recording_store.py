"""Recordings kept on disk, a file for each, so that no request is decoded twice for the same purpose.

A greedy answer and lookahead's passes depend on the target alone, so they serve every draft.
"""

from collections.abc import Callable, Sequence
from contextlib import closing, suppress
from pathlib import Path

import numpy as np
import safetensors.numpy
from pydantic import ValidationError

from ...sim.acceptance.passes import Passes
from ...sim.acceptance.recorded import Trace
from ...sim.methods.lookahead import LookaheadShape
from ...sim.methods.settings import Settings
from ...sim.support.files import write_atomically
from ..decoding import sequence
from ..decoding.batch import Batch
from ..decoding.sequence import Request
from ..workers.pair import WorkerPair
from .checkpoint import Checkpoint, digest
from .recording import Recording, TargetAnswer, record_each, record_known, with_signals


class Recorder:
    def __init__(self, models: WorkerPair, folder: Path) -> None:
        self.models, self.folder = models, folder
        setup = models.setup
        self._target = setup.target, setup.target_dtype, setup.target_backend
        self._pair = *self._target, setup.draft, setup.draft_dtype, setup.draft_backend

    def record(self, requests: Sequence[Request], report: Callable[[int], None]) -> None:
        """Make the recordings that are missing, and `report` how many there are as they come."""
        missing = [one for one in requests if self._answer(one) is None or self._trace(one) is None]
        done, unanswered = len(requests) - len(missing), []
        report(done)
        for request in missing:
            if request.sampling.greedy and (answer := self._answer(request)):
                self._save(request, record_known(self.models, request, answer))
                report(done := done + 1)
            else:
                unanswered.append(request)
        with closing(record_each(self.models, unanswered)) as recordings:
            for index, recording in recordings:
                self._save(unanswered[index], recording)
                report(done := done + 1)

    def recording(self, request: Request) -> Recording:
        """The recording of a request, with the signals of the H-RAD that is loaded now."""
        trace, answer = self._trace(request), self._answer(request)
        if trace is None or answer is None:
            self.record([request], lambda done: None)
            return self.recording(request)
        return with_signals(self.models, Recording(trace, answer))

    def passes(self, request: Request, shape: LookaheadShape) -> Passes:
        def decode() -> Passes:
            schedule = Settings(method="lookahead", **shape._asdict()).schedule
            decoded = sequence.Sequence(self.models, request, schedule)
            Batch.of(decoded).run_to_end()
            return Passes.of(decoded.run, shape)

        return Checkpoint(self.folder).step(f"passes-{digest(self._target, request, shape)}", Passes, decode)

    def _save(self, request: Request, recording: Recording) -> None:
        tokens, features = recording.answer
        tensors = {"tokens": np.array(tokens, np.int64), "features": features}
        write_atomically(self._answer_path(request), safetensors.numpy.save(tensors))
        trace = recording.trace.model_copy(update={"signal": None})
        write_atomically(self._trace_path(request), trace.model_dump_json().encode())

    def _answer(self, request: Request) -> TargetAnswer | None:
        with suppress(OSError, KeyError, safetensors.SafetensorError):
            tensors = safetensors.numpy.load_file(self._answer_path(request))
            return TargetAnswer(tensors["tokens"].tolist(), tensors["features"])
        return None

    def _trace(self, request: Request) -> Trace | None:
        with suppress(OSError, ValidationError):
            return Trace.model_validate_json(self._trace_path(request).read_bytes())
        return None

    def _answer_path(self, request: Request) -> Path:
        writers = self._target if request.sampling.greedy else self._pair
        return self.folder / f"answer-{digest(writers, request)}.safetensors"

    def _trace_path(self, request: Request) -> Path:
        return self.folder / f"trace-{digest(self._pair, request)}.json"
