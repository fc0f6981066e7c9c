"""One request's way through the engine, and its answer: whole, or as server-sent events."""

import asyncio
import hashlib
import json
import secrets
import threading
import time
from collections.abc import AsyncIterator
from concurrent.futures import Future
from contextlib import suppress
from functools import partial
from itertools import product
from typing import Any, NamedTuple

from ...engine import Generation
from ...engine.service import EngineService, QueueFullError
from ...sim.support.errors import EngineError, InputError
from .defaults import Defaults
from .protocol import MAX_CHOICES, ApiError, Asked, ChatCompletion, StreamOptions

_TOO_LONG = "context_length_exceeded"
FINISH_REASONS = {
    "end_token": "stop",
    "stop_string": "stop",
    "max_new_tokens": "length",
    "context_limit": "length",
    "cancelled": "abort",
}


class _Update(NamedTuple):
    choice: int
    text: str  # that is new
    tokens: int  # so far
    end: Generation | None = None


class CompletionResponder:
    def __init__(self, service: EngineService, asked: Asked, model: str, defaults: Defaults) -> None:
        self.service, self.asked, self.is_chat = service, asked, isinstance(asked, ChatCompletion)
        self.defaults, self.cancel = defaults, threading.Event()
        kind = "text_completion"
        if self.is_chat:
            kind = "chat.completion.chunk" if asked.stream else "chat.completion"
        name = f"{'chatcmpl' if self.is_chat else 'cmpl'}-{secrets.token_hex(16)}"
        self._head = {"id": name, "object": kind, "created": int(time.time()), "model": model}
        self._loop = asyncio.get_running_loop()
        # A choice's new text, or its index and its end.
        self._events: asyncio.Queue[_Update | tuple[int, Future[Generation]]] = asyncio.Queue()
        self._prompt_lengths: list[int] = []  # by choice
        self._prompt_tokens = self._cached_tokens = self._completion_tokens = 0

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
        ended = {update.choice: update.end async for update in self._updates() if update.end}
        choices = [self._choice(index, ended[index].text, ended[index]) for index in sorted(ended)]
        return self._head | {"choices": choices, "usage": self._whole_usage}

    async def events(self) -> AsyncIterator[str]:
        """Nothing is sent before the first token, so that a client's time to it is true."""
        options = self.asked.stream_options or StreamOptions()
        head, begun = self._head | ({"usage": None} if options.include_usage else {}), set()
        try:
            async for index, text, tokens, end in self._updates():
                chunk = head | {"choices": [self._choice(index, text, end, index not in begun)]}
                if options.continuous_usage_stats:
                    chunk["usage"] = _usage(self._prompt_lengths[index], tokens)
                yield _event(chunk)
                begun.add(index)
            if options.include_usage:
                yield _event(head | {"choices": [], "usage": self._whole_usage})
        except ApiError as error:  # the status has been sent
            yield _event(error.body)
        yield "data: [DONE]\n\n"

    @property
    def _whole_usage(self) -> dict[str, Any]:
        details = {"prompt_tokens_details": {"cached_tokens": self._cached_tokens}}
        return {**_usage(self._prompt_tokens, self._completion_tokens), **details}

    def _submit(self) -> None:
        asked, copies = self.asked, self.asked.n or 1
        most = min(MAX_CHOICES, self.service.capacity)
        if len(asked.prompts) * copies > most:
            raise ApiError(400, f"A request may ask for {most} answers, counting its prompts × n.", param="n")
        prompts = [self._encode(prompt) for prompt in asked.prompts]
        self._prompt_tokens = sum(map(len, prompts))
        for index, (prompt, copy) in enumerate(product(prompts, range(copies))):
            room = self.service.max_model_len - len(prompt)
            future = self.service.submit(
                prompt,
                asked.token_limit or min(room, self.defaults.max_new_tokens or room),
                asked.sampling(self.defaults),
                _seed_of(asked.seed, copy),
                stop=asked.stop or None,
                ignore_eos=bool(asked.ignore_eos),
                continues_text=not self.is_chat,
                cache_salt=asked.cache_salt,
                on_progress=partial(self._report_text, index) if asked.stream else None,
                cancel=self.cancel,
            )
            future.add_done_callback(partial(self._report_end, index))
            self._prompt_lengths.append(len(prompt))

    def _encode(self, prompt: Any) -> list[int]:
        models, limit = self.service.models, self.service.max_model_len
        room = f"the model's context is {limit:,}"
        if limit < models.target_info.context_limit:
            room = f"this server's KV cache has room for {limit:,}"
        if _characters(prompt) > limit * models.tokenizer.longest_token:  # not worth tokenizing
            raise ApiError(400, f"The prompt is far past the limit: {room} tokens.", _TOO_LONG)
        token_ids = models.tokenizer.encode(prompt, raw=True)
        if (needed := len(token_ids) + (self.asked.token_limit or 1)) > limit:
            raise ApiError(
                400,
                f"The prompt and its answer may take {needed:,} tokens, and {room}. "
                "Shorten the prompt, or lower max_tokens.",
                _TOO_LONG,
            )
        return token_ids

    def _report_text(self, index: int, text: str, tokens: int) -> None:
        self._report(_Update(index, text, tokens))

    def _report_end(self, index: int, future: "Future[Generation]") -> None:
        self._report((index, future))

    def _report(self, event: "_Update | tuple[int, Future[Generation]]") -> None:
        with suppress(RuntimeError):  # the server has stopped
            self._loop.call_soon_threadsafe(self._events.put_nowait, event)

    async def _updates(self) -> AsyncIterator[_Update]:
        unfinished = len(self._prompt_lengths)
        while unfinished:
            event = await self._events.get()
            if isinstance(event, _Update):
                yield event
                continue
            index, future = event
            if error := future.exception():
                raise ApiError(500, str(error))
            end = future.result()
            unfinished -= 1
            self._completion_tokens += len(end.token_ids)
            if index % (self.asked.n or 1) == 0:  # a prompt counts once, however many answers it has
                self._cached_tokens += end.cached_tokens
            yield _Update(index, "", len(end.token_ids), end)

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


def _seed_of(seed: int | None, copy: int) -> int | None:
    """The first copy draws as `generate` does. With seed + copy, the next seed would repeat the others."""
    if seed is None:
        return None
    if copy == 0:
        return seed % 2**64
    return int.from_bytes(hashlib.blake2b(f"{seed} {copy}".encode(), digest_size=8).digest())


def _usage(prompt: int, completion: int) -> dict[str, int]:
    return {"prompt_tokens": prompt, "completion_tokens": completion, "total_tokens": prompt + completion}


def _characters(prompt: Any) -> int:
    if isinstance(prompt, str):
        return len(prompt)
    return sum(len(one["content"]) for one in prompt if isinstance(one, dict))


def _event(fields: dict[str, Any]) -> str:
    return f"data: {json.dumps(fields)}\n\n"
