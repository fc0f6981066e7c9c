"""Connections on which nothing happens are closed, so that they cannot use up the process's files.

uvicorn closes only those that have been answered once, and its own limit refuses the newest, /health too.
"""

import asyncio
import resource
import time
from collections.abc import Collection
from pathlib import Path
from typing import Any, NamedTuple

from uvicorn.protocols.http.h11_impl import H11Protocol

from ...sim.support.errors import InputError

HEADER_SECONDS = 10  # to send a request's headers
TRANSFER_SECONDS = 30  # to send a whole request, or to go on reading an answer
SPARE_CONNECTIONS = 512  # beside those whose requests are being answered
# asyncio accepts this many in a turn of its loop, and takes four turns to close those that they displace.
ACCEPTED_AT_ONCE = 8
_RESERVED_FILES = 4 * ACCEPTED_AT_ONCE + 16  # the rest is for the event loop, and for late imports
_FEWEST_CONNECTIONS = 16


class ConnectionLimits(NamedTuple):
    connections: int
    requests: int  # for completions, at one time. They leave connections for /health and for refusals


def limits_for(requests: int) -> ConnectionLimits:
    """Raise the process's limit on open files to what `requests` at once need, or as far as it may go."""
    taken = len(list(Path("/dev/fd").iterdir())) + _RESERVED_FILES
    files = taken + requests + SPARE_CONNECTIONS
    soft, hard = resource.getrlimit(resource.RLIMIT_NOFILE)
    if hard != resource.RLIM_INFINITY:
        files = min(files, hard)
    if soft != resource.RLIM_INFINITY and soft < files:
        resource.setrlimit(resource.RLIMIT_NOFILE, (files, hard))
    connections = files - taken
    if connections < _FEWEST_CONNECTIONS:
        raise InputError(f"This process may open only {files} files, too few to serve. Raise `ulimit -n`.")
    return ConnectionLimits(
        connections, min(requests, connections - min(connections // 4, SPARE_CONNECTIONS))
    )


class Connection(H11Protocol):
    """Past `limit`, a new one displaces the one that has waited longest for its client."""

    def __init__(self, limit: int, **options: Any) -> None:
        super().__init__(**options)
        self.limit, self.waiting_since = limit, time.monotonic()

    @property
    def patience(self) -> float | None:
        """The seconds for which it waits for its client. None while the client waits for the server."""
        if self.transport.get_write_buffer_size():
            return TRANSFER_SECONDS
        if self.cycle is None or self.cycle.response_complete:
            return HEADER_SECONDS
        return TRANSFER_SECONDS if self.cycle.more_body else None

    def connection_made(self, transport: asyncio.Transport) -> None:  # type: ignore[override]
        super().connection_made(transport)
        if len(self.connections) > self.limit:
            min(_waiting(self.connections), key=lambda one: one.waiting_since).drop()

    def on_response_complete(self) -> None:
        self.waiting_since = time.monotonic()
        super().on_response_complete()

    def resume_writing(self) -> None:
        self.waiting_since = time.monotonic()
        super().resume_writing()

    def drop(self) -> None:
        self.connections.discard(self)
        self.transport.abort()  # `close` would wait for the client to read


def drop_overdue(connections: Collection[Any]) -> None:
    """It is called often, so it also restarts the clock of each that is not waiting for its client."""
    now = time.monotonic()
    for connection in list(connections):
        if (patience := connection.patience) is None:
            connection.waiting_since = now
        elif now - connection.waiting_since > patience:
            connection.drop()


def _waiting(connections: Collection[Any]) -> list[Connection]:
    return [one for one in connections if one.patience is not None]
