"""From logits to the distributions, proposals and rankings that the verification rule works with."""

import math
from collections import defaultdict
from collections.abc import Hashable, Iterable, Mapping, Sequence
from itertools import accumulate, islice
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


class DraftStep(NamedTuple):
    """A draft step's samples, still on the model's device, where the next step can take them."""

    logits: torch.Tensor  # [lanes, vocab]
    q: torch.Tensor | None  # [lanes, vocab]; None when greedy
    tokens: torch.Tensor  # [lanes]
    proposals: torch.Tensor  # [lanes, 4]: the fields of `Proposal`

    def rows(self, first: int, end: int) -> "DraftStep":
        q = None if self.q is None else self.q[first:end]
        return DraftStep(self.logits[first:end], q, self.tokens[first:end], self.proposals[first:end])


class Drafted(NamedTuple):
    """All that the draft knows about one position."""

    proposal: Proposal
    step: DraftStep
    lane: int

    @property
    def q(self) -> torch.Tensor:
        assert self.step.q is not None
        return self.step.q[self.lane]


class Scoring(NamedTuple):
    """One sequence's rows of a target's pass. The first test `tested`, and the next draw for `keys`."""

    rows: int
    sampling: Sampling
    keys: Sequence[Key]  # without any, nothing is scored
    tested: Sequence[int] = ()

    @property
    def scored(self) -> int:
        return len(self.tested) + len(self.keys)


class Scored(NamedTuple):
    """Those rows' p, still on the model's device, and the little that the host reads."""

    p: torch.Tensor | None  # [scored rows, vocab]; None when greedy
    tokens: dict[int, int]  # by row, a direct draw from p; when greedy, for every scored row
    chances: list[float]  # p of the token that each of the first rows tests
    logit_gaps: list[float]  # each row's lead of its best token over the second. A small lead is a near-tie
    likeliest: list[int]  # of every row


def score(logits: torch.Tensor, batch: Sequence[Scoring]) -> list[Scored]:
    """The whole batch's rows, with one wait for the device. Sequences that sample alike share each kernel."""
    results = [Scored(None, {}, [], [], []) for _ in batch]
    if not any(one.keys for one in batch):
        return results
    logits, starts = _where_float64_exists(logits), [0, *accumulate(one.rows for one in batch)]
    largest, likeliest = logits.max(dim=-1)
    best = logits.topk(2).values
    columns, sampled = [largest, best[:, 0] - best[:, 1], likeliest], list[tuple[int, torch.Tensor]]()
    for numbers in alike(one.sampling if one.keys else None for one in batch):
        group = [batch[number] for number in numbers]
        if group[0].keys and not group[0].sampling.greedy:
            rows = [starts[number] + row for number in numbers for row in range(batch[number].scored)]
            p = _probabilities(take(logits, rows), take(largest, rows)[:, None], group[0].sampling)
            columns.append(_draws_and_chances(p, group))
            sampled += zip(numbers, p.split([one.scored for one in group]), strict=True)

    fetched = iter(torch.cat([column.double() for column in columns]).tolist())
    tops, gaps, argmax = (list(islice(fetched, len(logits))) for _ in range(3))
    for number, (one, start) in enumerate(zip(batch, starts, strict=False)):
        if one.keys:
            own, tokens = slice(start, start + one.scored), list(map(int, argmax[start : start + one.rows]))
            if not all(map(math.isfinite, tops[own])):
                raise InputError(_NOT_FINITE)
            greedy = dict(enumerate(tokens[: one.scored]))
            results[number] = Scored(None, greedy, certainties(greedy, one.tested), gaps[own], tokens)
    for number, p in sampled:
        tests = len(batch[number].tested)
        chances, drawn = (
            list(islice(fetched, tests)),
            {row: int(next(fetched)) for row in range(tests, len(p))},
        )
        results[number] = results[number]._replace(p=p, tokens=drawn, chances=chances)
    return results


def alike(settings: Iterable[Hashable]) -> list[list[int]]:
    """The indices of those that are equal."""
    groups = defaultdict(list)
    for index, one in enumerate(settings):
        groups[one].append(index)
    return list(groups.values())


def take(tensor: torch.Tensor, rows: Sequence[int]) -> torch.Tensor:
    """These rising rows, without a copy if they are neighbours."""
    if rows[-1] - rows[0] == len(rows) - 1:
        return tensor[rows[0] : rows[-1] + 1]
    return tensor.index_select(0, send(rows, tensor.device))


def _draws_and_chances(p: torch.Tensor, group: Sequence[Scoring]) -> torch.Tensor:
    """A number for each row: p of the token that it tests, or the token that it draws."""
    tested = [token for one in group for token in (*one.tested, *[-1] * len(one.keys))]
    drawing = [row for row, token in enumerate(tested) if token < 0]
    drawn = draw(take(p, drawing), [key for one in group for key in one.keys], Role.DIRECT_DRAW)
    if len(drawing) == len(p):
        return drawn
    chances = p.gather(-1, send([[max(token, 0)] for token in tested], p.device)).flatten()
    return chances.index_copy_(0, send(drawing, p.device), drawn.double())


def certainties(tokens: Mapping[int, int], tested: Sequence[int]) -> list[float]:
    """p of the tested tokens, where each row's p is all on one of `tokens`."""
    return [float(tokens[row] == token) for row, token in enumerate(tested)]


def sample(
    logits: torch.Tensor, vocab_size: int, sampling: Sampling, keys: Sequence[Key], entropy: bool
) -> DraftStep:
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
    return DraftStep(logits, q, tokens.flatten(), proposals)


def read(steps: Sequence[DraftStep]) -> list[list[Drafted]]:
    """[step][lane], fetched from the device in one transfer."""
    if not steps:
        return []
    fetched = iter(torch.cat([step.proposals for step in steps]).tolist())
    return [
        [Drafted(_proposal(*next(fetched)), step, lane) for lane in range(len(step.tokens))] for step in steps
    ]


def rankings(positions: Sequence[Drafted]) -> list[list[int]]:
    """For each position, the draft's own sample, then its other choices by raw logit."""
    logits = torch.stack([drafted.step.logits[drafted.lane] for drafted in positions])
    return list(map(_ranking, positions, _likeliest(logits).tolist()))


def read_ranked(steps: Sequence[DraftStep]) -> list[list[tuple[Drafted, list[int]]]]:
    """As `read`, with each position's ranking from the same transfer."""
    proposals = torch.cat([step.proposals for step in steps])
    likeliest = _likeliest(torch.cat([step.logits for step in steps]))
    fetched, fields = iter(torch.cat([proposals, likeliest.double()], dim=-1).tolist()), len(Proposal._fields)

    def position(step: DraftStep, lane: int, row: list[float]) -> tuple[Drafted, list[int]]:
        drafted = Drafted(_proposal(*row[:fields]), step, lane)
        return drafted, _ranking(drafted, map(int, row[fields:]))

    return [[position(step, lane, next(fetched)) for lane in range(len(step.tokens))] for step in steps]


def _likeliest(logits: torch.Tensor) -> torch.Tensor:
    # Always the same count, because topk may order tied logits differently for another count.
    return logits.topk(min(MAX_LANES, logits.shape[-1])).indices


def _ranking(drafted: Drafted, likeliest: Iterable[int]) -> list[int]:
    own = drafted.proposal.token
    return [own, *(token for token in likeliest if token != own)][:MAX_LANES]


def _proposal(token: float, probability: float, confidence: float, entropy: float) -> Proposal:
    if math.isnan(confidence):
        raise InputError(_NOT_FINITE)
    confidence = max(MIN_CONFIDENCE, round(confidence, STORED_DECIMALS))
    return Proposal(int(token), probability, confidence, abs(round(entropy, STORED_DECIMALS)))


def _probabilities(logits: torch.Tensor, largest: torch.Tensor, sampling: Sampling) -> torch.Tensor:
    """After temperature, top-k and top-p, in that order."""
    weights = (logits - largest).div_(sampling.temperature).exp_()  # [rows, vocab], large for a batch
    if sampling.top_k is not None and sampling.top_k < logits.shape[-1]:
        weights *= logits >= logits.topk(sampling.top_k).values[:, -1:]
    if sampling.top_p is not None and sampling.top_p < 1:
        weights = _nucleus(weights, sampling.top_p)
    weights = weights.double()
    return weights.div_(weights.sum(dim=-1, keepdim=True))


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
