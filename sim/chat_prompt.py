"""Chat messages as plain text: a prompt with a system message, and tool calls."""

import json
from collections.abc import Mapping
from typing import Any, Self


class ChatPrompt(str):
    """It passes wherever text does, with both parts, so digests, repeats and raw decoding miss neither."""

    system: str
    user: str

    def __new__(cls, system: str, user: str) -> Self:
        prompt = super().__new__(cls, f"{system}\n\n{user}")
        prompt.system, prompt.user = system, user
        return prompt

    def __reduce__(self) -> tuple[type[Self], tuple[str, str]]:
        return type(self), (self.system, self.user)

    @property
    def messages(self) -> list[dict[str, str]]:
        return [{"role": "system", "content": self.system}, {"role": "user", "content": self.user}]


def calls_as_text(message: Mapping[str, Any]) -> dict[str, Any]:
    """The message with its tool calls as lines of JSON after its text. A tool's result becomes the user's."""
    calls = (
        json.dumps(one["function"], ensure_ascii=False, default=str) for one in message.get("tool_calls", ())
    )
    plain = {name: value for name, value in message.items() if name not in ("tool_calls", "tool_call_id")}
    return plain | {
        "role": "user" if message["role"] == "tool" else message["role"],
        "content": "\n".join(filter(None, (message["content"], *calls))),
    }
