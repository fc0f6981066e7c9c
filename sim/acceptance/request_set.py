"""Requests as columns of numbers, drawn from α or taken from traces, ready for either executor."""

from collections.abc import Sequence
from functools import cached_property
from typing import Any, NamedTuple

import numpy as np

from ..methods.base import RankOdds
from ..methods.lookup import method_named
from ..methods.settings import Settings
from ..support.errors import InputError
from ..support.validated import require_seed, require_whole
from .alpha_model import Acceptance, AlphaModel, rank_odds
from .passes import by_position
from .recorded import UNLIMITED, Trace
from .statistics import column, recorded_passes, was_drafted

MAX_TOKENS = 5_000_000
STRAYS = 4096


class Columns(NamedTuple):
    """Requests end to end. The columns are arrays, or lists for the SimPy executor."""

    starts: Any  # [requests + 1]: where each request's position 0 is
    prompt_tokens: Any  # [requests]
    room: Any  # [requests]
    rank: Any
    confidence: Any
    entropy: Any
    signal: Any
    stand_in: Any  # the position whose confidence and entropy the draft shows here after a wrong token
    passes: Any  # [positions, 3]: lookahead's pass from here, as in `Passes`
    odds: Any
    # [rows, some draws]: the draft's confidence at a tree's nodes that are off the text's path
    strays: Any
    stray_row: Any  # by position; empty if there is only one row

    def as_lists(self) -> "Columns":
        return Columns(*(values.tolist() for values in self))


class RequestSet:
    """The requests that settings are simulated on. All settings meet the same draws.

    Traces are played once each. An AlphaModel draws `tokens` tokens: as one long request, or as requests
    with the lengths of the traces in `like`, which matters when costs grow with context. `odds` is what
    `hedged` and `tree` believe, by default the truth about these requests.
    """

    def __init__(
        self,
        acceptance: Acceptance,
        tokens: int,
        seed: int,
        like: Sequence[Trace] = (),
        odds: RankOdds | None = None,
    ) -> None:
        require_whole("tokens", tokens, 1, MAX_TOKENS)
        require_seed(seed)
        self.acceptance, self.seed = acceptance, seed
        self.traces = like if isinstance(acceptance, AlphaModel) else acceptance
        self._odds = None if odds is None else np.array(odds, np.float64)
        self._signals: tuple[int | None, np.ndarray] | None = None
        if isinstance(acceptance, AlphaModel):
            shapes = [(len(one), one.prompt_tokens) for one in like if len(one) > 1] or [(tokens + 1, 0)]
            shapes *= max(1, tokens // sum(length - 1 for length, _ in shapes))
            self._blank = _blank([(*shape, UNLIMITED) for shape in shapes])
        else:
            self._blank = _blank([(len(trace.rank), trace.prompt_tokens, trace.room) for trace in acceptance])

    def of(self, settings: Settings) -> Columns:
        method = method_named(settings.method)
        if method.replays_passes:
            return self._lookahead(settings)
        if method.grows_tree:
            return self._for_trees
        columns = self._plain
        if method.reads_odds():
            columns = columns._replace(odds=self._believed)
        if not settings.hrad:
            return columns
        gamma = settings.gamma if isinstance(self.acceptance, AlphaModel) else None
        if self._signals is None or self._signals[0] != gamma:
            self._signals = gamma, self._signals_for(gamma or 1)
        return columns._replace(signal=self._signals[1])

    @cached_property
    def _plain(self) -> Columns:
        rng, length = np.random.default_rng(self.seed), self._blank.starts[-1]
        if isinstance(self.acceptance, AlphaModel):
            rank, confidence, entropy = self.acceptance.draw_columns(length, rng)
            stand_in = np.arange(length)  # a position's draws stay fixed across rollbacks
        else:
            rank, confidence, entropy = (
                column(self.acceptance, name) for name in ("rank", "confidence", "entropy")
            )
            seen = np.flatnonzero(was_drafted(self.acceptance))
            stand_in = rng.choice(seen if len(seen) else [0], length)
        return self._blank._replace(rank=rank, confidence=confidence, entropy=entropy, stand_in=stand_in)

    @cached_property
    def _for_trees(self) -> Columns:
        columns, acceptance = self._plain, self.acceptance
        if isinstance(acceptance, AlphaModel):  # the same positions are rejected, with other ranks
            acceptance = acceptance.for_trees()
            rank = acceptance.draw_columns(len(columns.rank), np.random.default_rng(self.seed))[0]
            columns = columns._replace(rank=rank)
        odds = np.array(rank_odds(acceptance)) if self._odds is None else self._odds
        return columns._replace(strays=self._strays, odds=odds)

    @property
    def _strays(self) -> np.ndarray:
        """A tree leaves the text's path where the draft is unsure, and a real draft then stays less sure."""
        confidence, rng = self._plain.confidence, np.random.default_rng([self.seed, 3])
        if not isinstance(self.acceptance, AlphaModel):  # whose positions are independent
            drafted = was_drafted(self.acceptance)
            doubt = (1 - confidence[:-1]) * (drafted[:-1] & drafted[1:])
            if doubt.any():
                return rng.choice(confidence[1:], (1, STRAYS), p=doubt / doubt.sum())
        return rng.choice(confidence[self._plain.stand_in], (1, STRAYS))

    @cached_property
    def _believed(self) -> np.ndarray:
        return np.array(rank_odds(self.acceptance)) if self._odds is None else self._odds

    def _signals_for(self, gamma: int) -> np.ndarray:
        if isinstance(self.acceptance, AlphaModel):
            rng = np.random.default_rng([self.seed, 1])
            return self.acceptance.draw_signals(self._plain.rank, gamma, rng)
        if any(trace.signal is None for trace in self.acceptance):
            raise InputError("These traces hold no H-RAD signals. Simulate without H-RAD (--no-hrad).")
        return column(self.acceptance, "signal")

    def _lookahead(self, settings: Settings) -> Columns:
        drawn = self.acceptance if isinstance(self.acceptance, AlphaModel) else None
        recorded = recorded_passes(self.traces, settings.lookahead_shape)
        if not recorded:
            rng = np.random.default_rng([self.seed, 2])
            passes = (drawn or AlphaModel()).draw_passes(
                self._blank.starts[-1], settings.lookahead_shape, rng
            )
            return self._blank._replace(passes=passes)
        shapes = [(one.tokens, prompt_tokens, UNLIMITED) for prompt_tokens, one in recorded]
        passes = by_position([one for _, one in recorded])
        return _blank(shapes)._replace(passes=passes)


def _blank(shapes: Sequence[tuple[int, int, int]]) -> Columns:
    """Requests with these lengths, prompt tokens and room, and nothing in their columns."""
    if all(length < 2 for length, _, _ in shapes):
        raise InputError("Every request ended at its first token. Use prompts that get longer answers.")
    lengths, prompt_tokens, room = (np.array(values, np.int64) for values in zip(*shapes, strict=True))
    whole, real = np.empty(0, np.int64), np.empty(0, np.float64)
    starts = np.concatenate([[0], lengths.cumsum()])
    passes, table = whole.reshape(0, 3), real.reshape(0, 1)
    return Columns(starts, prompt_tokens, room, whole, real, real, whole, whole, passes, table, table, whole)
