"""Answers that were logged with their prompt in front, where look-up would find every token again."""

import re
from collections.abc import Mapping
from pathlib import Path

from ....sim.acceptance.logged import Exchange
from ....sim.chat_prompt import ChatPrompt
from ....sim.support.errors import InputError
from ....sim.support.notes import Note, remark

# What chat templates put between a prompt and its answer, with or without their special tokens.
_TURN = re.compile(r"(?:\s|<[^<>\s]+>)*(?:(?:assistant|model)[\n<]|\[/INST\])")


def without_echoes(exchanges: list[Exchange], path: Path, notes: list[Note]) -> list[Exchange]:
    """A model may repeat a prompt by itself, so only what most answers do is taken for the log's doing."""
    parts = list(map(_around_prompt, exchanges))
    if sum(bool(_TURN.match(after)) for _, after in parts) > len(parts) / 2:
        raise InputError(
            f"{path}: the answers have their prompts and a chat template in front. Log only the new tokens."
        )
    if sum(is_first and bool(after.strip()) for is_first, after in parts) <= len(parts) / 2:
        return exchanges
    text = "The answers begin with their prompts, so only the text after each prompt is replayed."
    notes.append(remark("echoed_prompts", text))
    return [
        one._replace(answer=after) if is_first else one
        for one, (is_first, after) in zip(exchanges, parts, strict=True)
        if after or not is_first
    ]


def _around_prompt(exchange: Exchange) -> tuple[bool, str]:
    """Whether the answer begins with the prompt, and what follows the prompt in it."""
    if not (isinstance(exchange.answer, str) and (asked := _asked(exchange))):
        return False, ""
    before, found, after = exchange.answer.partition(asked)
    return bool(found) and not before.strip(), after


def _asked(exchange: Exchange) -> str:
    prompt = exchange.prompt
    if isinstance(prompt, str):
        return (prompt.user if isinstance(prompt, ChatPrompt) else prompt).strip()
    return prompt[-1]["content"].strip() if prompt and isinstance(prompt[-1], Mapping) else ""
