"""Logged requests with their answers: two fields of a record, a conversation, or OpenAI's two objects."""

from collections.abc import Mapping
from pathlib import Path
from typing import Any

from ....sim.acceptance.logged import Exchange
from ....sim.support.errors import InputError
from ..prompt_fields import filled, messages_of, prompt_of, text_of_content
from ..prompts import records_in

ANSWER_FIELDS = ("answer", "response", "completion", "output", "generated_text", "output_text")
_PROMPT_IDS = ("prompt_token_ids", "prompt_ids", "input_ids")
_ANSWER_IDS = ("token_ids", "output_token_ids", "output_ids")
_REQUESTS = ("request", "request_body", "body")
_ENDED = ("stop", "end_token", "eos")


def read_exchanges(path: Path, notes: list[str]) -> list[Exchange]:
    """Those that have an answer, in order."""
    records = [(place, record) for place, record in records_in(path, notes)]
    if not all(isinstance(record, dict) for _, record in records):
        raise InputError(f"{path} should have a record for each request, with its prompt and its answer.")
    found = [_exchange(filled(record), place, notes) for place, record in records]
    answered = [one for one in found if one.answer]
    if not answered:
        raise InputError(
            f"{path} holds no answers. Put each in a field named {', '.join(ANSWER_FIELDS[:-1])} or "
            f"{ANSWER_FIELDS[-1]}, or as the assistant's last message."
        )
    if len(answered) < len(found):
        notes.append(f"{len(found) - len(answered):,} requests have no text for an answer, and are left out.")
    notes[:] = dict.fromkeys(notes)
    return answered


def _exchange(fields: dict[str, Any], place: str, notes: list[str]) -> Exchange:
    name = next((name for name in ANSWER_FIELDS if name in fields), None)
    reply = fields if name is None else fields.pop(name)
    request = next((filled(fields[key]) for key in _REQUESTS if isinstance(fields.get(key), dict)), fields)
    response = _first_choice(reply) if isinstance(reply, dict) else {"text": reply}
    # Token ids are what the target wrote, where text may split otherwise when it is read again.
    known = fields | request | response
    prompt_ids, answer_ids = (_ids(known, names, place) for names in (_PROMPT_IDS, _ANSWER_IDS))
    if not {"reasoning", "reasoning_content", "tool_calls"}.isdisjoint(response):
        notes.append("Reasoning and tool calls that are logged apart from an answer's text are left out.")
    if "tools" in request and not prompt_ids:
        notes.append("The prompts' tools are left out, which may lower the acceptance.")

    messages, text = messages_of(request, place), response.get("content", response.get("text"))
    if name is None and "choices" not in fields:
        text = messages.pop()["content"] if messages and messages[-1]["role"] == "assistant" else None
    if isinstance(text, int | float):  # as Parquet or JSON has an answer that is a number
        text = str(text)
    answer = answer_ids or (text_of_content(text, place) if text else "")
    if not answer:
        return Exchange("", "")
    prompt = prompt_ids or messages or prompt_of(request, place)[0]
    return Exchange(prompt, answer, has_ended=known.get("finish_reason") in _ENDED)


def _first_choice(response: Mapping[str, Any]) -> dict[str, Any]:
    fields = filled(response)
    if isinstance(fields.get("body"), dict):  # a result in a batch for OpenAI's API
        fields = filled(fields["body"])
    choices = fields.get("choices")
    if isinstance(choices, list) and isinstance(choices[0], dict):
        fields |= filled(choices[0])
    return fields | (filled(fields["message"]) if isinstance(fields.get("message"), dict) else {})


def _ids(fields: Mapping[str, Any], names: tuple[str, ...], place: str) -> list[int]:
    name = next((name for name in names if isinstance(fields.get(name), list)), None)
    if name and not all(type(one) is int and 0 <= one < 2**31 for one in fields[name]):
        raise InputError(f"{place}: {name} should be a list of token ids.")
    return fields[name] if name else []
