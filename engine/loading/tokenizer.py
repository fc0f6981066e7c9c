"""Text in and out: the pair's shared tokenizer, and chat templates."""

import copy
import re
from collections.abc import Mapping, Sequence, Sized
from contextlib import suppress
from functools import cached_property, partial
from itertools import groupby
from operator import index
from pathlib import Path
from typing import Any, cast

import transformers
from jinja2 import TemplateError

from ...sim.chat_prompt import ChatPrompt
from ...sim.support.errors import InputError
from .sources import ModelSource
from .tool_calls import Messages, loses_tool_calls, with_parsed_arguments

# Text, chat messages in OpenAI's form, or token ids.
Prompt = str | Messages | Sequence[int]

_TOKENIZER_FILES = ("tokenizer.json", "tokenizer_config.json", "tokenizer.model", "vocab.json", "vocab.txt")
_NO_PROMPT = "A prompt should be text, chat messages or a flat list of ids."
_BYTE_TOKEN = re.compile(r"<0x[0-9A-F]{2}>")
REPLACEMENT = "\N{REPLACEMENT CHARACTER}"


class Tokenizer:
    """The target's tokenizer. A model folder without one still takes token ids."""

    def __init__(self, target: ModelSource, draft: ModelSource | None) -> None:
        self.name = target.name
        self._anchor: list[int] = []  # tokens that are decoded before an answer, and then taken off
        self._tokenizer = _load(target)
        if self._tokenizer is not None:  # its first call turns truncation off, which no other may overlap
            self.encode_answer("", False)
        draft_tokenizer = _load(draft) if draft and draft != target else None
        if draft and self._tokenizer is not None and draft_tokenizer is not None:
            _require_same_ids(self._tokenizer.get_vocab(), draft_tokenizer.get_vocab(), target, draft)

    @property
    def writes_text(self) -> bool:
        return self._tokenizer is not None

    @cached_property
    def longest_token(self) -> int:
        """In characters."""
        return max(map(len, self._tokenizer.get_vocab())) if self._tokenizer else 1

    @cached_property
    def continuing(self) -> "Tokenizer":
        """For an answer that is joined to its prompt. SentencePiece would drop its first space."""
        other = copy.copy(self)
        if getattr(getattr(self._tokenizer, "backend_tokenizer", None), "decoder", None) is not None:
            other._anchor = self._tokenizer.encode("a", add_special_tokens=False)
        return other

    def encode(self, prompt: Prompt, raw: bool) -> list[int]:
        """Text becomes a user's message in the chat template, unless `raw` or the model has none."""
        if not isinstance(prompt, Sized):
            raise InputError(_NO_PROMPT)
        if len(prompt) == 0:
            raise InputError("The prompt is empty. Give some text, or at least one token id.")
        if not isinstance(prompt, str) and not isinstance(prompt[0], Mapping):
            try:
                return [index(token) for token in cast(Sequence[int], prompt)]
            except TypeError:
                raise InputError(_NO_PROMPT) from None
        tokenizer = self._tokenizer
        if tokenizer is None:
            raise InputError(f"{self.name} has no tokenizer. Add its files, or give the prompt as token ids.")
        if isinstance(prompt, str) and (raw or not tokenizer.chat_template):
            return tokenizer.encode(prompt, verbose=False)
        if not tokenizer.chat_template:
            raise InputError(f"{self.name} has no chat template. Give the prompt as text.")
        messages: Sequence[Any] = prompt
        if isinstance(prompt, str):
            messages = (
                prompt.messages if isinstance(prompt, ChatPrompt) else [{"role": "user", "content": prompt}]
            )
        elif self.loses_tool_calls(messages):
            raise InputError(
                f"The chat template of {self.name} would leave out these messages' tool calls or their "
                "results. Write them as text of the assistant and the user, or use a model made for tools."
            )
        return tokenizer.encode(self._chat_text(messages), add_special_tokens=False, verbose=False)

    def loses_tool_calls(self, messages: Messages) -> bool:
        """Whether the chat template leaves out any of their tool calls or results."""
        return loses_tool_calls(self._chat_text, messages)

    def encode_answer(self, text: str, has_ended: bool) -> list[int]:
        """As the model wrote it: with no token before it, and with its end token if it `has_ended`."""
        tokenizer = self._tokenizer
        if tokenizer is None:
            raise InputError(f"{self.name} has no tokenizer. Add its files, or give the answer as token ids.")
        end = [tokenizer.eos_token_id] if has_ended and tokenizer.eos_token_id is not None else []
        return tokenizer.encode(text, add_special_tokens=False, verbose=False) + end

    def _chat_text(self, messages: Messages) -> str:
        try:
            with suppress(TypeError):  # DeepSeek's template joins a call's arguments to text
                return self._render(with_parsed_arguments(messages))
            return self._render(messages)
        except (TemplateError, TypeError) as error:
            raise InputError(f"The chat template of {self.name} refuses these messages: {error}") from None

    def _render(self, messages: Messages) -> str:
        """Where the template refuses or ignores a system message, that opens the user's turn instead."""
        render = partial(self._tokenizer.apply_chat_template, add_generation_prompt=True, tokenize=False)
        roles = [one.get("role") for one in messages[:2] if isinstance(one.get("content"), str)]
        if roles != ["system", "user"] or not messages[0]["content"].strip():
            return render(messages)
        system, user, *later = messages
        with suppress(TemplateError):
            # Templates may edit a system message, so it is not looked for in the text.
            if (text := render(messages)) != render([{**system, "content": ""}, user, *later]):
                return text
        return render([{**user, "content": str(ChatPrompt(system["content"], user["content"]))}, *later])

    def decode(self, token_ids: list[int]) -> str:
        if self._tokenizer is None:
            return ""
        decode = partial(self._tokenizer.decode, skip_special_tokens=True, clean_up_tokenization_spaces=False)
        text = decode(self._anchor + token_ids)
        if REPLACEMENT in text:
            text = decode(self._anchor + self._with_valid_bytes(token_ids))
        return text.removeprefix(decode(self._anchor)) if self._anchor else text

    def _with_valid_bytes(self, token_ids: list[int]) -> list[int]:
        """A tokenizer with byte fallback discards a whole run of bytes for one character that is incomplete.

        That takes back characters which a stream has sent. Here only the broken one is replaced.
        """
        tokenizer, mended = self._tokenizer, list[int]()
        special = set(tokenizer.all_special_ids)
        kept = [token_id for token_id in token_ids if token_id not in special]
        spelled = zip(kept, tokenizer.convert_ids_to_tokens(kept), strict=True)
        for are_bytes, run in groupby(spelled, lambda one: bool(_BYTE_TOKEN.fullmatch(one[1] or ""))):
            if are_bytes:
                valid = bytes(int(token[1:-1], 16) for _, token in run).decode(errors="replace").encode()
                mended += tokenizer.convert_tokens_to_ids([f"<0x{byte:02X}>" for byte in valid])
            else:
                mended += [token_id for token_id, _ in run]
        return mended


def _load(source: ModelSource) -> Any:
    folder = Path(source.location)
    if folder.is_dir() and not any((folder / name).exists() for name in _TOKENIZER_FILES):
        return None
    return source.load(transformers.AutoTokenizer)


def _require_same_ids(
    ours: dict[str, int], theirs: dict[str, int], target: ModelSource, draft: ModelSource
) -> None:
    """One tokenizer may have extra tokens, but no id may mean two things."""
    spelling = {token_id: token for token, token_id in theirs.items()}
    clashes = [
        (token_id, token) for token, token_id in ours.items() if spelling.get(token_id, token) != token
    ]
    if clashes:
        token_id, token = min(clashes)
        raise InputError(
            f"The tokenizers of {target.name} and {draft.name} differ: id {token_id} is {token!r} "
            f"in the first and {spelling[token_id]!r} in the second. "
            "Use a draft that shares the target's tokenizer."
        )
