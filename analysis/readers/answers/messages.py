"""A conversation in the form of OpenAI's two APIs, Anthropic's or ShareGPT's, as chat templates take it."""

from collections.abc import Iterable, Iterator, Mapping
from typing import Any

from ....sim.support.errors import InputError
from ..prompt_fields import filled, role_and_content, text_of_content
from ..saved_values import saved_value

Message = dict[str, Any]

_ROLES = ("system", "user", "assistant", "tool")
_TOOL_ROLES = {"function_call": "assistant"} | dict.fromkeys(
    ("function", "function_response", "observation", "ipython"), "tool"
)
_REASONING_FIELDS = ("reasoning_content", "reasoning", "thinking", "thinking_blocks", "reasoning_details")
_REASONING_PARTS = ("thinking", "redacted_thinking", "reasoning")
_CALL_PARTS = ("tool_use", "function_call", "custom_tool_call")
_RESULT_PARTS = ("tool_result", "function_call_output", "custom_tool_call_output")
# What a message may have beside its content.
MESSAGE_FIELDS = (*_REASONING_FIELDS, "tool_calls")
ANSWER_PARTS = (*_REASONING_PARTS, *_CALL_PARTS, "output_text")


def messages_of(turns: Iterable[Mapping[str, Any]]) -> list[Message]:
    """Each has text for its `content`. The assistant's may have `reasoning_content` and `tool_calls`."""
    messages: list[Message] = []
    for turn in turns:
        for message in _split(filled(turn)):
            if messages and _continues(messages[-1], message):
                message = joined([messages.pop(), message])
            messages.append(message)
    return messages


def joined(messages: list[Message]) -> Message:
    """One message for several of one role."""
    whole: Message = {"role": messages[0]["role"], "content": ""}
    for name in ("content", "reasoning_content"):
        if texts := [one[name] for one in messages if one.get(name)]:
            whole[name] = "\n\n".join(texts)
    if calls := [call for one in messages for call in one.get("tool_calls", ())]:
        whole["tool_calls"] = calls
    return whole


def _continues(before: Message, message: Message) -> bool:
    """The Responses API lists a turn's reasoning, text and calls apart. Templates take one system message."""
    if before["role"] != message["role"]:
        return False
    is_one_turn = not before["content"] or "tool_calls" in message
    return message["role"] == "system" or (message["role"] == "assistant" and is_one_turn)


def _split(turn: dict[str, Any]) -> Iterator[Message]:
    """Anthropic has tools' results in the user's message, where templates expect a message for each."""
    role, content = role_and_content(turn)
    if not role and _kind(turn):  # an item of the Responses API
        role, content, turn = "assistant", turn, {}
    role = _TOOL_ROLES.get(role, role)
    if role not in _ROLES:
        raise InputError(f"a message's role should be one of {', '.join(_ROLES)}, but is {role!r:.40}.")
    parts = content if isinstance(content, list) else [content]
    results = [one for one in parts if _kind(one) in _RESULT_PARTS]
    for result in results:
        text = _text(result.get("content") or result.get("output") or "")
        call_id = result.get("tool_use_id") or result.get("call_id")
        yield {"role": "tool", "content": text, "tool_call_id": call_id}
    if results and len(results) == len(parts):
        return
    texts = [one for one in parts if _kind(one) not in (*_REASONING_PARTS, *_CALL_PARTS, *_RESULT_PARTS)]
    message: Message = {"role": role, "content": _text(texts)}
    if reasoning := _reasoning(turn, parts):
        message["reasoning_content"] = reasoning
    if calls := _calls(turn, parts):
        message["tool_calls"] = calls
    if role == "tool":
        message |= {name: turn[name] for name in ("tool_call_id", "name") if name in turn}
    yield message


def _kind(part: Any) -> Any:
    return part.get("type") if isinstance(part, dict) else None


def _text(content: Any) -> str:
    parts = content if isinstance(content, list) else [content]
    return text_of_content([one.get("refusal") if _kind(one) == "refusal" else one for one in parts])


def _reasoning(turn: Mapping[str, Any], parts: list[Any]) -> str:
    """Proxies log it under several names at once, so only the first counts."""
    for name in _REASONING_FIELDS:
        if isinstance(saved_value(turn.get(name)), str):  # a request has settings under these names
            return turn[name]
    name = "thinking_blocks" if turn.get("thinking_blocks") else "reasoning_details"
    blocks = [one for one in parts if _kind(one) in _REASONING_PARTS] or turn.get(name)
    texts = (
        block.get("thinking") or block.get("content") or block.get("text") or block.get("summary")
        for block in _objects(blocks, name)
    )
    return "\n\n".join(_text(text) for text in texts if text)


def _calls(turn: Mapping[str, Any], parts: list[Any]) -> list[dict[str, Any]]:
    in_content = [one for one in parts if _kind(one) in _CALL_PARTS]
    given = in_content or turn.get("tool_calls") or turn.get("function_call")
    calls = []
    for call in _objects(given, "tool_calls"):
        function = call.get("function") or call.get("custom") or call
        if not isinstance(function, dict) or not isinstance(function.get("name"), str):
            raise InputError("a tool call has no name. Log each with its name and its arguments.")
        arguments: Any = next(
            (function[key] for key in ("arguments", "input", "args") if function.get(key)), {}
        )
        calls.append(
            {
                "id": call.get("call_id") or call.get("id"),
                "type": "function",
                "function": {"name": function["name"], "arguments": saved_value(arguments)},
            }
        )
    return calls


def _objects(value: Any, name: str) -> list[dict[str, Any]]:
    value = saved_value(value) or []
    objects = value if isinstance(value, list) else [value]
    if not all(isinstance(one, dict) for one in objects):
        raise InputError(f"{name} should be a list of JSON objects.")
    return objects
