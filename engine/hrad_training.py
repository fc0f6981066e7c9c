"""Train H-RAD on recorded traces. Neither language model is trained."""

import copy
from collections.abc import Sequence
from itertools import product
from typing import NamedTuple

import numpy as np
import torch

from ..sim.costs import Costs
from ..sim.optimize import best_settings
from ..sim.schedule import ALL_ACCEPT, ALL_REJECT
from ..sim.settings import Choices, Settings
from ..sim.simulation import simulate
from ..sim.trace import Trace, hrad_labels
from .hrad import Hrad
from .tracing import Recording

_HELD_OUT_EVERY = 4
_MAX_EPOCHS = 20
_PATIENCE = 3
_BATCH = 128
# Shifts tried on the logits of the two hard signals. The last one all but turns a signal off.
_SHIFTS = (0.0, 0.5, -0.5, 1.0, -1.0, -1.5, -2.0, -8.0)
# Speedups this close are equal on a few held-out requests, and the smaller shift wins.
_NOISE = 0.005


class Trained(NamedTuple):
    weights: bytes
    gamma: int
    positions: int
    accuracy: float
    majority_accuracy: float


def train_hrad(recordings: Sequence[Recording], costs: Costs, choices: Choices, seed: int) -> Trained:
    """H-RAD for the γ at which it simulates fastest. It needs at least two recordings.

    A quarter of the requests is held out, to stop training and to choose γ and the thresholds.
    """
    held_out = list(recordings[::_HELD_OUT_EVERY])
    training = [recording for index, recording in enumerate(recordings) if index % _HELD_OUT_EVERY]
    traces = [recording.trace for recording in recordings]
    plain = best_settings("specbranch", choices, costs, traces, seed)
    assert plain.gamma is not None
    # A trunk cut by H-RAD wastes less than one cut by confidence, so a longer γ may pay.
    gammas = [choices.gamma] if choices.gamma else [plain.gamma, plain.gamma + 1]

    candidates = []
    for gamma in gammas:
        hrad = _fit(training, held_out, gamma, seed)
        features, labels = _examples(held_out, gamma)
        accuracy = (hrad(features).argmax(dim=-1) == labels).float().mean().item()
        settings = plain.model_copy(update={"gamma": gamma, "hrad": True})
        speedup = _tune_thresholds(hrad, held_out, settings, costs, seed)
        majority = labels.bincount().max().item() / len(labels)
        candidates.append(
            (speedup, Trained(hrad.to_bytes(), gamma, sum(map(len, traces)), accuracy, majority))
        )
    return max(candidates, key=lambda candidate: candidate[0])[1]


def _examples(recordings: Sequence[Recording], gamma: int) -> tuple[torch.Tensor, torch.Tensor]:
    """Every position but a request's last, after which nothing is drafted."""
    features = np.concatenate([recording.features[:-1] for recording in recordings])
    labels = [label for recording in recordings for label in hrad_labels(recording.trace.rank, gamma)[:-1]]
    return torch.from_numpy(features).float(), torch.tensor(labels)


def _fit(training: Sequence[Recording], held_out: Sequence[Recording], gamma: int, seed: int) -> Hrad:
    features, labels = _examples(training, gamma)
    held_features, held_labels = _examples(held_out, gamma)
    cross_entropy = torch.nn.functional.cross_entropy
    with torch.random.fork_rng(devices=[]), torch.enable_grad():
        torch.default_generator.manual_seed(seed)
        hrad = Hrad(features.shape[1])
        hrad.mean, hrad.scale = features.mean(dim=0), features.std(dim=0, correction=0) + 1e-3
        optimizer = torch.optim.AdamW(hrad.parameters(), lr=2e-4, weight_decay=0.1)
        best, lowest, stale = hrad, float("inf"), 0
        for _ in range(_MAX_EPOCHS):
            hrad.train()
            for batch in torch.randperm(len(labels)).split(_BATCH):
                optimizer.zero_grad()
                cross_entropy(hrad(features[batch]), labels[batch]).backward()
                optimizer.step()
            loss = cross_entropy(hrad.eval()(held_features), held_labels).item()
            if loss < lowest:
                best, lowest, stale = copy.deepcopy(hrad), loss, 0
            elif (stale := stale + 1) == _PATIENCE:
                break
    return best.requires_grad_(False)


def _tune_thresholds(
    hrad: Hrad, held_out: Sequence[Recording], settings: Settings, costs: Costs, seed: int
) -> float:
    """Shift H-RAD's output biases to where it simulates fastest, and return that speedup.

    The likeliest class is not the best bet: a wrong "all reject" and a wrong "all accept" cost differently.
    """
    logits = [hrad(torch.from_numpy(recording.features).float()) for recording in held_out]

    def shift_of(reject: float, accept: float) -> torch.Tensor:
        shift = torch.zeros(3)
        shift[ALL_REJECT], shift[ALL_ACCEPT] = reject, accept
        return shift

    def speedup(shift: torch.Tensor) -> float:
        traces: list[Trace] = [
            recording.trace.with_signal((rows + shift).argmax(dim=-1).tolist())
            for recording, rows in zip(held_out, logits, strict=True)
        ]
        return simulate(settings, costs, traces, seed=seed).speedup

    speedups = {shifts: speedup(shift_of(*shifts)) for shifts in product(_SHIFTS, repeat=2)}
    good_enough = (1 - _NOISE) * max(speedups.values())
    good = [shifts for shifts in speedups if speedups[shifts] >= good_enough]
    smallest = min(good, key=lambda shifts: sum(map(abs, shifts)))
    hrad.classes.bias.add_(shift_of(*smallest))
    return speedups[smallest]
