"""A conversation's earlier tool calls and their results, on their way into a chat template."""

import re
import secrets
from collections.abc import Callable, Mapping, Sequence
from typing import Any

from pydantic_core import from_json

Messages = Sequence[Mapping[str, Any]]


def with_parsed_arguments(messages: Messages) -> Messages:
    """OpenAI's API has a call's arguments as JSON text, and templates expect an object."""
    return [_with_functions(message, _parsed) for message in messages]


def loses_tool_calls(render: Callable[[Messages], str], messages: Messages) -> bool:
    """Whether the template leaves out a call or a result. Each is marked, and looked for in the text."""
    stem, marks = secrets.token_hex(8), list[str]()

    def new_mark() -> str:
        marks.append(f"{stem}_{len(marks)}_")
        return marks[-1]

    marked = [
        {**message, "content": new_mark()}
        if message.get("role") == "tool"
        else _with_functions(message, lambda function: {**function, "name": new_mark()})
        for message in messages
    ]
    return bool(marks) and set(re.findall(rf"{stem}_\d+_", render(marked))) != set(marks)


def _with_functions(
    message: Mapping[str, Any], change: Callable[[Mapping[str, Any]], Mapping[str, Any]]
) -> Mapping[str, Any]:
    if not message.get("tool_calls"):
        return message
    calls = [
        {**call, "function": change(call["function"])} if "function" in call else change(call)
        for call in message["tool_calls"]
    ]
    return {**message, "tool_calls": calls}


def _parsed(function: Mapping[str, Any]) -> Mapping[str, Any]:
    arguments = function.get("arguments") or {}
    try:
        return {**function, "arguments": from_json(arguments) if isinstance(arguments, str) else arguments}
    except ValueError:  # a model wrote them, and a broken call is part of the history too
        return function
