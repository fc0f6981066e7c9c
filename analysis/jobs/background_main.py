"""The process that `background.start` starts."""

import os
import sys
import time
from typing import Any

from ...sim.methods.lookup import parse_decoders, plain_name
from ...sim.support.errors import EngineError, InputError, MissingExtraError
from ...sim.support.files import save
from ..commands.validating import validate
from .background import STARTED, Status, Stream, lock, status_path
from .engines import open_engine, require_draft

_OF_A_RACE = ("prompt", "methods", "max_new_tokens", "temperature")  # the other options are the engine's
_QUIET_SECONDS = 0.3  # between writes, which share the cores that are being timed


class _Reporter:
    def __init__(self, status: Status) -> None:
        self.status, self.saved_at = status, 0.0

    def update(self, at_once: bool = True, **changes: Any) -> None:
        self.status = self.status.model_copy(update=changes)
        if at_once or time.monotonic() - self.saved_at > _QUIET_SECONDS:
            save(self.status, status_path())
            self.saved_at = time.monotonic()

    def progress(self, stage: str, done: int, total: int) -> None:
        self.update(
            self.status.stages.get(stage) != (done, total), stages=self.status.stages | {stage: (done, total)}
        )

    def stream(self, method: str, text: str, tokens: int, tokens_per_second: float) -> None:
        stream = Stream(text=text, tokens=tokens, tokens_per_second=tokens_per_second)
        self.update(False, streams=self.status.streams | {method: stream})

    def run(self) -> dict[str, Any]:
        if self.status.kind == "validate":
            report = validate(**self.status.options, progress=self.progress)
            return {"message": report.verdict, "report": str(report.path)}
        options = dict(self.status.options)
        race = {name: options.pop(name) for name in _OF_A_RACE if name in options}
        if len(parse_decoders(race["methods"])) < 2:
            raise InputError("Choose two different methods.")
        require_draft(options)
        with open_engine(options, self.progress) as engine:
            found = engine.race(**race, on_text=self.stream, all_cores=True)
        (slower, first), (faster, second) = sorted(
            found.items(), key=lambda entry: entry[1].tokens_per_second
        )
        message = "The answers ended at their first token, so there was nothing to time."
        if first.tokens_per_second:
            ratio = second.tokens_per_second / first.tokens_per_second
            same = "the same text" if first.token_ids == second.token_ids else "other text"
            message = (
                f"On this prompt {plain_name(faster)} was {ratio:.2f}× as fast as {plain_name(slower)} "
                f"(measured), and wrote {same}."
            )
        message = " ".join(filter(None, (message, first.choice, second.choice)))
        return {"message": message, "notes": list(dict.fromkeys(first.notes + second.notes))}


if __name__ == "__main__":
    reporter = _Reporter(Status.model_validate_json(sys.stdin.buffer.read()))
    with lock():
        reporter.update(process=os.getpid())
        os.write(sys.stdout.fileno(), STARTED)
        os.dup2(sys.stderr.fileno(), sys.stdout.fileno())  # which ends the starter's wait
        try:
            reporter.update(state="done", **reporter.run())
        except (InputError, MissingExtraError, EngineError) as error:
            reporter.update(state="failed", message=str(error))
