"""The server's addresses. Those under /v1 need the API key, if there is one."""

import asyncio
import time
from typing import Any

from fastapi import APIRouter, Depends, FastAPI, Request, Response
from fastapi.concurrency import run_in_threadpool
from fastapi.responses import JSONResponse, StreamingResponse
from prometheus_client import CONTENT_TYPE_LATEST, generate_latest
from starlette.exceptions import HTTPException
from starlette.requests import ClientDisconnect

from ...engine.service import EngineService
from . import access
from .completions import CompletionResponder
from .defaults import Defaults
from .metrics import PrometheusMetrics
from .protocol import MAX_BODY_BYTES, ApiError, Asked, ChatCompletion, Completion


def build_app(
    service: EngineService,
    model: str,
    api_key: str | None = None,
    local_name: str | None = "localhost",
    max_requests: int | None = None,
) -> FastAPI:
    """`model` is the name that clients ask for.

    `local_name` is the loopback host that the server listens on, or None if other machines can reach it.
    """
    metrics = service.observer = PrometheusMetrics(service, model)
    defaults = Defaults.of(service.models)
    card = {"id": model, "object": "model", "created": int(time.time()), "owned_by": "specbranch"}
    card["max_model_len"] = service.max_model_len
    # One for each request in progress. The event loop keeps only weak references to its tasks.
    watchers: set[asyncio.Task[None]] = set()

    async def require_key(request: Request) -> None:
        if api_key:
            access.require_key(request.headers, api_key)

    async def require_local(request: Request) -> None:
        if local_name and not api_key:
            access.require_local(request.headers, local_name)

    def require_model(name: str | None) -> None:
        if name not in (None, "", model):
            raise ApiError(404, f"This server has only the model {model}.", "model_not_found", "model")

    async def complete(request: Request, kind: type[Asked]) -> Response:
        asked = kind.parse(await _body(request))
        require_model(asked.model)
        if max_requests and len(watchers) >= max_requests:
            raise ApiError(429, f"{max_requests:,} requests are in progress. Try again later.", "queue_full")
        answer = CompletionResponder(service, asked, model, defaults)
        watcher = asyncio.create_task(_cancel_on_hang_up(request, answer))
        watchers.add(watcher)
        watcher.add_done_callback(watchers.discard)
        await run_in_threadpool(answer.submit)
        if asked.stream:
            return StreamingResponse(answer.events(), media_type="text/event-stream")
        return JSONResponse(await answer.whole())

    app = FastAPI(openapi_url=None, dependencies=[Depends(require_local)])
    v1 = APIRouter(prefix="/v1", dependencies=[Depends(require_key)])

    @v1.post("/completions")
    async def completions(request: Request) -> Response:
        return await complete(request, Completion)

    @v1.post("/chat/completions")
    async def chat_completions(request: Request) -> Response:
        return await complete(request, ChatCompletion)

    @v1.get("/models")
    async def models() -> dict[str, Any]:
        return {"object": "list", "data": [card]}

    @v1.get("/models/{name:path}")
    async def one_model(name: str) -> dict[str, Any]:
        require_model(name)
        return card

    @app.get("/health")
    async def health() -> Response:
        if service.failure:
            raise ApiError(503, str(service.failure))
        return Response()

    @app.get("/metrics")
    async def prometheus() -> Response:
        return Response(generate_latest(metrics.registry), media_type=CONTENT_TYPE_LATEST)

    app.include_router(v1)
    for kind in (ApiError, HTTPException, Exception):
        app.add_exception_handler(kind, _as_error_object)
    return app


async def _body(request: Request) -> bytes:
    # A web page may post any other type to localhost without the browser asking first.
    if request.headers.get("content-type", "").partition(";")[0].strip().lower() != "application/json":
        raise ApiError(415, "Send JSON, with the header `Content-Type: application/json`.")
    body = bytearray()
    try:
        async for chunk in request.stream():
            body += chunk
            if len(body) > MAX_BODY_BYTES:
                raise ApiError(
                    413, f"A request may have up to {MAX_BODY_BYTES >> 20} MiB.", "request_too_large"
                )
    except ClientDisconnect:
        raise ApiError(400, "The request ended before its body did.") from None
    return bytes(body)


async def _cancel_on_hang_up(request: Request, answer: CompletionResponder) -> None:
    """The server also reports a disconnect once the response is complete, so this always ends."""
    try:
        while (await request.receive())["type"] != "http.disconnect":
            pass
    finally:
        answer.cancel.set()


async def _as_error_object(request: Request, error: Exception) -> Response:
    if isinstance(error, HTTPException):
        error = ApiError(error.status_code, f"{error.detail}: {request.method} {request.url.path}")
    elif not isinstance(error, ApiError):
        error = ApiError(500, "The server failed on this request. Its log has the cause.")
    return JSONResponse(error.body, error.status, {"Retry-After": "1"} if error.status == 429 else None)
