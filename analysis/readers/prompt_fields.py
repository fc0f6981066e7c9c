"""The prompt in one record of a data set, with every part that a model would be given."""

import re
from collections.abc import Iterable, Mapping
from typing import Any

from ...sim.chat_prompt import ChatPrompt
from ...sim.support.errors import InputError
from ...sim.support.notes import Note, warning
from .saved_values import saved_value
from .table import column_name

_CONVERSATIONS = ("turns", "messages", "conversations", "conversation")
# In order of preference.
FIELDS = ("prompt", "question", *_CONVERSATIONS, "instruction", "text", "problem", "query", "input")
FIELD_NAMES = f"{', '.join(FIELDS[:-1])} or {FIELDS[-1]}"
PROMPT_IDS = ("prompt_token_ids", "prompt_ids", "input_ids")
# Where a batch file or a proxy's log nests the request.
REQUEST_FIELDS = ("request", "request_body", "proxy_server_request", "body", "input")
# These are added to the prompt, unless it already holds them.
_PARTS = ("instruction", "input", "context", "passage", "article", "document", "choices", "options")
_SYSTEM_FIELDS = ("system", "system_prompt", "system_message")
_ANSWERING_ROLES = ("gpt", "chatgpt", "model", "bot", "bard", "bing")
_ROLES = {"developer": "system", "human": "user"} | dict.fromkeys(_ANSWERING_ROLES, "assistant")
# Of the other fields, these belong to a request whatever they hold, and those never do.
_INPUTS = ("tools", "functions", "history", "image", "images")
_NOT_INPUT = re.compile(
    r"answer|output|response|completion|solution|reference|target|label|chosen|rejected|test|summary"
    r"|highlights|explanation|rationale|note|comment|remark|source|title|categor"
)
_PROSE = re.compile(r"(?:\S+\s+){4}\S|[^\x00-\u2e7f]{10}")  # five words, or a script without spaces
_SAVED_LIST = re.compile(
    r"""\s*\[\s*\{\s*(?:['"]type['"]: ?['"]message['"]|['"](?:role|content|from|value)['"])"""
)
_SAVED_REQUEST = re.compile(r"""\s*\{.*['"]messages['"]: ?\[""", re.DOTALL)


def prompt_of(record: Any) -> tuple[str, set[str]]:
    """The prompt, and the names of the other fields that may have been meant as part of it."""
    if isinstance(record, str) and record.strip():
        return record, set()
    fields = request_of(filled(record)) if isinstance(record, dict) else {"messages": record}
    name = next((name for name in FIELDS if name in fields), "")
    systems, text = _first_turn(name, fields.pop(name, None))
    if not text.strip():
        raise InputError(f"there is no prompt. Put its text in a field named {FIELD_NAMES}.")
    # Some data sets have the first turn as text, beside the whole conversation.
    for other in (one for one in _CONVERSATIONS if one in fields):
        more, first = _first_turn(other, fields[other])
        if first.strip() == text.strip():
            systems += more
            del fields[other]
    systems = [text_of_content(fields.pop(one)) for one in _SYSTEM_FIELDS if one in fields] + systems
    for part in _PARTS:
        value = fields.get(part)
        if isinstance(value, list) and all(isinstance(one, str) for one in value):
            value = "\n".join(value)
        if isinstance(value, str | int | float):
            del fields[part]
            # A short input may be in its instruction by chance, and only a whole prompt can hold it.
            if name == "instruction" or str(value).strip() not in text:
                text = f"{text}\n\n{value}"
    system = "\n\n".join(dict.fromkeys(one for one in systems if one.strip()))
    unread = {name for name, value in fields.items() if _may_be_input(name, value, text)}
    return ChatPrompt(system, text) if system else text, unread


def unread_note(names: Iterable[str]) -> Note:
    text = f"The prompts leave out what is in {', '.join(sorted(names))}."
    return warning("unread_fields", f"{text} Text that belongs in them should be in a field named context.")


def request_of(fields: Mapping[str, Any]) -> dict[str, Any]:
    """These `filled` fields, with those of a request that is nested in them in place of their own prompt."""
    own = {name: value for name, value in fields.items() if not _only_seems_a_prompt(name, value)}
    for name in REQUEST_FIELDS:
        # Beside a prompt, a data set's `input` is a part of it, whatever it holds.
        if name == "input" and any(one in own for one in FIELDS if one != name):
            continue
        nested = saved_value(own.get(name))
        if isinstance(nested, str) and _SAVED_REQUEST.match(nested):
            raise InputError(f"{name} looks like a request, but is not valid JSON.")
        request = request_of(filled(nested)) if isinstance(nested, dict) else {}
        is_text_input = name == "input" and isinstance(own.get(name), str)
        if not request.keys().isdisjoint(("messages", "prompt") if is_text_input else (*FIELDS, *PROMPT_IDS)):
            return {key: own[key] for key in own if key not in (*FIELDS, *REQUEST_FIELDS)} | request
    return own


def turns_of(fields: Mapping[str, Any]) -> list[dict[str, Any]]:
    """The whole conversation among these `filled` fields, with its system message. There may be none."""
    name = next((name for name in (*_CONVERSATIONS, "prompt", "input") if name in fields), "")
    turns = fields.get(name)
    if isinstance(turns, str) and _SAVED_LIST.match(turns):
        turns = _saved_list(name, turns)
    if not isinstance(turns, list) or not all(isinstance(turn, dict) for turn in turns):
        return []
    return [*({"role": "system", "content": fields[one]} for one in _SYSTEM_FIELDS if one in fields), *turns]


def _only_seems_a_prompt(name: str, value: Any) -> bool:
    """LiteLLM leaves an empty object for the messages, and the Responses API has settings under `text`."""
    if name == "text":
        return isinstance(value, dict)
    return name in _CONVERSATIONS and value in ("{}", "[]", "null")


def filled(record: Mapping[str, Any]) -> dict[str, Any]:
    """Without the fields that are empty, as Parquet and tables have them in rows that lack one."""
    return {
        column_name(name): value
        for name, value in record.items()
        if value not in (None, [], {}) and not (isinstance(value, str) and not value.strip())
    }


def _first_turn(name: str, value: Any) -> tuple[list[str], str]:
    """The system messages, and all that the user says before the first answer."""
    if isinstance(value, str):
        if not (_SAVED_LIST.match(value) or (name in _CONVERSATIONS and re.match(r"\s*\[\s*['\"]", value))):
            return [], value
        value = _saved_list(name, value)
    systems, texts = list[str](), list[str]()
    for turn in value if isinstance(value, list) else ():
        if isinstance(turn, str) and not texts:
            return systems, turn
        role, content = role_and_content(turn)
        if role == "system":
            systems.append(text_of_content(content))
        elif role == "user":
            texts.append(text_of_content(content))
        elif texts:
            break
        elif role != "assistant":
            raise InputError(f"a message's role should be system, user or assistant, but is {role!r:.40}.")
    return systems, "\n\n".join(filter(None, texts))


def role_and_content(turn: Any) -> tuple[str, Any]:
    """The role is OpenAI's name for it."""
    fields = filled(turn) if isinstance(turn, dict) else {}
    role = str(fields.get("role") or fields.get("from") or "").strip().lower()
    return _ROLES.get(role, role), next(
        (fields[key] for key in ("content", "value", "text", "parts") if key in fields), ""
    )


def _saved_list(name: str, cell: str) -> Any:
    if isinstance(turns := saved_value(cell), str):
        raise InputError(f"{name} looks like a list of turns, but is not valid JSON.")
    return turns


def text_of_content(content: Any) -> str:
    texts = []
    for part in content if isinstance(content, list) else [content]:
        text = part.get("text") if isinstance(part, dict) else part
        if not isinstance(text, str):
            kind = part.get("type") if isinstance(part, dict) else None
            raise InputError(
                f"a message has a part that is not text{f' ({kind})' if kind else ''}. "
                "Only text can be decoded, so remove this prompt."
            )
        texts.append(text)
    return "\n".join(texts)


def _may_be_input(name: str, value: Any, prompt: str) -> bool:
    if name in (*_INPUTS, *_PARTS):
        return True
    if not isinstance(value, str) or _NOT_INPUT.search(name):
        return False
    # A field that holds the prompt is its formatted copy, often with the answer.
    is_copy = value.strip() in prompt or prompt.split("\n\n")[0].strip() in value
    return not is_copy and (name in FIELDS or bool(_PROSE.match(value.strip())))
