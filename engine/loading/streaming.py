"""An answer's text as its tokens arrive, at a cost for each that does not grow with the answer.

The tokenizers library's `DecodeStream` does not do here: it cannot try tokens that may not be committed,
and one broken character makes it fail under byte fallback.
"""

from collections.abc import Callable, Collection, Sequence
from typing import NamedTuple

from .tokenizer import REPLACEMENT, Tokenizer

# A character has up to four bytes, so this many tokens hold the start of one that is incomplete.
_CONTEXT_TOKENS = 4
_LONGEST_WINDOW = 24


class Detokenizer(NamedTuple):
    """The last few tokens of an answer, which are all that the next one's text depends on."""

    tokenizer: Tokenizer
    window: tuple[int, ...] = ()
    given: int = 0  # characters of the window's text

    def after(self, token_ids: Sequence[int], final: bool = False) -> tuple["Detokenizer", str]:
        """With the text that they add. A character that may be incomplete waits, unless they are `final`."""
        tokenizer, window = self.tokenizer, [*self.window, *token_ids]
        text = tokenizer.decode(window)
        waiting = int(text.endswith(REPLACEMENT) and not final)
        new = text[self.given : len(text) - waiting]
        if len(window) > _LONGEST_WINDOW:
            window = self._context(window)
            text = tokenizer.decode(window)
        return Detokenizer(tokenizer, tuple(window), len(text) - waiting), new

    def _context(self, window: list[int]) -> list[int]:
        """Special tokens write nothing. A space may be dropped too, but only at the start of a text."""
        kept: list[int] = []
        while window and len(kept) < _CONTEXT_TOKENS:
            if self.tokenizer.decode([token := window.pop()] * 2):
                kept.insert(0, token)
        return kept


class StopSearch(NamedTuple):
    """Whether an answer has come to one of the stop strings."""

    stop: Collection[str]
    detokenizer: Detokenizer
    tail: str = ""  # the end of the text, as far back as a stop string can begin
    found: bool = False

    def after(self, token_ids: Sequence[int]) -> "StopSearch":
        detokenizer, new = self.detokenizer.after(token_ids)
        text = self.tail + new
        found = any(one in text for one in self.stop)
        return StopSearch(self.stop, detokenizer, text[-max(map(len, self.stop)) :], found)


class TextStream:
    """Passes on text as tokens arrive. It holds back incomplete bytes, and what may begin a stop string."""

    def __init__(
        self, tokenizer: Tokenizer, on_text: Callable[[str], None], stop: Collection[str] = ()
    ) -> None:
        self.on_text, self.stop = on_text, stop
        self.token_count = 0
        self._detokenizer, self._held = Detokenizer(tokenizer), ""

    def add(self, token_ids: Sequence[int], final: bool = False) -> None:
        self.token_count += len(token_ids)
        self._detokenizer, new = self._detokenizer.after(token_ids, final)
        text = self._held + new
        if final:
            end = len(before_stop(text, self.stop))
        else:
            starts = range(len(text)) if self.stop else ()
            held = (at for at in starts if any(one.startswith(text[at:]) for one in self.stop))
            end = next(held, len(text))
        self._held = text[end:]
        if end:
            self.on_text(text[:end])


def before_stop(text: str, stop: Collection[str]) -> str:
    return text[: min((text.index(one) for one in stop if one in text), default=None)]
