"""What a client may ask, and how it is told that it may not."""

from collections.abc import Callable
from typing import Annotated, Any, Literal, Self

from pydantic import BaseModel, ConfigDict, Field, ValidationError, WrapValidator

from ...sim.sampling import Sampling
from ...sim.support.validated import explain

MAX_BODY_BYTES = 4 << 20
MAX_CHOICES = 128  # of one request: its prompts × n

# Options that would change an answer and that the engine lacks, with the values at which each does nothing.
_UNSUPPORTED: dict[str, tuple[Any, ...]] = {
    "add_generation_prompt": (True,),
    "bad_words": ([],),
    "best_of": (1,),
    "chat_template": (),
    "chat_template_kwargs": ({},),
    "continue_final_message": (False,),
    "echo": (False,),
    "frequency_penalty": (0,),
    "functions": ([],),
    **{f"guided_{kind}": () for kind in ("choice", "grammar", "json", "regex")},
    "logit_bias": ({},),
    "min_p": (0,),
    "min_tokens": (0,),
    "presence_penalty": (0,),
    "repetition_penalty": (1,),
    "response_format": ({"type": "text"},),
    "stop_token_ids": ([],),
    "structured_outputs": (),
    "suffix": ("",),
    "tools": ([],),
    "top_logprobs": (0,),
    "use_beam_search": (False,),
}
Tokens = Annotated[int, Field(ge=1)]


def _one_of(kinds: str) -> WrapValidator:
    """For a union, whose own error would name only its first kind."""

    def check(value: Any, validate: Callable[[Any], Any]) -> Any:
        try:
            return validate(value)
        except ValidationError:
            raise ValueError(f"should be {kinds}") from None

    return WrapValidator(check)


class ApiError(Exception):
    def __init__(self, status: int, message: str, code: str | None = None, param: str | None = None) -> None:
        super().__init__(message)
        self.status = status
        kind = (
            "server_error"
            if status >= 500
            else "rate_limit_error"
            if status == 429
            else "invalid_request_error"
        )
        self.body = {"error": {"message": message, "type": kind, "param": param, "code": code}}


class _Json(BaseModel):
    model_config = ConfigDict(strict=True, allow_inf_nan=False, extra="allow")


class StreamOptions(_Json):
    include_usage: bool | None = None


class Asked(_Json):
    """What both kinds of completion have. `top_k` and `ignore_eos` are vLLM's, which load clients send."""

    model: str | None = None
    max_tokens: Tokens | None = None
    temperature: float | None = Field(default=None, ge=0, le=2)
    top_p: float | None = Field(default=None, gt=0, le=1)
    top_k: int | None = Field(default=None, ge=-1)
    n: int | None = Field(default=None, ge=1, le=MAX_CHOICES)
    seed: int | None = None
    stop: Annotated[str | list[str] | None, _one_of("a string or a list of strings")] = None
    ignore_eos: bool | None = None
    stream: bool | None = None
    stream_options: StreamOptions | None = None

    @classmethod
    def parse(cls, body: bytes) -> Self:
        try:
            asked = cls.model_validate_json(body)
        except ValidationError as error:
            place = error.errors()[0]["loc"]
            raise ApiError(400, explain(error), param=str(place[0]) if place else None) from None
        for name, value in (asked.model_extra or {}).items():
            asks_for_logprobs = name == "logprobs" and value is not False  # 0 equals False, but asks for some
            if value is not None and (asks_for_logprobs or value not in _UNSUPPORTED.get(name, (value,))):
                raise ApiError(
                    400, f"This server has no {name}. Leave it out.", "unsupported_parameter", name
                )
        return asked

    @property
    def sampling(self) -> Sampling:
        temperature = 1.0 if self.temperature is None else self.temperature
        return Sampling(temperature=temperature, top_p=self.top_p, top_k=max(self.top_k or 0, 0) or None)

    @property
    def prompts(self) -> list[Any]:
        raise NotImplementedError

    @property
    def token_limit(self) -> int | None:
        raise NotImplementedError


class Completion(Asked):
    prompt: Annotated[
        str | list[int] | list[str] | list[list[int]], _one_of("text or token ids, or a list of either")
    ]

    @property
    def prompts(self) -> list[Any]:
        is_several = isinstance(self.prompt, list) and any(not isinstance(one, int) for one in self.prompt)
        return list(self.prompt) if is_several else [self.prompt]

    @property
    def token_limit(self) -> int:
        return self.max_tokens or 16  # OpenAI's default


class _TextPart(_Json):
    type: Literal["text"]
    text: str


class _Message(_Json):
    role: Literal["system", "developer", "user", "assistant", "tool"]
    content: Annotated[list[_TextPart] | str | None, _one_of("text or a list of text parts")] = None

    @property
    def plain(self) -> dict[str, str]:
        text = (
            "\n".join(part.text for part in self.content) if isinstance(self.content, list) else self.content
        )
        return {"role": "system" if self.role == "developer" else self.role, "content": text or ""}


class ChatCompletion(Asked):
    messages: list[_Message] = Field(min_length=1)
    max_completion_tokens: Tokens | None = None

    @property
    def prompts(self) -> list[Any]:
        return [[message.plain for message in self.messages]]

    @property
    def token_limit(self) -> int | None:
        return self.max_completion_tokens or self.max_tokens
