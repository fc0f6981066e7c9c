"""Fit the acceptance model to published figures. It writes data/catalog/acceptance.json.

    python -m benchmarks.acceptance.fit DATA

Each figure is turned into the log-odds that gives it, which makes the model linear near the fit so far. Each
group's spread is the one under which the figures are likeliest (empirical Bayes). The deviations are then
scaled, so that 90% intervals hold 90% of the figures of a publisher that was left out.
"""

import json
import sys
from collections import defaultdict
from pathlib import Path
from typing import NamedTuple

import numpy as np
import pandas as pd
from scipy import sparse
from scipy.linalg import cho_factor, cho_solve

from benchmarks.acceptance.rows import SOURCES, read_acceptances
from specbranch.analysis.evidence.acceptance import NINETY, modelled
from specbranch.analysis.evidence.acceptance_model import LEVEL, AcceptanceModel, Case, Effects, shapes, terms
from specbranch.analysis.evidence.tasks import MIXED
from specbranch.data import SHIPPED
from specbranch.sim.serving.position_acceptance import DEFAULT_SPREAD, expected_rates

_LINEARIZATIONS, _SPREAD_STEPS, _NEWTON_STEPS = 3, 5, 4
_STEP = 0.01
_SCORES = np.linspace(-5, 5, 41)
_FEW_FIGURES = 10  # a publisher with fewer counts for less
# Groups with too few levels to tell their own spread.
_FIXED_SPREADS = {"mean": 2.0, "temperature": 0.5, "draft size": 0.2, "context": 1.5, "by flaw": 2.0}
_FIXED_SPREADS |= {"pool": 0.3, "after the first": 1.0, "depth": 0.4}
# Any other is taken to be about this before the data, with the weight of so many levels.
_USUAL_SPREAD, _USUAL_WEIGHT = 0.2, 2.0
# What these groups' levels have in common cannot be told from the mean, and so is no doubt.
_CENTRED = ("mean", "drafter", "kind", "after the first", "depth")


def tokens_per_round(log_odds: np.ndarray, gammas: np.ndarray) -> np.ndarray:
    """`log_odds` is [figures, positions]."""
    found = np.empty(len(gammas))
    for gamma in np.unique(gammas):
        own = gammas == gamma
        found[own] = 1 + expected_rates(log_odds[own, :gamma], DEFAULT_SPREAD).sum(axis=1)
    return found


def fit_model(rows: pd.DataFrame) -> AcceptanceModel:
    looks_up = rows["drafter"] == "ngram"
    mix = _mix_of(rows)
    return AcceptanceModel(trained=_fit(rows[~looks_up], mix), look_up=_fit(rows[looks_up], mix))


class HeldOut(NamedTuple):
    whole: AcceptanceModel
    models: dict[str, AcceptanceModel]  # by the publisher that each has not seen
    scores: pd.DataFrame  # how many deviations each figure without a flaw is from that model's median

    @classmethod
    def of(cls, rows: pd.DataFrame) -> "HeldOut":
        models = {one: fit_model(rows[rows["publisher"] != one]) for one in rows["publisher"].unique()}
        plain = rows[[not case.flaw for case in rows["case"]]]
        scores = [
            np.interp(length, modelled(as_told(case), models[case.publisher]).tokens_at(k, _SCORES), _SCORES)
            for case, k, length in zip(plain["case"], plain["k"], plain["acceptance_length"], strict=True)
        ]
        return cls(fit_model(rows), models, plain[["publisher", "drafter"]].assign(score=np.abs(scores)))

    def without(self, publisher: str | None) -> AcceptanceModel:
        """Widened by the others' scores. A publisher that has only speedups was never in the fit."""
        model, parts = self.models.get(publisher or "", self.whole), {}
        rows = self.scores[self.scores["publisher"] != publisher]
        for is_look_up, own in rows.groupby(rows["drafter"] == "ngram"):
            # A user is one more publisher, so each of those counts once.
            weights = 1 / own.groupby("publisher")["score"].transform("size").clip(lower=_FEW_FIGURES)
            ninety = np.quantile(own["score"], 0.9, weights=weights, method="inverted_cdf")
            name = "look_up" if is_look_up else "trained"
            parts[name] = getattr(model, name).model_copy(update={"widening": round(ninety / NINETY, 2)})
        return AcceptanceModel(**parts)


def as_told(case: Case) -> Case:
    """By a user who knows the kind of traffic and the temperature."""
    return case._replace(publisher="", flaw="", benchmark=None, samples_drafts=False)


def _mix_of(rows: pd.DataFrame) -> dict[str, float]:
    """Each publisher counts once, however many figures it has."""
    rows = rows[rows["task_kind"] != MIXED]
    return pd.crosstab(rows["publisher"], rows["task_kind"], normalize="index").mean().round(3).to_dict()


def _linearized(sums: np.ndarray, rows: pd.DataFrame) -> tuple[np.ndarray, np.ndarray]:
    """Each figure as log-odds, and what a unit of each shape is worth in it. `sums` is [figures, shapes]."""
    gammas, wanted, sums = rows["k"].to_numpy(), rows["acceptance_length"].to_numpy(), sums.copy()
    basis = shapes(gammas.max())

    def slope(shape: int, now: np.ndarray) -> np.ndarray:
        return (tokens_per_round(sums @ basis + _STEP * basis[shape], gammas) - now) / _STEP

    for _ in range(_NEWTON_STEPS):
        now = tokens_per_round(sums @ basis, gammas)
        sums[:, LEVEL] += np.clip((wanted - now) / slope(LEVEL, now), -1, 1)
    now = tokens_per_round(sums @ basis, gammas)
    slopes = np.array([slope(shape, now) for shape in range(len(basis))]).T
    worth = slopes / slopes[:, [LEVEL]]
    return (sums * worth).sum(axis=1), worth


def _fit(rows: pd.DataFrame, mix: dict[str, float]) -> Effects:
    found = pd.DataFrame([(at, *term) for at, case in enumerate(rows["case"]) for term in terms(case)])
    found.columns = ["row", "group", "level", "value", "shape"]
    column, keys = pd.MultiIndex.from_frame(found[["group", "level"]]).factorize()
    group, names = keys.get_level_values(0).factorize()
    spreads = np.array([_FIXED_SPREADS.get(name, _USUAL_SPREAD) for name in names])
    is_free, noise = ~names.isin(list(_FIXED_SPREADS)), _USUAL_SPREAD
    sums = np.zeros((len(rows), len(shapes())))
    for _ in range(_LINEARIZATIONS):
        figures, worth = _linearized(sums, rows)
        design = sparse.csr_array(
            (found["value"] * worth[found["row"], found["shape"]], (found["row"], column))
        )
        for _ in range(_SPREAD_STEPS):
            priors = spreads[group] ** 2
            together = (design * priors @ design.T).toarray() + noise**2 * np.eye(len(rows))
            inverse = cho_solve(cho_factor(together), np.eye(len(rows)))
            means, weighed = priors * (design.T @ (inverse @ figures)), design.T @ inverse
            # The share of each effect that the figures settle.
            settled = priors * np.asarray(design.T.multiply(weighed).sum(axis=1)).ravel()
            squares = np.bincount(group, means**2) + _USUAL_WEIGHT * _USUAL_SPREAD**2
            spreads = np.where(
                is_free, np.sqrt(squares / (np.bincount(group, settled) + _USUAL_WEIGHT)), spreads
            )
            misses = ((figures - design @ means) ** 2).sum() + _USUAL_WEIGHT * _STEP**2
            noise = np.sqrt(misses / (len(rows) - settled.sum() + _USUAL_WEIGHT))
        sums[:] = 0
        np.add.at(sums, (found["row"], found["shape"]), found["value"] * means[column])

    variances = priors * (1 - settled)
    for name in names.intersection(_CENTRED):
        own = np.flatnonzero(group == names.get_loc(name))
        covariance = np.diag(priors[own]) - np.outer(priors[own], priors[own]) * (
            weighed[own] @ design[:, own]
        )
        centring = np.eye(len(own)) - 1 / len(own)
        variances[own] = np.diag(centring @ covariance @ centring).clip(0)
    levels: dict[str, dict[str, tuple[float, float]]] = defaultdict(dict)
    for (name, level), mean, variance in sorted(zip(keys, means, variances, strict=True)):
        if not name.startswith("by "):
            levels[name][level] = round(mean, 3), round(variance**0.5, 3)
    by_name = dict(zip(names, spreads.round(3).tolist(), strict=True))
    return Effects(spreads=_FIXED_SPREADS | by_name, levels=levels, noise=round(noise, 3), mix=mix)


def main(data: Path) -> None:
    rows = read_acceptances(data)
    named = rows.dropna(subset="source").groupby("publisher")["source"].first().to_dict()
    fields = HeldOut.of(rows).without(None).model_dump() | {"sources": named | SOURCES}
    text = (
        json.dumps(fields, indent=1)
        .replace("[\n     ", "[")
        .replace(",\n     ", ", ")
        .replace("\n    ]", "]")
    )
    (SHIPPED / "catalog" / "acceptance.json").write_text(text + "\n")
    print(f"Fitted to {len(rows):,} figures of {rows['publisher'].nunique()} publishers.")


if __name__ == "__main__":
    main(Path(sys.argv[1]))
