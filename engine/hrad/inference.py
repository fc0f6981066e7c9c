"""H-RAD at work. These functions run in the target's worker, where its hidden states are."""

from collections.abc import Sequence
from typing import NamedTuple

import numpy as np
import torch

from ..runners.cuda.calls import send
from ..workers.target import TargetModel
from .network import Hrad


class Newest(NamedTuple):
    """A sequence's newest token, and the row of its cache's last pass that produced it."""

    cache: int
    row: int
    token: int


def load_hrad(target: TargetModel, weights: bytes | None) -> None:
    hrad = None if weights is None else Hrad.from_bytes(weights, target.info.feature_size)
    target.hrad = None if hrad is None else hrad.to(target.runner.embedding.device)


def hrad_inputs(target: TargetModel, newest: Sequence[Newest]) -> torch.Tensor:
    """In float16, as they are stored, so that a recording gives the very signals that decoding gets."""
    rows, embedding = [], target.runner.embedding
    for cache, row, _ in newest:
        features = target.outputs[cache].features
        assert features is not None
        rows.append(features[row])
    embedded = embedding[send([one.token for one in newest], embedding.device)]
    largest = torch.finfo(torch.float16).max
    return torch.cat([torch.stack(rows), embedded.float()], dim=1).clamp(-largest, largest).half()


def signals(target: TargetModel, newest: Sequence[Newest]) -> list[int]:
    return signals_for(target, hrad_inputs(target, newest))


def signals_for(target: TargetModel, inputs: torch.Tensor | np.ndarray) -> list[int]:
    assert target.hrad is not None
    rows = torch.as_tensor(inputs, device=target.runner.embedding.device)
    return target.hrad(rows.float()).argmax(dim=-1).tolist()
