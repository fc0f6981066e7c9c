"""From logits to the distributions, proposals and rankings that the verification rule works with."""

import math
from collections.abc import Mapping, Sequence
from itertools import islice
from typing import NamedTuple

import torch

from ...sim.acceptance.recorded import MIN_CONFIDENCE, STORED_DECIMALS
from ...sim.methods.base import MAX_LANES
from ...sim.sampling import Sampling
from ...sim.support.errors import InputError
from ..runners.cuda.calls import send
from .verification import Key, Proposal, Role, draw

_NUCLEUS_CANDIDATES = 256
_NOT_FINITE = "A model gave NaN or infinite logits. Use a wider dtype, such as bfloat16 or float32."


class Step(NamedTuple):
    """A draft step's samples, still on the model's device, where the next step can take them."""

    logits: torch.Tensor  # [lanes, vocab]
    q: torch.Tensor | None  # [lanes, vocab]; None when greedy
    tokens: torch.Tensor  # [lanes]
    proposals: torch.Tensor  # [lanes, 4]: the fields of `Proposal`

    def rows(self, first: int, end: int) -> "Step":
        q = None if self.q is None else self.q[first:end]
        return Step(self.logits[first:end], q, self.tokens[first:end], self.proposals[first:end])


class Drafted(NamedTuple):
    """All that the draft knows about one position."""

    proposal: Proposal
    step: Step
    lane: int

    @property
    def q(self) -> torch.Tensor:
        assert self.step.q is not None
        return self.step.q[self.lane]


class Scored(NamedTuple):
    """The rows of a target's pass: p, still on the model's device, and the little that the host reads."""

    p: torch.Tensor | None  # [rows, vocab]; None when greedy
    tokens: dict[int, int]  # by row, a direct draw from p; when greedy, for every row
    chances: list[float]  # p of the token that each of the first rows tests
    logit_gaps: list[float]  # each row's lead of its best token over the second. A small lead is a near-tie


def score(
    logits: torch.Tensor, sampling: Sampling, keys: Sequence[Key], tested: Sequence[int] = ()
) -> Scored:
    """The first rows test the tokens `tested`, and the last rows draw, one for each key. It waits once."""
    logits, rows = _where_float64_exists(logits), len(logits)
    largest, tokens = logits.max(dim=-1)
    best = logits.topk(2).values
    p, chances = None, []
    if not sampling.greedy:
        p = _probabilities(logits, largest[:, None], sampling)
        tokens = draw(p[rows - len(keys) :], keys, Role.DIRECT_DRAW)
        chances = [p.gather(-1, send(tested, p.device)[:, None]).flatten()] if tested else []
    columns = [largest, best[:, 0] - best[:, 1], tokens, *chances]
    fetched = iter(torch.cat([column.double() for column in columns]).tolist())
    if not all(map(math.isfinite, list(islice(fetched, rows)))):
        raise InputError(_NOT_FINITE)
    gaps = list(islice(fetched, rows))
    drawn = {row: int(next(fetched)) for row in range(rows - len(tokens), rows)}
    return Scored(p, drawn, certainties(drawn, tested) if p is None else list(fetched), gaps)


def certainties(tokens: Mapping[int, int], tested: Sequence[int]) -> list[float]:
    """p of the tested tokens, where each row's p is all on one of `tokens`."""
    return [float(tokens[row] == token) for row, token in enumerate(tested)]


def sample(
    logits: torch.Tensor, vocab_size: int, sampling: Sampling, keys: Sequence[Key], entropy: bool
) -> Step:
    """Sample a draft token from each row, over the target's `vocab_size` tokens. It never waits for a GPU."""
    logits = _where_float64_exists(logits)[:, :vocab_size]
    if logits.shape[-1] < vocab_size:
        logits = torch.nn.functional.pad(logits, (0, vocab_size - logits.shape[-1]), value=-math.inf)
    largest, tokens = logits.max(dim=-1, keepdim=True)  # [lanes, 1]
    below = logits - largest
    weights = below.exp()
    total = weights.sum(dim=-1, keepdim=True)
    # A NaN or infinite logit makes `total` NaN, which `read` reports.
    q, probability, nats = None, torch.ones_like(total), torch.zeros_like(total)
    if entropy:
        nats = total.log() - (weights * below).nansum(dim=-1, keepdim=True) / total
    if not sampling.greedy:
        q = _probabilities(logits, largest, sampling)
        tokens = draw(q, keys, Role.DRAFT_SAMPLE)[:, None]
        probability = q.gather(-1, tokens)
    proposals = torch.cat([column.double() for column in (tokens, probability, 1 / total, nats)], dim=-1)
    return Step(logits, q, tokens.flatten(), proposals)


def read(steps: Sequence[Step]) -> list[list[Drafted]]:
    """[step][lane], fetched from the device in one transfer."""
    if not steps:
        return []
    fetched = torch.stack([step.proposals for step in steps]).tolist()
    return [
        [Drafted(_proposal(*row), step, lane) for lane, row in enumerate(rows)]
        for step, rows in zip(steps, fetched, strict=True)
    ]


def rankings(positions: Sequence[Drafted]) -> list[list[int]]:
    """For each position, the draft's own sample, then its other choices by raw logit."""
    logits = torch.stack([drafted.step.logits[drafted.lane] for drafted in positions])
    # Always the same count, because topk may order tied logits differently for another count.
    likeliest = logits.topk(min(MAX_LANES, logits.shape[-1])).indices.tolist()
    own_samples = [drafted.proposal.token for drafted in positions]
    return [
        [own, *(token for token in tokens if token != own)][:MAX_LANES]
        for own, tokens in zip(own_samples, likeliest, strict=True)
    ]


def _proposal(token: float, probability: float, confidence: float, entropy: float) -> Proposal:
    if math.isnan(confidence):
        raise InputError(_NOT_FINITE)
    confidence = max(MIN_CONFIDENCE, round(confidence, STORED_DECIMALS))
    return Proposal(int(token), probability, confidence, abs(round(entropy, STORED_DECIMALS)))


def _probabilities(logits: torch.Tensor, largest: torch.Tensor, sampling: Sampling) -> torch.Tensor:
    """After temperature, top-k and top-p, in that order."""
    weights = ((logits - largest) / sampling.temperature).exp()  # [rows, vocab]
    if sampling.top_k is not None and sampling.top_k < logits.shape[-1]:
        weights = weights * (logits >= logits.topk(sampling.top_k).values[:, -1:])
    if sampling.top_p is not None and sampling.top_p < 1:
        weights = _nucleus(weights, sampling.top_p)
    weights = weights.double()
    return weights / weights.sum(dim=-1, keepdim=True)


def _nucleus(weights: torch.Tensor, top_p: float) -> torch.Tensor:
    """Zero all but the fewest likeliest tokens that hold `top_p` of the weight."""
    needed = top_p * weights.sum(dim=-1, keepdim=True)
    values, tokens = weights.topk(min(_NUCLEUS_CANDIDATES, weights.shape[-1]))
    # On a CPU a full sort costs as much as a small draft's step. On a GPU, asking if it is needed costs more.
    if not weights.is_cpu or (values.sum(dim=-1, keepdim=True) < needed).any():
        values, tokens = weights.sort(descending=True)
    kept = values.cumsum(dim=-1) - values < needed
    kept[:, 0] = True  # a tiny `top_p` rounds to 0
    return torch.zeros_like(weights).scatter(-1, tokens, values * kept)


def _where_float64_exists(logits: torch.Tensor) -> torch.Tensor:
    return logits.cpu() if logits.is_mps else logits
