"""Choose benchmark runs by how much doubt they leave about a replica's speed, at every γ and load.

The doubt is that of the calibration's own priors, carried through the mean step to first order. So all that
is measured or predicted is one normal distribution, and a run's worth is known before it is made.
"""

from collections.abc import Sequence
from typing import NamedTuple

import numpy as np

from ...sim.serving import PositionAcceptance, StepCosts
from ...sim.serving.steady_state import Lengths
from ..capacity.by_load import answer_seconds
from ..capacity.space import Family
from ..estimate.resolved import Resolved
from ..evidence.cost_factors import DEVIATIONS, DRAFT_DEVIATIONS, scaled

NO_DRAFT, OFF = 0, -1  # in place of a γ
# All these are deviations of logarithms, and assumed.
_RUN_NOISE, _ROUND_NOISE = 0.015, 0.01
# What the simulator's form cannot follow. It is alike within a factor of e^1.5 in load, and e^1 in width.
_MISFIT, _MISFIT_REACH = 0.02, np.array([1.5, 1.0])
_KNOWN_ODDS, _UNKNOWN_ODDS, _ODDS_PER_POSITION = 0.15, 0.6, 0.1
_MOVE = 0.1  # of a deviation, over which slopes are taken
# A γ that is this much slower than the best will hardly be chosen, so its speed matters less.
_OUTCLASSED, _OUTCLASSED_WEIGHT = 1.1, 0.3
_PAST_THE_CACHE = 1.5  # more requests than so many times what it holds only wait
_DRAWS, _POSITIONS = 2000, 16


class Point(NamedTuple):
    gamma: int
    concurrency: int


class Design:
    def __init__(
        self,
        plain: Resolved,
        family: Family,
        lengths: Lengths,
        loads: Sequence[int],
        measured: Sequence[Point],
        unit_deviation: float,
    ) -> None:
        """`family` may be empty. `loads` are the concurrencies that matter, and that runs may have."""
        self.lengths, self.loads, self.measured = lengths, loads, list(measured)
        self.options = {NO_DRAFT: plain} | {one.gamma: one for one in family}
        self.gammas = [gamma for gamma in self.options if gamma]
        grid = [Point(gamma, load) for gamma in self.options for load in loads]
        self.candidates = [one for one in grid if one not in measured and self._is_held(one)]
        self.points = list(dict.fromkeys([*grid, *(Point(OFF, load) for load in loads if family), *measured]))
        # A run with a draft also shows the tokens a round, at its γ and at every shorter one.
        self.depths = sorted({1, *(one.gamma for one in self.points if one.gamma > 0)}) if family else []
        self._accepted = family[0].accepted if family else None
        deviations = {"unit": unit_deviation, **DEVIATIONS}
        if self._accepted:
            deviations |= {f"draft_{name}": one for name, one in DRAFT_DEVIATIONS.items()}
            odds = _UNKNOWN_ODDS if self._accepted.is_modelled else _KNOWN_ODDS
            deviations |= {"odds": odds, "odds_per_position": _ODDS_PER_POSITION}
        self.means = self._logarithms({})
        slopes = np.array(
            [self._logarithms({name: _MOVE * one}) - self.means for name, one in deviations.items()]
        )
        self._prior = slopes.T @ slopes / _MOVE**2 + self._misfit()
        self._weights = np.array([self._weight(one) for one in grid])

    def seconds(self, point: Point) -> float:
        """That a request takes, once it is in the batch."""
        return float(np.exp(self.means[self.points.index(point)]))

    def batch(self, point: Point) -> float:
        replica, lengths = self._option(point).deployment, self.lengths
        return max(1.0, min(point.concurrency, replica.max_batch, replica.most_requests(lengths.context)))

    def best_runs(self, count: int) -> list[Point]:
        """Each is the best beside those before it, and is then swapped for a better while there is one."""
        chosen: list[Point] = []
        for _ in range(min(count, len(self.candidates))):
            chosen.append(self._best_beside(chosen))
        while True:
            before = self.doubt(chosen)
            for at in range(len(chosen)):
                chosen[at] = self._best_beside(chosen[:at] + chosen[at + 1 :])
            if self.doubt(chosen) > 0.999 * before:
                return sorted(chosen)

    def doubt(self, runs: Sequence[Point] = ()) -> float:
        """The deviation of a time's logarithm after these runs, as a mean over the grid."""
        variances = np.diag(self._posterior(runs))[: len(self._weights)]
        return float(np.sqrt(np.average(variances, weights=self._weights)))

    def doubt_at(self, point: Point, runs: Sequence[Point] = ()) -> float:
        nearest = Point(point.gamma, min(self.loads, key=lambda load: abs(np.log(load / point.concurrency))))
        at = self.points.index(nearest)
        return float(np.sqrt(self._posterior(runs)[at, at]))

    def expected_loss(self, runs: Sequence[Point] = ()) -> float:
        """The share of throughput that the γ which looks best gives away, at the load where that is most."""
        if not self.gammas:
            return 0.0
        rng, losses = np.random.default_rng(0), []
        drawn = rng.multivariate_normal(
            self.means, self._posterior(runs), _DRAWS, method="eigh", check_valid="ignore"
        )
        for load in self.loads:
            rivals = [self.points.index(Point(gamma, load)) for gamma in (OFF, *self.gammas)]
            chosen = rivals[int(np.argmin(self.means[rivals]))]
            losses.append(1 - np.exp(drawn[:, rivals].min(axis=1) - drawn[:, chosen]).mean())
        return float(max(losses))

    def _best_beside(self, others: list[Point]) -> Point:
        return min(
            (one for one in self.candidates if one not in others), key=lambda one: self.doubt([*others, one])
        )

    def _posterior(self, runs: Sequence[Point]) -> np.ndarray:
        runs = [*self.measured, *runs]
        seen = [self.points.index(one) for one in runs]
        seen += [
            len(self.points) + self.depths.index(depth)
            for one in runs
            if one.gamma
            for depth in (1, one.gamma)
        ]
        noise = np.where(np.array(seen) < len(self.points), _RUN_NOISE, _ROUND_NOISE)
        across = self._prior[seen]
        return self._prior - across.T @ np.linalg.solve(across[:, seen] + np.diag(noise**2), across)

    def _logarithms(self, moves: dict[str, float]) -> np.ndarray:
        """Of each point's seconds, and then of the tokens a round at each depth."""
        acceptance = None
        if self._accepted:
            known = self._accepted.acceptance
            shifts = moves.get("odds", 0.0) + moves.get("odds_per_position", 0.0) * np.arange(_POSITIONS)
            alphas = 1 / (1 + np.exp(-known.log_odds(_POSITIONS) - shifts))
            acceptance = PositionAcceptance(alphas=tuple(alphas), spread=known.spread)

        def costs(option: Resolved) -> StepCosts:
            return scaled(
                option.deployment.costs,
                lambda name: float(np.exp(moves.get(name, 0.0))),
                lambda name: float(np.exp(moves.get(f"draft_{name}", 0.0))),
            )

        seconds = [
            answer_seconds(
                option, self.lengths, self.batch(point), max(0, point.gamma), costs(option), acceptance
            )
            for point, option in zip(self.points, map(self._option, self.points), strict=True)
        ]
        return np.log(
            [*seconds, *(acceptance.tokens_per_round(depth) for depth in self.depths if acceptance)]
        )

    def _misfit(self) -> np.ndarray:
        places = np.log([(self.batch(one), 1 + max(0, one.gamma)) for one in self.points]) / _MISFIT_REACH
        nearness = np.exp(-((places[:, None] - places) ** 2).sum(axis=2) / 2)
        return np.pad(_MISFIT**2 * nearness, (0, len(self.depths)))

    def _weight(self, point: Point) -> float:
        """No speculation is what every gain is measured against, so it weighs as half the γ together."""
        if not point.gamma:
            return max(1.0, len(self.gammas) / 2)
        best = min(self.seconds(Point(gamma, point.concurrency)) for gamma in self.gammas)
        return _OUTCLASSED_WEIGHT if self.seconds(point) > _OUTCLASSED * best else 1.0

    def _option(self, point: Point) -> Resolved:
        return self.options.get(point.gamma) or self.options[self.gammas[0]]

    def _is_held(self, point: Point) -> bool:
        return point.concurrency <= _PAST_THE_CACHE * self.batch(point)
