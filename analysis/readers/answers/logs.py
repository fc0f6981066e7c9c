"""Logged requests with their answers: two fields of a record, a conversation, or an API's two objects."""

import json
import math
import re
from collections.abc import Mapping
from pathlib import Path
from typing import Any

from ....sim.acceptance.logged import Exchange
from ....sim.chat_prompt import calls_as_text
from ....sim.support.errors import InputError
from ....sim.support.notes import Note, remark, warning
from ..prompt_fields import PROMPT_IDS, filled, prompt_of, request_of, turns_of, unread_note
from ..prompts import records_in
from ..saved_values import saved_value
from ..text import errors_at
from .echoes import without_echoes
from .messages import MESSAGE_FIELDS, Message, messages_of
from .references import REFERENCE, require_no_rival
from .replies import Reply, has_choices, reply_of

_WRITTEN = (
    "response",
    "completion",
    "output",
    "generated_text",
    "output_text",
    "response_body",
    "generation",
    "prediction",
    "model_output",
    "model_response",
    "model_answer",
)
_ANSWER_IDS = ("token_ids", "output_token_ids", "output_ids")
_ENDED = ("stop", "end_token", "eos", "tool_calls", "function_call", "end_turn", "tool_use")
_REDACTED = "redacted-by-litellm"
_CACHED_INPUT = ("cache_read_input_tokens", "cache_creation_input_tokens")
_USAGE_NAMES = {"input": "input_tokens", "output": "output_tokens"}  # Langfuse's
_FAILED_STATUS = re.compile(r"[45]\d\d(\.0)?")
_SERVER_ERROR = remark("server_error", "A server's error in place of an answer counts as no answer.")
_TOOLS = remark("tools_as_json", "The prompts' tools are read as JSON in the system message.")
_TOOL_CALLS = warning(
    "tool_calls", "The answers' tool calls are replayed as JSON, which the target may write otherwise."
)
_JSON_ANSWERS = warning(
    "json_answers",
    "Answers that are JSON text are replayed as the model's own, with their braces and keys. If a server put "
    "the JSON around the answer, log only the answer's text.",
)
_JSON_START = re.compile(r"""\s*"?(?:\[\s*)*[\[{]\s*\\?["']""")  # also of JSON that is cut off


def read_exchanges(path: Path, notes: list[Note]) -> list[Exchange]:
    """Those that have an answer, in order."""
    records = list(records_in(path, notes))
    if not all(isinstance(record, dict) for _, record in records):
        raise InputError(f"{path} should have a record for each request, with its prompt and its answer.")
    # A request that failed has only its reference, so one record cannot tell.
    names: tuple[str, ...] = (*_WRITTEN, REFERENCE)
    if any(_has_reference(record, place) for place, record in records):
        text = f"The field {REFERENCE} is taken for a reference, and the model's response is replayed."
        notes.append(remark("reference_field", text))
        names = _WRITTEN
    found = []
    for place, record in records:
        with errors_at(place):
            found.append(_exchange(filled(record), names, notes))
    answered = [one for one in found if one]
    if not answered:
        raise InputError(
            f"{path} holds no answers. Put each in a field named response, completion or output, or as the "
            "assistant's last message. A server's error is no answer."
        )
    if unanswered := len(found) - len(answered):
        text = f"{unanswered:,} requests have no text for an answer, and are left out."
        notes.append(remark("unanswered", text))
    notes[:] = dict.fromkeys(notes)
    return without_echoes(answered, path, notes)


def _has_reference(record: Mapping[str, Any], place: str) -> bool:
    fields = filled(record)
    if REFERENCE not in fields:
        return False
    if has_choices(fields) or not fields.keys().isdisjoint(_WRITTEN):
        return True
    with errors_at(place):
        last = messages_of(turns_of(request_of(fields))[-1:])
    return bool(last) and last[-1]["role"] == "assistant" and last[-1]["content"] != fields[REFERENCE]


def _exchange(fields: dict[str, Any], names: tuple[str, ...], notes: list[Note]) -> Exchange | None:
    if any(_FAILED_STATUS.fullmatch(str(fields.get(name))) for name in ("status_code", "status")):
        notes.append(_SERVER_ERROR)
        return None
    given = {name: fields.pop(name) for name in names if name in fields}
    if has_choices(saved := {"choices": saved_value(fields.get("choices"))}):
        given["choices"] = fields | saved
        del fields["choices"]
    request = _with_system(request_of(fields), notes)
    messages = messages_of(turns_of(request))
    message, response = _reply(given, fields, messages)
    known = fields | request | response
    # Token ids are what the target wrote, where text may split otherwise when it is read again.
    prompt_ids, answer_ids = (_ids(known, names) for names in (PROMPT_IDS, _ANSWER_IDS))
    text, reasoning = calls_as_text(message)["content"], message.get("reasoning_content", "")
    if not answer_ids:
        require_no_rival(given, request)
    if not (answer_ids or text or reasoning):
        if "error" in response:
            notes.append(_SERVER_ERROR)
        return None
    if text == _REDACTED:
        raise InputError("the proxy redacted the answer. Give a log that has the messages' text.")
    if not any(one["content"] for one in messages):
        messages = []
    if "tool_calls" in message and not answer_ids:
        notes.append(_TOOL_CALLS)
    if _JSON_START.match(message["content"]) and not answer_ids:
        notes.append(_JSON_ANSWERS)
    if answer_ids or (reasoning.strip() in text and "</" in text):  # the text has it already, in its tags
        reasoning = ""
    return Exchange(
        prompt_ids or messages or _text_prompt(request, notes),
        answer_ids or text,
        _has_ended(known),
        reasoning,
        *_logged_lengths(known),
    )


def _reply(given: Mapping[str, Any], fields: Mapping[str, Any], messages: list[Message]) -> Reply:
    """Takes the answer off the `messages`, if they end with it."""
    last = messages[-1] if messages and messages[-1]["role"] == "assistant" else None
    replies = {name: reply_of(value, fields) for name, value in given.items()}
    with_text = {
        name: one.message["content"].strip() for name, one in replies.items() if one.message["content"]
    }
    if len(set(with_text.values())) > 1:
        raise InputError(
            f"{' and '.join(with_text)} hold different answers. Keep the one that the target wrote, "
            f"and remove the other or rename it to {REFERENCE}."
        )
    if not replies:
        return reply_of(messages.pop() if last else None, fields)
    reply = max(
        replies.values(), key=lambda one: (len(one.message), bool(one.message["content"]), len(one.fields))
    )
    if last and last["content"].strip() == reply.message["content"].strip():
        messages.pop()
    return reply


def _with_system(request: Mapping[str, Any], notes: list[Note]) -> dict[str, Any]:
    """Templates put the tools into the system message, as JSON with a few words of their own."""
    request = dict(request)
    if "instructions" in request:  # the Responses API's name
        request.setdefault("system", request.pop("instructions"))
    tools = saved_value(request.pop("tools", None)) or saved_value(request.pop("functions", None))
    if tools and request.keys().isdisjoint(PROMPT_IDS):
        notes.append(_TOOLS)
        listed = tools if isinstance(tools, list) else [tools]
        text = "\n".join(json.dumps(one, ensure_ascii=False, default=str) for one in listed)
        system = request.get("system", [])
        request["system"] = [*(system if isinstance(system, list) else [system]), text]
    return request


def _text_prompt(request: Mapping[str, Any], notes: list[Note]) -> str:
    prompt, unread = prompt_of(request)
    if unread := unread.difference(MESSAGE_FIELDS):
        notes.append(unread_note(unread))
    return prompt


def _has_ended(known: Mapping[str, Any]) -> bool:
    reason = known.get("finish_reason") or known.get("stop_reason")
    if isinstance(reason, dict):  # SGLang's
        reason = reason.get("type")
    return reason in _ENDED or (known.get("object") == "response" and known.get("status") == "completed")


def _logged_lengths(known: Mapping[str, Any]) -> tuple[int, int]:
    """The prompt's and the answer's tokens as the server counted them, or 0."""
    usage = saved_value(known.get("usage"))
    counts = {name.removeprefix("usage_"): value for name, value in known.items()}
    if isinstance(usage, dict):
        counts |= {_USAGE_NAMES.get(name, name): value for name, value in filled(usage).items()}

    def count(name: str) -> int:
        value = counts.get(name, 0)
        try:
            number = float(value)
        except (TypeError, ValueError, OverflowError):
            number = -1
        if not (math.isnan(number) or (0 <= number < 2**31 and number.is_integer())):
            raise InputError(f"{name} should be a whole number, with no thousands separator.")
        return 0 if math.isnan(number) else int(number)

    # Anthropic counts the cached part of a prompt apart.
    prompt = count("prompt_tokens") or sum(map(count, ("input_tokens", *_CACHED_INPUT)))
    choices = len(known["choices"]) if has_choices(known) else 1  # which are counted together
    return prompt, (count("completion_tokens") or count("output_tokens")) // choices


def _ids(fields: Mapping[str, Any], names: tuple[str, ...]) -> list[int]:
    for name in names:
        if ids := saved_value(fields.get(name)):
            if not isinstance(ids, list) or not all(type(one) is int and 0 <= one < 2**31 for one in ids):
                raise InputError(f"{name} should be a list of token ids.")
            return ids
    return []
