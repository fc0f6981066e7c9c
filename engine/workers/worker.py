"""Workers: each keeps one model, in its own process or thread, and runs the functions that it is sent."""

import os
import subprocess
import sys
import threading
import time
import traceback
from collections.abc import Callable
from contextlib import suppress
from dataclasses import dataclass
from multiprocessing.connection import Connection, Pipe, wait
from pathlib import Path
from typing import Any, Concatenate, Generic, ParamSpec, TypeVar

import torch

from ...sim.records.rounds import IDLE, Span
from ...sim.support.errors import EngineError, InputError
from ..loading.devices import Device, pin
from ..loading.loader import ModelSpec
from ..runners.cuda.calls import working_on

Model = TypeVar("Model")
Result = TypeVar("Result")
Arguments = ParamSpec("Arguments")

# A pass that takes this long is a hung worker. Loading has no limit, because it may be a download.
CALL_TIMEOUT_S = 1800.0
_THREAD_EXIT_S = 5.0
_STDERR = 2


@dataclass
class Call(Generic[Result]):
    """A call in flight. After `finish` it holds the result, and the time that the worker spent on it."""

    worker: "Worker[Any] | None"  # None for work that the caller has done itself
    value: Result = None  # type: ignore[assignment]
    span: Span = IDLE  # on time.perf_counter, which all processes share
    pass_seconds: float = 0.0  # the part of it inside the model's passes

    @property
    def ready(self) -> bool:
        return self.worker is None or self.worker.connection.poll()

    def result(self) -> Result:
        finish(self)
        return self.value


class Worker(Generic[Model]):
    def __init__(
        self, name: str, model: Callable[[ModelSpec], Model], spec: ModelSpec, in_process: bool
    ) -> None:
        self.name = name
        self.connection, far_end = Pipe()
        self.process: subprocess.Popen[bytes] | None = None
        self.thread: threading.Thread | None = None
        self.busy = False
        if in_process:
            self.thread = threading.Thread(target=serve, args=(far_end,), name=name, daemon=True)
            self.thread.start()
        else:
            with far_end:
                self.process = _start_process(far_end, spec.device)
        self.loading = self._send((model, spec))

    def submit(
        self,
        function: Callable[Concatenate[Model, Arguments], Result],
        *args: Arguments.args,
        **kwargs: Arguments.kwargs,
    ) -> Call[Result]:
        """Start `function(model, ...)` in the worker, and return at once."""
        return self._send((function, args, kwargs))

    def check(self) -> None:
        """Raise if it has died since its last answer. An idle worker never writes."""
        if self.connection.closed or (not self.busy and self.connection.poll()):
            raise self._death()

    def close(self) -> None:
        self.connection.close()
        if self.process is not None:
            # A worker holds nothing that needs saving, and may be deep in a long pass.
            with self.process:
                self.process.kill()
        elif self.thread is not None and self.thread is not threading.current_thread():
            # torch aborts the interpreter if it exits while a thread is inside a pass.
            self.thread.join(_THREAD_EXIT_S)

    def receive(self) -> tuple[Any, Span, float]:
        try:
            failure, answer = self.connection.recv()
        except (EOFError, OSError):
            raise self._death() from None
        self.busy = False
        if failure is not None:
            raise failure
        return answer

    def _send(self, message: Any) -> Call[Any]:
        if self.connection.closed:
            raise EngineError("This engine is closed. Open a new Engine.")
        self.busy = True
        try:
            self.connection.send(message)
        except OSError:
            raise self._death() from None
        return Call(self)

    def _death(self) -> EngineError:
        status = ""
        if self.process is not None:
            with suppress(subprocess.TimeoutExpired):
                status = f" with status {self.process.wait(timeout=2)}"
        return EngineError(
            f"The {self.name} worker stopped{status}. If nobody killed it, the machine may be out of memory."
        )


def finish(*calls: Call[Any] | None, patient: bool = False) -> None:
    """The barrier: wait for all the calls, and raise as soon as any worker fails or dies."""
    pending = {call.worker.connection: (call, call.worker) for call in calls if call and call.worker}
    refusal: InputError | None = None
    while pending:
        ready = wait(list(pending), None if patient else CALL_TIMEOUT_S)
        if not ready:
            names = " and ".join(worker.name for _, worker in pending.values())
            raise EngineError(f"The {names} worker gave no answer in {CALL_TIMEOUT_S:g} s.")
        for connection in [connection for connection in pending if connection in ready]:
            call, worker = pending.pop(connection)
            try:
                call.value, call.span, call.pass_seconds = worker.receive()
            except InputError as error:
                if patient:
                    raise
                refusal = error  # such as NaN logits. With the other's answer in, both can go on
    if refusal:
        raise refusal


def serve(connection: Connection, loaded: Callable[[], None] = lambda: None) -> None:
    """The worker's loop: load the model, then answer calls until the connection closes."""
    with connection, suppress(EOFError, OSError), torch.inference_mode():
        model_class, spec = connection.recv()
        model = None

        def load() -> tuple[Any, Span, float]:
            nonlocal model
            if spec.device.cores:
                pin(spec.device.cores)
            model = model_class(spec)
            loaded()
            return _timed(model, lambda one: one.info, (), {})

        with working_on(spec.device.torch_names, spec.urgent):
            try:
                connection.send(_attempt(load))
                while True:
                    connection.send(_attempt(_timed, model, *connection.recv()))
            finally:
                if model is not None:
                    model.runner.close()


def _timed(model: Any, function: Callable[..., Any], args: Any, kwargs: Any) -> tuple[Any, Span, float]:
    start = time.perf_counter()
    value = function(model, *args, **kwargs)
    pass_seconds = model.runner.stopwatch.take()  # which also waits for a GPU to finish them
    return value, Span(start, time.perf_counter()), pass_seconds


def _attempt(function: Callable[..., Any], *args: Any) -> tuple[Exception | None, Any]:
    try:
        return None, function(*args)
    except InputError as error:
        return InputError(str(error)), None
    except torch.OutOfMemoryError as error:
        return EngineError(
            f"A model does not fit on its device. Try another, several GPUs such as cuda:0-1, or a narrower "
            f"dtype. {error}"
        ), None
    except Exception as error:
        failure = EngineError(f"A model failed with {type(error).__name__}: {error}")
        failure.add_note(traceback.format_exc())
        return failure, None


def _start_process(connection: Connection, device: Device) -> subprocess.Popen[bytes]:
    """Not multiprocessing's spawn, which fails without a main guard, on stdin and under Streamlit."""
    environment = {"HF_HUB_DISABLE_PROGRESS_BARS": "1", "TRANSFORMERS_VERBOSITY": "error"} | dict(os.environ)
    if device.cores:
        # An idle thread must soon stop spinning, because the other model may be waiting for its core.
        environment.setdefault("GOMP_SPINCOUNT", "20000")
        environment["NUMBA_NUM_THREADS"] = str(os.cpu_count())  # a ceiling; the runner sets the number
        libraries = ("OMP", "MKL", "OPENBLAS")
        environment |= {f"{library}_NUM_THREADS": str(len(device.cores)) for library in libraries}
    return subprocess.Popen(
        # -P keeps this folder off the path, where its modules would shadow others.
        [sys.executable, "-P", Path(__file__).with_name("worker_main.py"), str(connection.fileno())],
        stdin=subprocess.PIPE,
        stdout=_STDERR,  # a library's stray print must not corrupt --json output
        pass_fds=[connection.fileno()],
        env=environment,
        start_new_session=True,  # Ctrl-C reaches the parent alone, which then stops the workers
    )
