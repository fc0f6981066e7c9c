"""Load a pair and serve it until the process is told to stop, or a worker dies."""

import gc
import inspect
import ipaddress
import socket
import sys
import threading
from functools import partial
from typing import Any, cast

import uvicorn
from fastapi import FastAPI

from ...analysis.jobs.engines import open_engine, require_draft
from ...engine import Engine
from ...engine.choosing import with_lengths
from ...engine.decoding.batch import Batching
from ...engine.decoding.length_tuner import SEEDED_DRAFT
from ...engine.service import EngineService
from ...sim.methods.keywords import choices_for, split_settings
from ...sim.methods.lookup import method_named, parse_decoder
from ...sim.support.errors import EngineError, InputError
from ...sim.support.notes import remark, warning
from .connections import ACCEPTED_AT_ONCE, Connection, ConnectionLimits, drop_overdue, limits_for
from .defaults import Defaults
from .routes import build_app

_GRACE_SECONDS = 5  # for the answers in progress, after Ctrl-C
_GARBAGE_OBJECTS = 2000
_BACKLOG = 2048  # connections that the system holds until they are accepted


class HttpServer(uvicorn.Server):
    """It stops when its service fails, and `failure` then says why."""

    def __init__(self, app: FastAPI, service: EngineService, max_connections: int) -> None:
        config = uvicorn.Config(
            app,
            loop="asyncio",
            http=cast(type[Connection], partial(Connection, max_connections)),
            ws="none",
            backlog=ACCEPTED_AT_ONCE,
            log_level="error",  # any client could fill the log with warnings
            timeout_graceful_shutdown=2 * _GRACE_SECONDS,
        )
        super().__init__(config)
        self.service = service
        self.failure: Exception | None = None
        self.closing = threading.Timer(_GRACE_SECONDS, service.close)
        self.closing.daemon = True

    async def startup(self, sockets: list[socket.socket] | None = None) -> None:
        await super().startup(sockets)
        for listener in sockets or ():
            listener.listen(_BACKLOG)  # asyncio has one setting for this and for how many it accepts at once

    async def on_tick(self, counter: int) -> bool:
        drop_overdue(self.server_state.connections)
        self.failure = self.service.failure
        return await super().on_tick(counter) or self.failure is not None

    async def shutdown(self, sockets: list[socket.socket] | None = None) -> None:
        """Answers that outlast the grace get the error object, before uvicorn would cut them off."""
        self.closing.start()
        await super().shutdown(sockets)
        self.closing.cancel()


def serve(
    *, host: str, port: int, api_key: str | None, served_model_name: str | None, method: str, **options: Any
) -> None:
    """`options` are those of `Engine` and of `Engine.serving`."""
    # Loading can take minutes, so bad values and a port in use are refused first.
    method, candidates = parse_decoder(method)
    settings, options = split_settings(options, candidates)
    choices_for(settings, candidates)
    with_lengths(options.get("gamma_by_batch"), method, settings)
    loading = {name: options.pop(name) for name in inspect.signature(Engine).parameters if name in options}
    Batching.checked(
        **{name: options[name] for name in Batching.model_fields if options.get(name) is not None}
    )
    if all(method_named(name).uses_draft for name in candidates):
        require_draft(loading)
    if api_key is not None and not (
        api_key.isascii() and api_key.isprintable() and api_key.strip() == api_key != ""
    ):
        raise InputError("An API key should be ASCII text with no space at either end, and not empty.")

    with (
        _bound(host, port) as listener,
        open_engine(loading) as engine,
        engine.serving(method, **settings, **options) as service,
    ):
        name = served_model_name or str(loading.get("target") or engine.models.target_spec.source.name)
        is_local = ipaddress.ip_address(listener.getsockname()[0]).is_loopback
        limits = limits_for(service.capacity)
        app = build_app(service, name, api_key, host if is_local else None, limits.requests)
        server = HttpServer(app, service, limits.connections)
        # The command line collects garbage seldom, to start quickly. A server must not hoard it.
        gc.freeze()
        gc.set_threshold(_GARBAGE_OBJECTS)
        listener.listen(_BACKLOG)
        _announce(service, name, listener, limits, is_open=not (api_key or is_local))
        server.run([listener])
        if server.failure:
            raise EngineError(f"The server has stopped. {server.failure}")


def _announce(
    service: EngineService, name: str, listener: socket.socket, limits: ConnectionLimits, is_open: bool
) -> None:
    (address, port, *_), choice = listener.getsockname(), service.choice
    notes = [*choice.notes, *service.models.notes]
    if service.batch.tuner:
        text = f"Sampled requests with a seed draft {SEEDED_DRAFT} tokens at any load, so that they repeat."
        notes.append(remark("seeded_length", text))
    if service.batch.batching.enable_prefix_caching and not service.batch.prefixes:
        text = "Prefix caching is off, because a model's rotary angles change with the length of the text."
        notes.append(remark("no_prefix_caching", text))
    if is_open:
        notes.append(warning("no_api_key", "Anyone who can reach this address can use the model.", "api_key"))
    if limits.requests < service.capacity:
        notes.append(
            warning(
                "open_file_limit",
                f"The limit on open files allows {limits.requests:,} requests at once, where the batch and "
                f"the queue hold {service.capacity:,}. More get status 429. Raise `ulimit -n`.",
            )
        )
    for line in [
        *filter(None, [choice.reason, Defaults.of(service.models).describe()]),
        *(f"Warning: {note}" if note.severity == "warning" else f"Note: {note}" for note in notes),
    ]:
        print(line, file=sys.stderr)
    host = f"[{address}]" if ":" in address else address
    print(f"Serving {name} with {describe_service(service)} at http://{host}:{port}/v1", flush=True)


def describe_service(service: EngineService) -> str:
    settings, batch = service.choice.settings, service.batch
    if batch.tuner:
        settings = settings.model_copy(update={"gamma": None})
    how = f"{settings.method} {settings.describe()}".strip()
    if batch.tuner:
        how += f" ({batch.tuner.describe(batch.batching.max_batch)})"
    elif lengths := batch.batching.gamma_by_batch:
        how += f" ({lengths.describe()})"
    return f"{how} and prefix caching" if batch.prefixes else how


def _bound(host: str, port: int) -> socket.socket:
    """It does not listen yet, so a client is refused while the models load, and not kept waiting."""
    listener = socket.socket(socket.AF_INET6 if ":" in host else socket.AF_INET, proto=socket.IPPROTO_TCP)
    listener.setsockopt(socket.SOL_SOCKET, socket.SO_REUSEADDR, 1)
    try:
        listener.bind((host, port))
    except (OSError, TypeError) as error:
        listener.close()
        raise InputError(f"Cannot listen on {host}:{port}: {error}. Use another --host or --port.") from None
    return listener
