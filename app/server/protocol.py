"""What a client may ask, and how it is told that it may not."""

from collections.abc import Callable, Mapping
from typing import Annotated, Any, ClassVar, Literal, Self

from pydantic import BaseModel, ConfigDict, Field, ValidationError, WrapValidator, model_validator
from pydantic_core import from_json

from ...sim.sampling import Sampling
from ...sim.support.validated import explain
from .defaults import Defaults

# Of one request.
MAX_BODY_BYTES = 4 << 20
MAX_CHOICES = 128  # its prompts × n
MAX_MESSAGES = 2048
MAX_PARTS = 8192  # its messages' text parts and tool calls

# The fields that an object may have beside its own, with the values at which each asks for nothing.
Neutral = Mapping[str, tuple[Any, ...]]
Tokens = Annotated[int, Field(ge=1)]
# A list's first bad item ends its check. An error for each of a million would take gigabytes.
_FAIL_FAST = Field(fail_fast=True)
_Ids = Annotated[list[int], _FAIL_FAST]
_Texts = Annotated[list[str], _FAIL_FAST]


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
    """A field that it does not list is refused, unless it is null or has a `neutral` value."""

    model_config = ConfigDict(strict=True, allow_inf_nan=False)
    neutral: ClassVar[Neutral] = {}

    @model_validator(mode="before")
    @classmethod
    def _refuse_others(cls, fields: Any) -> Any:
        if not isinstance(fields, dict):
            raise ValueError("should be a JSON object")
        for name, value in fields.items():
            if name not in cls.model_fields and not _is_among(value, (None, *cls.neutral.get(name, ()))):
                message = f"This server has no {name:.80}. Leave it out."
                raise ApiError(400, message, "unsupported_parameter", name[:80])
        return fields


def _is_among(value: Any, values: tuple[Any, ...]) -> bool:
    """0 equals False, but `logprobs: 0` asks for some."""
    return any(value == one and isinstance(value, bool) == isinstance(one, bool) for one in values)


def _require_count(count: int, most: int, what: str, param: str) -> None:
    if count > most:
        raise ApiError(400, f"A request may have {most:,} {what}, and this has {count:,}.", param=param)


class StreamOptions(_Json):
    include_usage: bool | None = None
    continuous_usage_stats: bool | None = None  # vLLM's: the usage so far, in each chunk

    neutral: ClassVar[Neutral] = {"include_obfuscation": (False,)}


class Asked(_Json):
    """What both kinds of completion have. `top_k` and `ignore_eos` are vLLM's, which load clients send."""

    model: str | None = None
    max_tokens: Tokens | None = None
    max_completion_tokens: Tokens | None = None
    temperature: float | None = Field(default=None, ge=0, le=2)
    top_p: float | None = Field(default=None, gt=0, le=1)
    top_k: int | None = Field(default=None, ge=-1)
    n: int | None = Field(default=None, ge=1, le=MAX_CHOICES)
    seed: int | None = Field(default=None, ge=-(2**63), lt=2**64)
    stop: Annotated[str | _Texts | None, _one_of("a string or a list of strings")] = None
    ignore_eos: bool | None = None
    stream: bool | None = None
    stream_options: StreamOptions | None = None
    cache_salt: str | None = None  # vLLM's: only requests with the same one share cached prefixes
    # These ask for nothing here, whatever their values.
    user: str | None = None
    safety_identifier: str | None = None
    metadata: dict[str, Any] | None = None
    prompt_cache_key: str | None = None

    neutral: ClassVar[Neutral] = {
        "bad_words": ([],),
        "best_of": (1,),
        "echo": (False,),
        "frequency_penalty": (0,),
        "include_stop_str_in_output": (False,),
        "length_penalty": (1,),
        "logit_bias": ({},),
        "logprobs": (False,),
        "min_p": (0,),
        "min_tokens": (0,),
        "presence_penalty": (0,),
        "priority": (0,),
        "repeat_penalty": (1,),
        "repetition_penalty": (1,),
        "response_format": ({"type": "text"},),
        "return_token_ids": (False,),
        "service_tier": ("auto", "default"),
        "skip_special_tokens": (True,),
        "spaces_between_special_tokens": (True,),
        "stop_token_ids": ([],),
        "store": (False,),
        "suffix": ("",),
        "tool_choice": ("none",),
        "tools": ([],),
        "top_logprobs": (0,),
        "use_beam_search": (False,),
    }

    @classmethod
    def parse(cls, body: bytes) -> Self:
        try:
            fields = from_json(body)
        except ValueError as error:
            raise ApiError(400, f"Invalid JSON: {error}") from None
        if not isinstance(fields, dict):
            raise ApiError(400, "A request should be a JSON object.")
        cls._require_counts(fields)
        try:
            return cls.model_validate(fields)
        except ValidationError as error:
            raise ApiError(400, explain(error), param=str(error.errors()[0]["loc"][0])) from None

    @classmethod
    def _require_counts(cls, fields: dict[str, Any]) -> None:
        """Before any item is validated, so that a refusal costs little."""
        raise NotImplementedError

    def sampling(self, defaults: Defaults) -> Sampling:
        """Each setting that the request leaves out is the model's own."""
        top_k = defaults.top_k if self.top_k is None else self.top_k
        return Sampling(
            temperature=defaults.temperature if self.temperature is None else self.temperature,
            top_p=self.top_p or defaults.top_p,
            top_k=top_k if top_k > 0 else None,
        )

    @property
    def prompts(self) -> list[Any]:
        raise NotImplementedError

    @property
    def token_limit(self) -> int | None:
        return min(filter(None, (self.max_tokens, self.max_completion_tokens)), default=None)


class Completion(Asked):
    prompt: Annotated[
        str | _Ids | _Texts | Annotated[list[_Ids], _FAIL_FAST],
        _one_of("text or token ids, or a list of either"),
    ]

    neutral: ClassVar[Neutral] = {**Asked.neutral, "add_special_tokens": (True,)}

    @classmethod
    def _require_counts(cls, fields: dict[str, Any]) -> None:
        _require_count(len(_prompts_in(fields.get("prompt"))), MAX_CHOICES, "prompts", "prompt")

    @property
    def prompts(self) -> list[Any]:
        return _prompts_in(self.prompt)

    @property
    def token_limit(self) -> int:
        return super().token_limit or 16  # OpenAI's default


def _prompts_in(prompt: Any) -> list[Any]:
    is_several = isinstance(prompt, list) and prompt and not isinstance(prompt[0], int)
    return prompt if is_several else [prompt]


class _TextPart(_Json):
    type: Literal["text"]
    text: str


class _Function(_Json):
    name: str
    arguments: Annotated[str | dict[str, Any] | None, _one_of("JSON text or an object")] = None


class _ToolCall(_Json):
    id: str | None = None
    index: int | None = None  # which a call keeps if it was put together from a stream
    type: Literal["function"] = "function"
    function: _Function


class _Message(_Json):
    role: Literal["system", "developer", "user", "assistant", "tool"]
    content: Annotated[
        Annotated[list[_TextPart], _FAIL_FAST] | str | None, _one_of("text or a list of text parts")
    ] = None
    name: str | None = None
    tool_calls: Annotated[list[_ToolCall], _FAIL_FAST] | None = None
    tool_call_id: str | None = None
    reasoning: str | None = None
    reasoning_content: str | None = None

    neutral: ClassVar[Neutral] = {"annotations": ([],)}

    @property
    def for_template(self) -> dict[str, Any]:
        """Templates test whether a field is there, so the empty ones are left out."""
        text = (
            "\n".join(part.text for part in self.content) if isinstance(self.content, list) else self.content
        )
        reasoning = self.reasoning or self.reasoning_content  # templates know it by either name
        more = self.model_dump(include={"name", "tool_calls", "tool_call_id"}, exclude_none=True)
        more |= {"reasoning": reasoning, "reasoning_content": reasoning}
        role = "system" if self.role == "developer" else self.role
        return {"role": role, "content": text or ""} | {name: value for name, value in more.items() if value}


class ChatCompletion(Asked):
    messages: list[_Message] = Field(min_length=1, fail_fast=True)

    neutral: ClassVar[Neutral] = {
        **Asked.neutral,
        "add_generation_prompt": (True,),
        "add_special_tokens": (False,),
        "chat_template_kwargs": ({},),
        "continue_final_message": (False,),
        "function_call": ("none",),
        "functions": ([],),
        "modalities": (["text"],),
        "parallel_tool_calls": (True, False),
    }

    @classmethod
    def _require_counts(cls, fields: dict[str, Any]) -> None:
        messages = fields.get("messages")
        if not isinstance(messages, list):
            return
        _require_count(len(messages), MAX_MESSAGES, "messages", "messages")
        lists = (
            one.get(name) for one in messages if isinstance(one, dict) for name in ("content", "tool_calls")
        )
        parts = sum(len(one) for one in lists if isinstance(one, list))
        _require_count(parts, MAX_PARTS, "text parts and tool calls", "messages")

    @property
    def prompts(self) -> list[Any]:
        return [[message.for_template for message in self.messages]]
