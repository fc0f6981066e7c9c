"""A runner that attends through one of our backends, and so can replay its passes from CUDA graphs."""

from abc import abstractmethod
from collections.abc import Sequence
from itertools import chain
from typing import Any

import torch
from torch.nn import functional

from ...sim.costs.padding import WIDEST
from .attention.base import Attention, AttentionShape
from .attention.choosing import choose_attention
from .base import FeedRows, ForwardOutput, Runner, in_chunks, output_rows
from .cuda.calls import send
from .cuda.graphs import Attend, Graphs
from .paging import TensorStore


class AttendingRunner(Runner):
    store: TensorStore
    head: torch.Tensor  # [vocab, hidden size]
    graphs: Graphs | None = None

    def __init__(self, model: Any, stages: Sequence[AttentionShape]) -> None:
        """`stages` are the runs of layers that share a device."""
        super().__init__(model)
        self.store = TensorStore()
        self.attentions = list[Attention]()
        for heads in stages:
            backend, fallback = choose_attention(heads)
            self.fallback = self.fallback or fallback
            self.attentions.append(backend(self.store, heads))
        self._layers = [(one, layer) for one in self.attentions for layer in range(one.heads.layers)]
        self.kv_bytes_per_token = sum(heads.kv_bytes_per_token for heads in stages)
        if any(one.name != "sdpa" for one in self.attentions):
            self.backend += " paged"

    def capture(self) -> None:
        """From now on, every pass replays a graph. The model must be on one device."""
        (attention,) = self.attentions
        self.graphs = Graphs(self._states, attention)
        self.backend = f"{type(self).backend} {attention.name} graphs"
        # CUDA loads a kernel at its first use, and which one the head takes depends on the rows.
        for rows in (*range(1, 16), *range(16, WIDEST + 1, 8)):
            functional.linear(self.head.new_zeros(rows, self.head.shape[1]), self.head)

    @property
    def pads(self) -> bool:
        return self.graphs is not None

    def close(self) -> None:
        if self.graphs:
            self.graphs.close()

    @abstractmethod
    def _states(self, tokens: torch.Tensor, positions: torch.Tensor, attend: Attend) -> torch.Tensor:
        """The last hidden states side by side, as transformers lists them: the very last is normed.

        It reads nothing on the host, so that a graph can record it.
        """

    def _forward(self, tokens: torch.Tensor, batch: Sequence[FeedRows], features: bool) -> ForwardOutput:
        outputs, done = [], 0
        for chunk in in_chunks(batch, WIDEST):
            positions = send(list(chain.from_iterable(rows.positions for rows in chunk)), tokens.device)
            own, done = tokens[done : done + len(positions)], done + len(positions)
            for attention in self.attentions:
                attention.plan(chunk)
            states = (
                self.graphs.replay(own, positions)
                if self.graphs
                else self._states(own, positions, self._attend)
            )
            outputs.append(states[send(output_rows(chunk), states.device)])
        states, home = outputs[0] if len(outputs) == 1 else torch.cat(outputs), self.embedding.device
        # Outside the graphs, so that a prompt's tokens and padding get no logits.
        logits = functional.linear(states[:, -self.head.shape[1] :], self.head)
        logits = logits.to(home, torch.promote_types(logits.dtype, torch.float32))
        return ForwardOutput(logits, states.to(home, torch.float32) if features else None)

    def _attend(self, layer: int, qkv: torch.Tensor) -> torch.Tensor:
        attention, own = self._layers[layer]
        return attention.attend(own, qkv)
