"""From logits to the distributions, proposals and rankings that the verification rule works with."""

import math
from collections.abc import Sequence
from typing import NamedTuple

import torch

from ..sim.errors import InputError
from ..sim.schedule import MAX_LANES
from ..sim.settings import Sampling
from ..sim.trace import MIN_CONFIDENCE
from .verification import Distribution, Key, Proposal, Role, draw, probability

# Confidence is rounded where it is made, so that a stored trace holds what the schedule saw.
_STORED_DECIMALS = 4
_NUCLEUS_CANDIDATES = 256


class Drafted(NamedTuple):
    """All that the draft knows about one position."""

    proposal: Proposal
    q: Distribution
    logits: torch.Tensor  # [vocab]

    def ranking(self) -> list[int]:
        """The draft's own sample, then its other choices by raw logit."""
        # Always the same count, because topk may order tied logits differently for another count.
        likeliest = self.logits.topk(min(MAX_LANES, len(self.logits))).indices.tolist()
        own = self.proposal.token
        return [own, *(token for token in likeliest if token != own)][:MAX_LANES]


def distributions(logits: torch.Tensor, sampling: Sampling) -> list[Distribution]:
    """One distribution per row, after temperature, top-k and top-p, in that order."""
    largest, likeliest = logits.max(dim=-1, keepdim=True)  # [rows, 1]
    if not largest.isfinite().all():
        raise InputError(
            "A model gave NaN or infinite logits. Use a wider dtype, such as bfloat16 or float32."
        )
    if sampling.greedy:
        return likeliest.flatten().tolist()
    weights = ((logits - largest) / sampling.temperature).exp()  # [rows, vocab]
    if sampling.top_k is not None and sampling.top_k < logits.shape[-1]:
        weights = weights * (logits >= logits.topk(sampling.top_k).values[:, -1:])
    if sampling.top_p is not None and sampling.top_p < 1:
        weights = _nucleus(weights, sampling.top_p)
    rows = weights.cpu().double().numpy()
    return list(rows / rows.sum(axis=-1, keepdims=True))


def _nucleus(weights: torch.Tensor, top_p: float) -> torch.Tensor:
    """Zero all but the fewest likeliest tokens that hold `top_p` of the weight."""
    needed = top_p * weights.sum(dim=-1, keepdim=True)
    # Sorting a whole vocabulary costs as much as a small draft's step, and is seldom needed.
    values, tokens = weights.topk(min(_NUCLEUS_CANDIDATES, weights.shape[-1]))
    if (values.sum(dim=-1, keepdim=True) < needed).any():
        values, tokens = weights.sort(descending=True)
    kept = values.cumsum(dim=-1) - values < needed
    return torch.zeros_like(weights).scatter(-1, tokens, values * kept)


def propose(logits: torch.Tensor, vocab_size: int, sampling: Sampling, keys: Sequence[Key]) -> list[Drafted]:
    """Sample a draft token from each row, over the `vocab_size` tokens of the target."""
    logits = logits[:, :vocab_size]
    log_softmax = logits.log_softmax(dim=-1)
    softmax = log_softmax.exp()
    confidences = softmax.amax(dim=-1).tolist()
    entropies = (-(softmax * log_softmax).nansum(dim=-1)).tolist()
    if logits.shape[-1] < vocab_size:
        logits = torch.nn.functional.pad(logits, (0, vocab_size - logits.shape[-1]), value=-math.inf)
    drafted = []
    for row, (q, key) in enumerate(zip(distributions(logits, sampling), keys, strict=True)):
        token = draw(q, key, Role.DRAFT_SAMPLE)
        confidence = max(MIN_CONFIDENCE, round(confidences[row], _STORED_DECIMALS))
        entropy = abs(round(entropies[row], _STORED_DECIMALS))
        drafted.append(Drafted(Proposal(token, probability(q, token), confidence, entropy), q, logits[row]))
    return drafted


def logit_gaps(logits: torch.Tensor) -> list[float]:
    """Each row's lead of its best token over the second. A small lead is a near-tie."""
    best = logits.topk(2).values
    return (best[:, 0] - best[:, 1]).tolist()
