"""Logged answers as tokens, and a draft model's reading of them. The target's weights are never loaded."""

from collections.abc import Iterator, Sequence
from contextlib import contextmanager
from functools import partial
from pathlib import Path
from typing import Any, Protocol

from ...sim.acceptance.logged import Exchange
from ...sim.chat_prompt import calls_as_text
from ...sim.support.errors import InputError
from ..loading.sources import ModelSource
from ..loading.tokenizer import Tokenizer
from ..runners.base import Feed
from ..starting import start_workers
from ..workers.loaded_model import LoadedModel
from ..workers.pair import WorkerPair

_PROMPT_CHUNK, _ANSWER_CHUNK = 512, 128


class Reader(Protocol):
    def __call__(self, prompt: list[int], answer: list[int]) -> list[bool]:
        """For each token of the answer that the draft's context holds, whether it is its likeliest."""


def tokenizer_of(target: str | Path, draft: str | Path | None, trust_remote_code: bool) -> Tokenizer:
    parse = partial(ModelSource.parse, trust_remote_code=trust_remote_code)
    return Tokenizer(parse(target), None if draft is None else parse(draft))


def tokens_of(exchange: Exchange, tokenizer: Tokenizer, raw: bool) -> tuple[list[int], list[int]]:
    prompt, answer = _encoded_prompt(exchange.prompt, tokenizer, raw), exchange.answer
    if not isinstance(answer, str):
        return prompt, list(answer)
    reasoning = tokenizer.encode_answer(exchange.reasoning, False)
    return prompt, reasoning + tokenizer.encode_answer(answer, exchange.has_ended)


def _encoded_prompt(prompt: Any, tokenizer: Tokenizer, raw: bool) -> list[int]:
    """The server gave its model the earlier tool calls, so a template with no place for them gets text."""
    try:
        return tokenizer.encode(prompt, raw)
    except InputError:
        if isinstance(prompt, str) or not all(isinstance(one, dict) for one in prompt):
            raise
        return tokenizer.encode(list(map(calls_as_text, prompt)), raw)


@contextmanager
def draft_reader(
    draft: str | Path, device: str, dtype: str | None, trust_remote_code: bool
) -> Iterator[Reader]:
    """The draft runs as a lone model, so it gets all of the device."""
    models = start_workers(
        (draft, None),
        None,
        (device, device),
        (dtype, None),
        drafter="model",
        workers="auto",
        stock=False,
        random_weights=False,
        trust_remote_code=trust_remote_code,
    )
    try:
        yield partial(_matches, models)
    finally:
        models.close()


def _matches(models: WorkerPair, prompt: list[int], answer: list[int]) -> list[bool]:
    held = answer[: max(0, models.target_info.context_limit - len(prompt))]
    if not held:
        return []
    with models.guarded():
        likeliest = models.target.submit(_likeliest, prompt, held).result()
    return [ours == theirs for ours, theirs in zip(likeliest, held, strict=True)]


def _likeliest(model: LoadedModel, prompt: list[int], answer: Sequence[int]) -> list[int]:
    """It runs in the worker."""
    cache, found = model.runner.open(len(prompt)), list[int]()
    *early, last = prompt
    before_each = [last, *answer[:-1]]
    try:
        for first in range(0, len(early), _PROMPT_CHUNK):
            model.runner.forward([Feed(cache, early[first : first + _PROMPT_CHUNK])])
        for first in range(0, len(answer), _ANSWER_CHUNK):
            tokens = before_each[first : first + _ANSWER_CHUNK]
            logits = model.runner.forward([Feed(cache, tokens, outputs=len(tokens))]).logits
            if logits.isnan().any():
                raise InputError("The draft's logits are NaN. Give it another --dtype, such as float32.")
            found += logits.argmax(dim=-1).tolist()
    finally:
        cache.truncate(0)
    return found
