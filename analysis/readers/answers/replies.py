"""What a server answered: plain text, or a response object of OpenAI, Anthropic, vLLM or SGLang."""

import math
import re
from collections.abc import Mapping
from typing import Any, NamedTuple

from ....sim.support.errors import InputError
from ..prompt_fields import filled
from ..saved_values import saved_value
from .messages import ANSWER_PARTS, MESSAGE_FIELDS, Message, joined, messages_of

# Text that has these is a response, and not what the model wrote.
_RESPONSE_TEXT = re.compile(
    r"""\s*(?: (?:ChatCompletion|ModelResponse|Message|Response)\(id=  # as a client's object prints
        | (?:AIMessage\()?content=.*?[\s,]additional_kwargs=  # LangChain's
        | (?:(?:event:|id:|:)[^\n]*\s+){0,3} data:\s*(?:\{\s*" | \[DONE\])  # server-sent events
        | (?:data:|event:|"?[\[{]) .*? (?: chat\.completion | text_completion | response\.created
            | \b(?: (?:finish|stop|done|completion)_?[rR]eason | usage_?[mM]etadata | eval_count
                | tokens_predicted | generated_text | (?:prompt|completion|output)_tokens )\\?["']
            | role[\\"':\s]+(?:assistant | model[\\"',\s]+parts)\\?["']
            | choices[\\"':\s\[{]+(?:delta|logprobs)\\?["']
            | candidates[\\"':\s\[{]+content[\\"':\s{]+(?:parts|role)\\?["']  # Gemini
            | created_at[\\"':\s]+[\d.:TZ+-]+[\\"',\s]+response\\?["']  # Ollama
            | ["']stop[\\"':\s]+(?:[tT]rue|[fF]alse)[\\"',\s]+(?:id_slot|model|multimodal)  # llama.cpp
        ))""",
    re.DOTALL | re.VERBOSE,
)
_RESPONSE_OBJECTS = ("chat.completion", "text_completion", "response")
_RESPONSE_FIELDS = ("usage", "finish_reason", "stop_reason", "meta_info", "token_ids", "output_ids")
_ERROR_FIELDS = {"error", "error_type", "type", "object", "message", "param", "code", "status", "request_id"}


class Reply(NamedTuple):
    message: Message
    fields: dict[str, Any]  # of the response and its first choice, such as `usage`


def reply_of(value: Any, beside: Mapping[str, Any]) -> Reply:
    """`beside` is the rest of the record, where some logs have the reasoning and the tool calls."""
    parsed = saved_value(value)
    if _is_error(parsed):
        return Reply({"role": "assistant", "content": ""}, {"error": parsed})
    if _is_response(parsed) or parsed in (None, [], {}):
        value = parsed
    elif isinstance(value, str) and _RESPONSE_TEXT.match(value):
        raise _unreadable()
    elif isinstance(value, list) and len(value) > 1 and all(isinstance(one, str) for one in value):
        raise InputError("the answer is a list of texts. Keep one answer, or join its pieces.")
    if isinstance(value, int | float):  # as Parquet or JSON has an answer that is a number
        value = None if math.isnan(value) else str(value)
    fields = _first_choice(value) if isinstance(value, dict) else {"content": value}
    content = next(
        (fields[key] for key in ("content", "text", "output", "output_text") if _has(fields, key)), ""
    )
    if not content and not fields.keys().isdisjoint(("response", "generated_text", "candidates")):
        raise _unreadable()  # Ollama's, TGI's or Gemini's object
    own = {key: fields.get(key) or beside.get(key) for key in MESSAGE_FIELDS}
    own["function_call"] = fields.get("function_call")  # beside the answer it is a request's setting
    if isinstance(content, list) and all(isinstance(one, dict) for one in content):
        if any("choices" in one for one in content):
            raise _unreadable()
        # A list has messages or the Responses API's items, or else the parts of one message.
        if any("role" in one for one in content):
            message = joined([{"role": "assistant"}, *_last_turn(messages_of(content))])
            own, content = own | message, message["content"]
    turn = own | {"role": "assistant", "content": content}
    return Reply(joined([{"role": "assistant"}, *_last_turn(messages_of([turn]))]), fields)


def has_choices(fields: Mapping[str, Any]) -> bool:
    """Those of a response, and not those of a multiple-choice question."""
    choices = fields.get("choices")
    first = choices[0] if isinstance(choices, list) and choices else None
    return isinstance(first, dict) and not {"message", "delta", "text", "token_ids"}.isdisjoint(first)


def _has(fields: Mapping[str, Any], name: str) -> bool:
    """In the Responses API, `text` holds settings."""
    return bool(fields.get(name)) and not isinstance(fields[name], dict)


def _last_turn(messages: list[Message]) -> list[Message]:
    """Some logs repeat the conversation before the answer."""
    others = [at for at, one in enumerate(messages) if one["role"] in ("system", "user")]
    return [one for one in messages[max(others, default=-1) + 1 :] if one["role"] == "assistant"]


def _is_response(value: Any) -> bool:
    """A model that was asked for JSON writes objects too, and those are its text."""
    if isinstance(value, list):
        return any(isinstance(one, dict) and (_is_part(one) or _is_response(one)) for one in value)
    if not isinstance(value, dict):
        return False
    return (
        (has_choices(value) and not {"message", "index", "finish_reason"}.isdisjoint(value["choices"][0]))
        or value.get("object") in _RESPONSE_OBJECTS
        or value.get("role") == "assistant"
        or any(isinstance(value.get(key), dict) and _is_response(value[key]) for key in ("body", "message"))
        or (
            not value.keys().isdisjoint(_RESPONSE_FIELDS) and not value.keys().isdisjoint(("text", "content"))
        )
    )


def _is_error(value: Any) -> bool:
    """A model's JSON may have a field `error` too, but beside fields of its own or as a flag."""
    if isinstance(value, list) and len(value) == 1:  # as Gemini wraps it
        value = value[0]
    if not isinstance(value, dict):
        return False
    error = value.get("error")
    if isinstance(error, dict) and {"message", "type", "code"} <= error.keys():
        return True
    has_error = (isinstance(error, str | dict) and bool(error)) or value.get("object") == "error"
    return has_error and value.keys() <= _ERROR_FIELDS


def _is_part(value: Mapping[str, Any]) -> bool:
    return value.get("type") in ANSWER_PARTS or (value.get("type") == "text" and "text" in value)


def _first_choice(response: Mapping[str, Any]) -> dict[str, Any]:
    fields = filled(response)
    if isinstance(fields.get("body"), dict):  # a result in a batch for OpenAI's API
        fields = filled(fields["body"])
    if has_choices(fields):
        first = fields["choices"][0]
        if "delta" in first and "message" not in first:
            raise _unreadable()
        fields |= filled(first)
    for name in ("message", "meta_info"):
        if isinstance(fields.get(name), dict):
            fields |= filled(fields[name])
    return fields


def _unreadable() -> InputError:
    return InputError(
        "the answer is a server's response that is cut off, in streamed chunks, or of an unknown "
        "form. Log the whole response as JSON, in OpenAI's or Anthropic's form, or only the answer's text."
    )
