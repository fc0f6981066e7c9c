"""Stock models whose rotary angles change with the length of the text, run as `generate` runs them."""

from collections.abc import Sequence
from typing import Any, Self

import torch

from .base import FeedRows, ForwardOutput, Runner
from .cuda.calls import send
from .paging import SequenceCache, TensorStore, keep_paths
from .rotary import Rotary, switch_length
from .stock import StockRunner

# Their `generate` drops its cache at the switch, if the config names that length at its top level.
_REREADING_FAMILIES = ("phi3", "phi4_multimodal", "phimoe")


def stock_runner(model: Any, name: str) -> Runner:
    config = model.config.get_text_config()
    if (switch := switch_length(config)) is None:
        return StockRunner(model, name)
    rotary = Rotary(model, switch)
    if not rotary.modules:  # a repository's own code, which may scale in any way
        runner = StockRunner(model, name)
        runner.context_limit = min(runner.context_limit, switch)
        return runner
    if config.model_type in _REREADING_FAMILIES and hasattr(config, "original_max_position_embeddings"):
        return RereadingRunner(model, name, rotary)
    return ScaledRopeRunner(model, name, rotary)


class ScaledRopeRunner(StockRunner):
    """A prompt is rotated for its whole length, and each later token for the text that it ends."""

    shares_prefixes = False

    def __init__(self, model: Any, name: str, rotary: Rotary) -> None:
        self.rotary = rotary
        super().__init__(model, name)

    def _groups(self, batch: Sequence[FeedRows]) -> list[list[FeedRows]]:
        return [[rows] for rows in batch]  # a pass has one set of angles

    def _run_group(self, tokens: torch.Tensor, group: Sequence[FeedRows], features: bool) -> ForwardOutput:
        with self.rotary.assuming(group[0].cache.prompt_tokens, grows=True):
            return super()._run_group(tokens, group, features)


class _TwoSidedCache(SequenceCache):
    """A tree with its tokens. Each side holds the tree's first slots, rotated for one side of the switch."""

    sides: list[SequenceCache]
    tokens: torch.Tensor  # by slot

    def truncate(self, length: int) -> None:
        super().truncate(length)
        self.tokens = self.tokens[:length]
        for side in self.sides:
            side.truncate(length)

    def cut_to_path(self, slot: int) -> list[tuple[int, int]]:
        path = self.tree.path(slot)
        self.tokens = torch.cat([self.tokens[: path.shared], self.tokens[path.branch]])
        for side in self.sides:
            if held := [slot for slot in path.branch if slot < len(side)]:
                keep_paths([(side, held[-1])])
            else:
                side.truncate(path.shared)
        return super().cut_to_path(slot)

    def fork(self) -> Self:
        copy = super().fork()
        copy.sides, copy.tokens = [side.fork() for side in self.sides], self.tokens
        return copy

    def set_aside(self) -> None:
        for side in self.sides:
            side.set_aside()

    def put_back(self) -> None:
        super().put_back()
        for side in self.sides:
            side.put_back()

    def resize_for_timing(self, length: int) -> None:
        super().resize_for_timing(length)
        self.tokens = torch.cat([self.tokens, self.tokens.new_zeros(length)])[:length]
        for side in self.sides:  # or else a timed pass would read the text
            side.resize_for_timing(length)


class RereadingRunner(Runner):
    """Past the switch, the whole text counts as rotated by the long factors, its start included.

    A drafted token may cross the switch and be rejected, so each side has a cache of its own. A side reads
    the slots that it lacks only when it is asked for an output.
    """

    backend = StockRunner.backend
    shares_prefixes = False

    def __init__(self, model: Any, name: str, rotary: Rotary) -> None:
        super().__init__(model)
        self.rotary, self.sides = rotary, [StockRunner(model, name) for _ in range(2)]
        self.kv_bytes_per_token = self.sides[0].kv_bytes_per_token
        self.store = TensorStore()  # which only counts blocks: the sides have the entries

    def open(self, prompt_tokens: int = 0) -> SequenceCache:
        cache = _TwoSidedCache(self.store, prompt_tokens)
        cache.sides = [side.open() for side in self.sides]
        cache.tokens = torch.zeros(0, dtype=torch.int64, device=self.embedding.device)
        return cache

    def reserve(self, needs: Sequence[int], shared: int = 0) -> None:
        for store in (self.store, *(side.store for side in self.sides)):
            store.reserve(needs, shared)

    def _forward(self, tokens: torch.Tensor, batch: Sequence[FeedRows], features: bool) -> ForwardOutput:
        parts = zip(tokens.split([rows.size for rows in batch]), batch, strict=True)
        return ForwardOutput.joined([self._read(own, rows, features) for own, rows in parts])

    def _read(self, tokens: torch.Tensor, rows: FeedRows, features: bool) -> ForwardOutput:
        cache = rows.cache
        assert isinstance(cache, _TwoSidedCache)
        cache.tokens = torch.cat([cache.tokens, tokens])
        lengths = [max(position + 1, cache.prompt_tokens) for position in rows.positions[-rows.outputs :]]
        is_long = [length > self.rotary.switch for length in lengths]
        found = [self._catch_up(cache, side, rows.outputs, features) for side in sorted(set(is_long))]
        if len(found) == 1:
            return found[0]
        (short, long), which = found, send(is_long, tokens.device)[:, None]
        logits = torch.where(which, long.logits, short.logits)
        if long.features is None or short.features is None:
            return ForwardOutput(logits, None)
        return ForwardOutput(logits, torch.where(which, long.features, short.features))

    def _catch_up(self, cache: _TwoSidedCache, is_long: bool, outputs: int, features: bool) -> ForwardOutput:
        side = cache.sides[is_long]
        first = len(side)
        side.append(cache.tree.parents[first:])
        with self.rotary.assuming(self.context_limit if is_long else self.rotary.switch):
            rows = FeedRows(side, first, len(side), outputs)
            return self.sides[is_long]._forward(cache.tokens[first:], [rows], features)
