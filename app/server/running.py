"""Load a pair and serve it until the process is told to stop."""

import gc
import inspect
import ipaddress
import socket
import sys
import threading
from typing import Any

import uvicorn

from ...analysis.jobs.engines import open_engine, require_draft
from ...engine import Engine
from ...engine.choosing import with_lengths
from ...engine.decoding.batch import Batching
from ...engine.service import Service
from ...sim.methods.keywords import choices_for, split_settings
from ...sim.methods.lookup import method_named, parse_decoder
from ...sim.support.errors import InputError
from .routes import build_app

_GRACE_SECONDS = 5  # for the answers in progress, after Ctrl-C
_GARBAGE_OBJECTS = 2000


class _Server(uvicorn.Server):
    def __init__(self, config: uvicorn.Config, service: Service) -> None:
        super().__init__(config)
        self.closing = threading.Timer(_GRACE_SECONDS, service.close)
        self.closing.daemon = True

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
        app = build_app(service, name, api_key)
        config = uvicorn.Config(app, log_level="warning", timeout_graceful_shutdown=2 * _GRACE_SECONDS)
        # The command line collects garbage seldom, to start quickly. A server must not hoard it.
        gc.freeze()
        gc.set_threshold(_GARBAGE_OBJECTS)
        listener.listen(config.backlog)
        _announce(service, name, listener, has_key=bool(api_key))
        _Server(config, service).run([listener])


def _announce(service: Service, name: str, listener: socket.socket, has_key: bool) -> None:
    (address, port, *_), choice = listener.getsockname(), service.choice
    notes = [*choice.notes, *service.models.notes]
    if not has_key and not ipaddress.ip_address(address).is_loopback:
        notes.append("Anyone who can reach this address can use the model. Set --api-key.")
    for line in [*filter(None, [choice.reason]), *(f"Warning: {note}" for note in notes)]:
        print(line, file=sys.stderr)
    host = f"[{address}]" if ":" in address else address
    how = f"{choice.settings.method} {choice.settings.describe()}".strip()
    if lengths := service.batch.batching.gamma_by_batch:
        how += f" ({lengths.describe()})"
    print(f"Serving {name} with {how} at http://{host}:{port}/v1", flush=True)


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
