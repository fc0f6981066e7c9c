"""A request's next round, by the same schedules as at batch 1, from acceptance that is drawn as it goes.

An hour of traffic has too many tokens to draw ahead. So the requests share a pool of draws, and the few
positions that a round can see are written to short columns just before it. Traces may take the pool's place.
"""

import math
from collections.abc import Sequence
from functools import lru_cache
from typing import Any, NamedTuple

import numpy as np

from ..acceptance.alpha_model import AlphaModel, rank_odds
from ..acceptance.recorded import MIN_CONFIDENCE, UNLIMITED, Trace
from ..acceptance.request_set import STRAYS, Columns
from ..methods.base import MAX_LANES, Method
from ..methods.lookahead import LookaheadShape
from ..methods.rules import batch_signal, settle
from ..methods.settings import Settings
from ..methods.table import BUILT_IN
from ..pipeline.replay import Scratch, next_round, scratch_for
from ..records.rounds import Outcome, RoundPlan
from ..support.errors import InputError
from .position_acceptance import PositionAcceptance
from .traffic import Traffic, shuffled_normal

_POOL = 2**16
_LEVELS, _CONFIDENCES = 100, 256
_NO_PLAN = RoundPlan._make(0 for _ in RoundPlan._fields)


class Draws(NamedTuple):
    first_draw: Any  # [requests]: where in the pool each request starts
    request_odds: Any  # [requests]
    position_odds: Any  # [γ + 1]
    thresholds: Any  # [pool]: a token is accepted if its odds are above this
    rank: Any  # [pool]: if it is rejected
    confidence: Any  # [rejected or accepted, α in hundredths, some draws]
    log_confidence: Any
    entropy_slope: float
    passes: Any  # [some draws, 3]: lookahead's
    window: Columns
    scratch: Scratch
    recorded: Any  # [3, positions]: rank, confidence and entropy, of traces end to end; empty without any
    is_regular: bool  # every round has the same plan, as with no draft or with a fixed draft length
    plan: RoundPlan  # of those rounds


def replayed(settings: Settings, traces: Sequence[Trace], traffic: Traffic, seed: int) -> Draws:
    """The requests take the traces in turn. One that outlasts its trace goes on into the next."""
    draws = draws_for(settings, PositionAcceptance(alphas=(0.0,)), traffic, seed)
    # Position 0 comes from the prefill, and says nothing of the draft.
    columns = [(one.rank[1:], one.confidence[1:], one.entropy[1:]) for one in traces]
    recorded = np.hstack([np.array(one, np.float64) for one in columns])
    if not recorded.size:
        raise InputError("Every request ended at its first token. Use prompts that get longer answers.")
    starts = np.cumsum([-1, *(len(one) - 1 for one in traces[:-1])])
    strays = np.random.default_rng([seed, 3]).choice(recorded[1], (1, STRAYS))
    return draws._replace(
        first_draw=np.resize(starts, len(traffic)),
        window=draws.window._replace(odds=np.array(rank_odds(traces)), strays=strays),
        recorded=recorded,
        is_regular=False,
    )


def draws_for(settings: Settings, acceptance: PositionAcceptance, traffic: Traffic, seed: int) -> Draws:
    """The same seed gives every method and deployment the same draws."""
    rng, reach = np.random.default_rng([seed, 1]), (settings.gamma or 0) + 1
    model = AlphaModel()
    if settings.schedule.grows_tree:  # α is rounded, so that few ranks are drawn
        model = AlphaModel(
            alpha=round(acceptance.alphas[0], 2), tree_runner_up=acceptance.tree_runner_up
        ).for_trees()
    lengths = np.asarray(traffic.output_tokens, np.int64)
    first_draw = lengths.cumsum() - lengths + rng.integers(_POOL)
    request_odds = np.exp(acceptance.spread * shuffled_normal(len(traffic), rng))
    shape = settings.lookahead_shape_or(LookaheadShape(1, 2, 1))
    whole, real = (np.zeros((2, reach + 1), kind) for kind in (np.int64, np.float64))
    window = Columns(
        starts=np.zeros(2, np.int64),
        prompt_tokens=np.zeros(1, np.int64),
        room=np.full(1, UNLIMITED),
        rank=whole[0],
        confidence=real[0] + 1,
        entropy=real[1],
        signal=whole[1],
        stand_in=np.arange(reach + 1),
        passes=np.zeros((2, 3), np.int64),
        odds=np.array(rank_odds(model)),
        strays=_strays() if settings.schedule.grows_tree else np.zeros((0, 1)),
        stray_row=np.zeros(reach + 1, np.int64),
    )
    thresholds, rank, confidence = _pool()
    scratch, is_regular = scratch_for(settings.schedule), _is_regular(settings.schedule)
    return Draws(
        first_draw,
        request_odds,
        np.exp(acceptance.log_odds(reach)),
        thresholds,
        _ranks(model.runner_up) if settings.schedule.grows_tree else rank,
        confidence,
        _log_confidence(),
        model.entropy_slope,
        model.draw_passes(_POOL if settings.schedule.replays_passes else 1, shape, rng),
        window,
        scratch,
        np.zeros((3, 0)),
        is_regular,
        _first_plan(settings.schedule, window, scratch) if is_regular else _NO_PLAN,
    )


def _is_regular(schedule: Method) -> bool:
    reads = schedule.reads_confidence or schedule.reads_entropy or schedule.replays_passes
    return schedule.name in BUILT_IN and not (reads or schedule.has_lanes or schedule.grows_tree)


def _first_plan(schedule: Method, window: Columns, scratch: Scratch) -> RoundPlan:
    window.starts[1] = len(window.rank)
    return RoundPlan._make(map(int, next_round(schedule, window, 0, 1, 0, scratch)[0]))


@lru_cache(maxsize=1)
def _pool() -> tuple[np.ndarray, np.ndarray, np.ndarray]:
    rng, model = np.random.default_rng(0), AlphaModel()
    thresholds = rng.permutation(np.arange(_POOL) + 0.5) / _POOL
    # As in `AlphaModel`, confidence is a Beta draw. Given the verdict, it is a Beta with one more count.
    accepts = model.concentration * (np.arange(_LEVELS)[:, None] + 0.5) / _LEVELS
    rejections, size = model.concentration - accepts, (_LEVELS, _CONFIDENCES)
    confidence = np.stack([rng.beta(accepts + hit, rejections + 1 - hit, size) for hit in (0, 1)])
    rank = np.minimum(rng.geometric(model.runner_up, _POOL), MAX_LANES)
    return thresholds / (1 - thresholds), rank, np.maximum(confidence, MIN_CONFIDENCE)


@lru_cache(maxsize=1)
def _log_confidence() -> np.ndarray:
    return np.vectorize(math.log)(_pool()[2])  # numpy's own differs in the last bit between processors


@lru_cache(maxsize=32)
def _ranks(runner_up: float) -> np.ndarray:
    return np.minimum(np.random.default_rng(2).geometric(runner_up, _POOL), MAX_LANES)


@lru_cache(maxsize=1)
def _strays() -> np.ndarray:
    """[α in hundredths, some draws]: confidences, whatever the verdict."""
    accepts = (np.arange(_LEVELS)[:, None] + 0.5) / _LEVELS
    rng, (if_rejected, if_accepted) = np.random.default_rng(1), _pool()[2]
    some = rng.integers(_CONFIDENCES, size=STRAYS)
    return np.ascontiguousarray(
        np.where(rng.random(STRAYS) < accepts, if_accepted[:, some], if_rejected[:, some])
    )


def draw_round(
    schedule: Method, draws: Draws, request: int, position: int, length: int, carried: int
) -> tuple[RoundPlan, Outcome]:
    window, first = draws.window, draws.first_draw[request] + position
    window.starts[0], window.starts[1] = 1 - position, 1 - position + length
    window.signal[0] = batch_signal(carried)
    if schedule.replays_passes:
        for field in range(3):
            window.passes[1, field] = draws.passes[first % _POOL, field]
    elif draws.recorded.shape[1]:
        for offset in range(schedule.gamma + 1):
            at = (first + offset) % draws.recorded.shape[1]
            window.rank[1 + offset] = draws.recorded[0, at]
            window.confidence[1 + offset], window.entropy[1 + offset] = (
                draws.recorded[1, at],
                draws.recorded[2, at],
            )
    elif schedule.uses_draft:
        _fill_window(schedule, draws, request, first)
    return next_round(schedule, window, 0, position, carried, draws.scratch)


def draw_regular_round(draws: Draws, plan: RoundPlan, request: int, position: int, length: int) -> Outcome:
    """As `draw_round`, without asking the method again for its `plan`."""
    first, agreed = draws.first_draw[request] + position, 0
    # To stop at the first rejection would be slower, since the processor cannot predict where that is.
    for offset in range(plan.trunk):
        agreed += (agreed == offset) & _is_accepted(draws, first + offset, _odds(draws, request, offset))
    return settle(plan, agreed, False, False, length - position)


def _odds(draws: Draws, request: int, offset: int) -> float:
    return draws.position_odds[offset] * draws.request_odds[request]


def _is_accepted(draws: Draws, draw: int, odds: float) -> bool:
    return draws.thresholds[np.uint64(draw & (_POOL - 1))] < odds


def shortened_plan(plan: RoundPlan, gamma: int, at_once: bool) -> RoundPlan:
    """A serial round, had it stopped at γ tokens. A block drafted `at_once` is still drafted whole."""
    steps = plan.alone_steps if at_once and gamma else min(plan.alone_steps, gamma)
    return RoundPlan(plan.position, plan.signal, min(plan.trunk, gamma), steps, 0, 0, 0, 0, 0)


def shortened(outcome: Outcome, gamma: int) -> Outcome:
    rejected = outcome.rejected and outcome.accepted < gamma
    return Outcome(min(outcome.accepted, gamma), min(outcome.committed, gamma + 1), rejected, False, 0)


def _fill_window(schedule: Method, draws: Draws, request: int, first: int) -> None:
    window = draws.window
    for offset in range(schedule.gamma + 1):
        at, odds = (first + offset) % _POOL, _odds(draws, request, offset)
        accepted = _is_accepted(draws, at, odds)
        window.rank[1 + offset] = 0 if accepted else draws.rank[at]
        if schedule.reads_confidence or schedule.grows_tree:
            level = window.stray_row[1 + offset] = min(int(_LEVELS * odds / (1 + odds)), _LEVELS - 1)
            window.confidence[1 + offset] = draws.confidence[int(accepted), level, at % _CONFIDENCES]
            if schedule.reads_entropy:
                logarithm = draws.log_confidence[int(accepted), level, at % _CONFIDENCES]
                window.entropy[1 + offset] = -draws.entropy_slope * logarithm
        elif not accepted:
            break
