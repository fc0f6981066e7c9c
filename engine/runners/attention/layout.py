"""Which sequences of a pass attend together. Each reads its own places, and never the whole store."""

from collections.abc import Sequence
from typing import NamedTuple

import numpy as np
import torch

from ..base import FeedRows
from ..cuda.calls import send

# A wider feed, such as a prefill, attends alone, so that the others are not padded to its width.
_NARROW = 32
# CUDA's attention kernel would copy a mask of another length, in every layer.
_SPAN_MULTIPLE = 16


class Part(NamedTuple):
    """Sequences that attend in one kernel, padded to the same rows and span."""

    rows: slice | torch.Tensor  # of the pass: one sequence's, or [sequences, rows]
    places: slice | torch.Tensor  # one sequence's if they are in one piece, or else [sequences, span]
    mask: torch.Tensor  # what each row sees: [sequences, rows, span]


class PaddedLayout(NamedTuple):
    parts: list[Part]
    order: torch.Tensor | None  # with several sequences: where each token is among those padded rows


def lay_out(batch: Sequence[FeedRows], device: torch.device) -> PaddedLayout:
    starts = np.cumsum([0, *(rows.size for rows in batch)])
    narrow = [number for number, rows in enumerate(batch) if rows.size <= _NARROW]
    groups = [narrow, *([number] for number in range(len(batch)) if number not in narrow)]
    parts, order, padded = [], np.zeros(starts[-1], np.int64), 0
    for group in filter(None, groups):
        parts.append(_part([batch[number] for number in group], starts[group], device))
        for number in group:
            order[starts[number] : starts[number + 1]] = padded + np.arange(batch[number].size)
            padded += parts[-1].mask.shape[1]
    return PaddedLayout(parts, send(order, device) if len(batch) > 1 else None)


def _part(group: Sequence[FeedRows], starts: np.ndarray, device: torch.device) -> Part:
    width = max(rows.size for rows in group)
    span = -(-max(rows.end for rows in group) // _SPAN_MULTIPLE) * _SPAN_MULTIPLE
    own, places = (np.zeros((len(group), size), np.int64) for size in (width, span))
    visible = np.zeros((len(group), width, span), bool)
    for index, rows in enumerate(group):
        own[index, : rows.size] = starts[index] + np.arange(rows.size)
        places[index, : rows.end] = rows.cache.places(0, rows.end)
        visible[index, : rows.size, : rows.end] = rows.visible
        visible[index, rows.size :, 0] = True  # a row that sees nothing would be NaN
    if len(group) > 1:
        return Part(send(own, device), send(places, device), send(visible, device))
    start, first_row = group[0].cache.start, int(starts[0])
    seen = send(places, device) if start is None else slice(start, start + span)
    return Part(slice(first_row, first_row + width), seen, send(visible, device))
