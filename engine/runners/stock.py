"""Run any decoder-only transformers model as it is. This is the fallback, and the oracle for tuned paths."""

import inspect
from collections.abc import Sequence
from typing import Any

import numpy as np
import torch

from ...sim.acceptance.recorded import UNLIMITED
from ...sim.support.errors import InputError
from .base import FEATURE_LAYERS, Feed, FeedRows, ForwardOutput, Runner, output_rows
from .cuda.calls import send
from .kv_cache import PagedCache, View
from .paging import TensorStore
from .tree import ROOT

# Sequences in one pass also multiply with each other's keys, in vain. This bounds that waste.
_GROUP_SLOTS = 4096


class StockRunner(Runner):
    backend = "stock"
    store: TensorStore
    # One mask may span this many places. A larger tree runs token by token.
    tree_span: int = UNLIMITED

    def __init__(self, model: Any, name: str) -> None:
        super().__init__(model)
        self.model = model
        self.config = model.config.get_text_config()
        self.store = TensorStore()
        self.cache = PagedCache(self.store)
        self.arguments = inspect.signature(model.forward).parameters
        # The argument was renamed within transformers 5, and older releases swallow the new name silently.
        self.cache_argument = "cache" if "cache" in self.arguments else "past_key_values"
        self._probe([0, 1])
        if self.cache.get_seq_length() != 2:
            raise InputError(
                f"{name} does not keep a key-value cache, so a rejected token cannot be rolled back. "
                "Use a decoder-only transformer."
            )
        self.kv_bytes_per_token = sum(tensor[:, :, 0].nbytes for tensor in self.store.tensors)
        # These local attention patterns go by slot, which is not the position once lanes are interleaved.
        windows = [getattr(self.config, name, None) for name in ("window_size", "attention_chunk_size")]
        self.tree_span = min([self.context_limit, *filter(None, windows)])
        if not self._follows_tree_masks():
            self.tree_span = 0

    def _forward(self, tokens: torch.Tensor, batch: Sequence[FeedRows], features: bool) -> ForwardOutput:
        groups = self._groups(batch)
        parts = zip(tokens.split([sum(rows.size for rows in group) for group in groups]), groups, strict=True)
        return ForwardOutput.joined([self._run_group(own, group, features) for own, group in parts])

    def _groups(self, batch: Sequence[FeedRows]) -> list[list[FeedRows]]:
        """Sequences that can share a pass, as the roots of one tree."""
        groups: list[list[FeedRows]] = []
        room = 0
        for rows in batch:
            if rows.end > room:
                groups.append([])
                room = min(self.tree_span, _GROUP_SLOTS)
            groups[-1].append(rows)
            room -= rows.end
        return groups

    def _run_group(self, tokens: torch.Tensor, group: Sequence[FeedRows], features: bool) -> ForwardOutput:
        (cache, _, end, outputs), device = group[0], tokens.device
        written = np.concatenate([rows.places for rows in group])
        if len(group) == 1 and not cache.tree.is_sequence and end > self.tree_span:
            return self._token_by_token(tokens, group[0], features)
        shown: slice | torch.Tensor
        if len(group) == 1 and (start := cache.start) is not None:
            shown = slice(start, start + end)
        else:
            # The new tokens come last, where a model's own causal mask expects them.
            shown = send(
                np.concatenate([*(one.cache.places(0, one.first) for one in group), written]), device
            )
        view = View(send(written, device), shown, sum(rows.first for rows in group))
        if len(group) > 1:
            return self._run(tokens, view, send(output_rows(group), device), features, **self._masks(group))
        return self._run(
            tokens, view, outputs, features, **({} if cache.tree.is_sequence else self._masks(group))
        )

    def _token_by_token(self, tokens: torch.Tensor, rows: FeedRows, features: bool) -> ForwardOutput:
        """Each token is shown its own text alone, so it needs no mask."""
        places, singles = rows.cache.places(), []
        for token, visible in zip(tokens.split(1), rows.visible, strict=True):
            shown = send(places[visible], tokens.device)
            singles.append(self._run(token, View(shown[-1:], shown, len(shown) - 1), 1, features))
        return ForwardOutput.joined(singles[-rows.outputs :])

    def _run(
        self, tokens: torch.Tensor, view: View, outputs: int | torch.Tensor, features: bool, **arguments: Any
    ) -> ForwardOutput:
        """`outputs` is a number of last rows, or which rows."""
        arguments[self.cache_argument] = self.cache
        if "logits_to_keep" in self.arguments:
            arguments["logits_to_keep"] = outputs
        self.cache.show(view)
        result = self.model(
            input_ids=tokens[None], use_cache=True, output_hidden_states=features, **arguments
        )
        self.cache.hide()

        def wanted(rows: torch.Tensor) -> torch.Tensor:
            if isinstance(outputs, int):
                return rows[0, -outputs:].to(tokens.device)
            rows = rows[0].to(tokens.device)
            return rows if len(rows) == len(outputs) else rows[outputs]

        logits = wanted(result.logits)
        logits = logits.to(torch.promote_types(logits.dtype, torch.float32))
        if not features:
            return ForwardOutput(logits, None)
        return ForwardOutput(
            logits, torch.cat(list(map(wanted, result.hidden_states[-FEATURE_LAYERS:])), -1).float()
        )

    def _masks(self, group: Sequence[FeedRows]) -> dict[str, Any]:
        device, past = self.embedding.device, sum(rows.first for rows in group)
        own = np.concatenate([rows.positions for rows in group])
        positions = np.array([*(at for one in group for at in one.cache.tree.positions[: one.first]), *own])
        visible, row, column = np.zeros((len(own), len(positions)), bool), 0, 0
        for rows in group:
            part, seen = visible[row : row + rows.size], rows.visible
            part[:, column : column + rows.first] = seen[:, : rows.first]
            part[:, past + row : past + row + rows.size] = seen[:, rows.first :]
            row, column = row + rows.size, column + rows.first
        mask: Any = self._additive(send(visible, device))
        # A mask that is passed in bypasses the model's sliding window, so the window goes into the mask.
        if window := getattr(self.config, "sliding_window", None):
            sliding = self._additive(send(visible & (own[:, None] - positions < window), device))
            by_layer_type = getattr(self.config, "layer_types", None)
            mask = {"full_attention": mask, "sliding_attention": sliding} if by_layer_type else sliding
        return {"attention_mask": mask, "position_ids": send(own[None], device)}

    def _additive(self, visible: torch.Tensor) -> torch.Tensor:
        hidden = ~visible[None, None]  # [1, 1, tokens, slots]
        dtype = self.embedding.dtype
        return torch.zeros_like(hidden, dtype=dtype).masked_fill(hidden, torch.finfo(dtype).min)

    def _probe(self, tokens: list[int], parents: list[int] | None = None) -> torch.Tensor:
        cache = self.open()
        try:
            return self.forward([Feed(cache, tokens, parents)]).logits[0]
        finally:
            cache.truncate(0)

    def _follows_tree_masks(self) -> bool:
        """Whether two lanes in one pass give what they give one after the other."""
        # ALiBi measures distance in slots, whatever the positions are.
        if "position_ids" not in self.arguments or getattr(self.config, "alibi", False):
            return False
        apart = [self._probe([1, token]) for token in (2, 3)]
        try:
            together = self._probe([1, 2, 3], [ROOT, 0, 0])
        except (RuntimeError, ValueError, TypeError, IndexError, AttributeError):
            return False
        return bool((together - apart[1]).norm() <= 0.1 * (apart[0] - apart[1]).norm())
