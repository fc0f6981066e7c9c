"""One request's way through the engine, and its answer: whole, or as server-sent events."""

import asyncio
import json
import secrets
import threading
import time
from collections.abc import AsyncIterator
from concurrent.futures import Future
from contextlib import suppress
from functools import partial
from itertools import product
from typing import Any

from ...engine import Generation
from ...engine.service import QueueFullError, Service
from ...sim.support.errors import EngineError, InputError
from .protocol import MAX_CHOICES, ApiError, Asked, ChatCompletion

_TOO_LONG = "context_length_exceeded"
FINISH_REASONS = {
    "end_token": "stop",
    "stop_string": "stop",
    "max_new_tokens": "length",
    "context_limit": "length",
    "cancelled": "abort",
}


class Answer:
    def __init__(self, service: Service, asked: Asked, model: str) -> None:
        self.service, self.asked, self.is_chat = service, asked, isinstance(asked, ChatCompletion)
        self.cancel = threading.Event()
        kind = "text_completion"
        if self.is_chat:
            kind = "chat.completion.chunk" if asked.stream else "chat.completion"
        name = f"{'chatcmpl' if self.is_chat else 'cmpl'}-{secrets.token_hex(16)}"
        self._head = {"id": name, "object": kind, "created": int(time.time()), "model": model}
        self._loop = asyncio.get_running_loop()
        # A choice's index, with its new text or its end.
        self._events: asyncio.Queue[tuple[int, str | Future[Generation]]] = asyncio.Queue()
        self._choices = self._prompt_tokens = self._completion_tokens = 0

    def submit(self) -> None:
        """It tokenizes, so it is called outside the event loop. If a choice is refused, none goes on."""
        try:
            self._submit()
        except (InputError, EngineError) as error:
            self.cancel.set()
            if isinstance(error, QueueFullError):
                raise ApiError(429, str(error), "queue_full") from None
            raise ApiError(400 if isinstance(error, InputError) else 503, str(error)) from None

    async def whole(self) -> dict[str, Any]:
        ended = {index: one async for index, one in self._updates() if isinstance(one, Generation)}
        choices = [self._choice(index, ended[index].text, ended[index]) for index in sorted(ended)]
        return self._head | {"choices": choices, "usage": self._usage}

    async def events(self) -> AsyncIterator[str]:
        """Nothing is sent before the first token, so that a client's time to it is true."""
        with_usage = bool(self.asked.stream_options and self.asked.stream_options.include_usage)
        head, begun = self._head | ({"usage": None} if with_usage else {}), set()
        try:
            async for index, update in self._updates():
                text, end = (update, None) if isinstance(update, str) else ("", update)
                yield _event(head | {"choices": [self._choice(index, text, end, index not in begun)]})
                begun.add(index)
            if with_usage:
                yield _event(head | {"choices": [], "usage": self._usage})
        except ApiError as error:  # the status has been sent
            yield _event(error.body)
        yield "data: [DONE]\n\n"

    def _submit(self) -> None:
        asked, models, copies = self.asked, self.service.models, self.asked.n or 1
        most = min(MAX_CHOICES, self.service.batch.batching.max_batch + self.service.max_queue)
        if len(asked.prompts) * copies > most:
            raise ApiError(400, f"A request may ask for {most} answers, counting its prompts × n.", param="n")
        limit = models.target_info.context_limit
        if (
            max(map(_characters, asked.prompts)) > limit * models.tokenizer.longest_token
        ):  # not worth tokenizing
            raise ApiError(400, f"The prompt is far past the model's context of {limit:,} tokens.", _TOO_LONG)
        prompts = [models.tokenizer.encode(prompt, raw=True) for prompt in asked.prompts]
        needed = max(map(len, prompts)) + (asked.token_limit or 1)
        if needed > limit:
            raise ApiError(
                400,
                f"The prompt and its answer may take {needed:,} tokens, and the model's context is "
                f"{limit:,}. Shorten the prompt, or lower max_tokens.",
                _TOO_LONG,
            )
        self._prompt_tokens = sum(map(len, prompts))
        for index, (prompt, copy) in enumerate(product(prompts, range(copies))):
            report = partial(self._report, index)
            future = self.service.submit(
                prompt,
                asked.token_limit,
                asked.sampling,
                secrets.randbits(64) if asked.seed is None else (asked.seed + copy) % 2**64,
                stop=asked.stop or None,
                ignore_eos=bool(asked.ignore_eos),
                continues_text=not self.is_chat,
                on_text=report if asked.stream else None,
                cancel=self.cancel,
            )
            future.add_done_callback(report)
            self._choices += 1

    def _report(self, index: int, event: "str | Future[Generation]") -> None:
        with suppress(RuntimeError):  # the server has stopped
            self._loop.call_soon_threadsafe(self._events.put_nowait, (index, event))

    async def _updates(self) -> AsyncIterator[tuple[int, str | Generation]]:
        unfinished = self._choices
        while unfinished:
            index, event = await self._events.get()
            if isinstance(event, str):
                yield index, event
            elif error := event.exception():
                raise ApiError(500, str(error))
            else:
                unfinished -= 1
                self._completion_tokens += len(event.result().token_ids)
                yield index, event.result()

    def _choice(self, index: int, text: str, end: Generation | None, is_first: bool = True) -> dict[str, Any]:
        choice = {
            "index": index,
            "logprobs": None,
            "finish_reason": end and FINISH_REASONS[end.finish_reason],
        }
        if not self.is_chat:
            return choice | {"text": text}
        message = ({"role": "assistant"} if is_first else {}) | {"content": text}
        return choice | {"delta" if self.asked.stream else "message": message}

    @property
    def _usage(self) -> dict[str, int]:
        prompt, completion = self._prompt_tokens, self._completion_tokens
        return {"prompt_tokens": prompt, "completion_tokens": completion, "total_tokens": prompt + completion}


def _characters(prompt: Any) -> int:
    if isinstance(prompt, str):
        return len(prompt)
    return sum(len(one["content"]) for one in prompt if isinstance(one, dict))


def _event(fields: dict[str, Any]) -> str:
    return f"data: {json.dumps(fields)}\n\n"
