"""Run a sweep's chunks in this process, on this machine's cores or on a Dask cluster, in order."""

import math
import os
import time
from collections import deque
from collections.abc import Callable, Generator, Iterator
from concurrent.futures import BrokenExecutor, Future
from importlib.util import find_spec
from typing import Any, TypeVar

from ...sim.support.errors import EngineError, InputError, MissingExtraError
from ...sim.support.extras import install_command

Chunk = TypeVar("Chunk")
Result = TypeVar("Result")

# Other processes take about half this long to start, so a shorter sweep is done without them.
_WORTH_WORKERS_S = 2.0
# Enough in flight to keep every worker busy past a slow chunk, and few enough for memory to stay flat.
_CHUNKS_PER_WORKER = 4
_CLUSTER_TIMEOUT_S = 20
_IDLE_EXIT_S = 10  # also ends the workers of a sweep that was killed


def on_this_machine(
    function: Callable[[Chunk], Result], chunks: Iterator[Chunk], count: int, workers: int | None
) -> Generator[Result, None, None]:
    """`workers` counts this process too, which works on while the others start.

    Without it, every core is used once that proves worthwhile. The first chunk compiles once for them all.
    """
    for done, chunk in enumerate(chunks, 1):
        start = time.perf_counter()
        yield function(chunk)
        left_s = (time.perf_counter() - start) * (count - done)
        if count - done > 1 and (workers or (done > 1 and left_s > _WORTH_WORKERS_S)):
            break
    else:
        return
    if (cores := min(workers or all_cores(), count - done)) == 1:
        yield from map(function, chunks)
    else:
        yield from _with_others(function, chunks, count - done, cores)


def all_cores() -> int:
    import loky

    return loky.cpu_count()


def _with_others(
    function: Callable[[Chunk], Result], chunks: Iterator[Chunk], count: int, cores: int
) -> Iterator[Result]:
    import loky  # unlike multiprocessing, it needs no main guard in the user's script

    one_thread = {f"{library}_NUM_THREADS": "1" for library in ("OMP", "OPENBLAS", "MKL")}
    pool = loky.ProcessPoolExecutor(cores - 1, timeout=_IDLE_EXIT_S, env=one_thread)
    sent: list[Future[Result]] = []

    def submit(numbered: tuple[int, Chunk]) -> Future[Result]:
        number, chunk = numbered
        sent[:] = (one for one in sent if not one.done())
        # The queues shorten towards the end, so that all finish together.
        if len(sent) < (cores - 1) * min(_CHUNKS_PER_WORKER - 1, math.ceil((count - number) / cores)):
            sent.append(pool.submit(function, chunk))
            return sent[-1]
        here: Future[Result] = Future()
        here.set_result(function(chunk))
        return here

    try:
        yield from _in_order(submit, enumerate(chunks), lambda: cores)
    except BrokenExecutor:
        raise EngineError(
            "A worker of the sweep was killed. The same command will go on from here."
        ) from None
    finally:
        pool.shutdown(kill_workers=True)


def on_cluster(
    function: Callable[[Chunk], Result], chunks: Iterator[Chunk], address: str
) -> Generator[Result, None, None]:
    """Dask runs a lost worker's chunks again elsewhere."""
    if find_spec("distributed") is None:
        raise MissingExtraError(f"--cluster needs Dask. Run: {install_command('cluster')}")
    import distributed

    try:
        client = distributed.Client(address, timeout=_CLUSTER_TIMEOUT_S, set_as_default=False)
    except (OSError, ValueError) as error:
        raise InputError(
            f"Cannot reach a Dask scheduler at {address} ({error}). Give its address, like tcp://host:8786."
        ) from None
    with client:
        _require_workers(client, address)
        try:
            yield from _in_order(
                lambda chunk: client.submit(function, chunk, pure=False, key=f"sweep-{os.urandom(8).hex()}"),
                chunks,
                lambda: sum(client.nthreads().values()),
            )
        except (distributed.KilledWorker, distributed.CancelledError, OSError) as error:
            raise EngineError(
                f"The cluster failed ({error}). The same command will go on from here."
            ) from None


def _require_workers(client: Any, address: str) -> None:
    try:
        client.wait_for_workers(1, timeout=_CLUSTER_TIMEOUT_S)
    except TimeoutError:
        raise InputError(f"The cluster has no workers. Start some with: dask worker {address}") from None
    # A chunk that a worker cannot unpickle fails with no word of the cause, so ask first.
    if lacking := [worker for worker, found in client.run(find_spec, "specbranch").items() if not found]:
        raise InputError(f"The worker {lacking[0]} has no specbranch. Install it on every worker.")


def _in_order(
    submit: Callable[[Chunk], Any], chunks: Iterator[Chunk], workers: Callable[[], int]
) -> Iterator[Any]:
    running: deque[Any] = deque()
    for chunk in chunks:
        running.append(submit(chunk))
        while running and (running[0].done() or len(running) >= _CHUNKS_PER_WORKER * max(1, workers())):
            yield running.popleft().result()
    while running:
        yield running.popleft().result()
