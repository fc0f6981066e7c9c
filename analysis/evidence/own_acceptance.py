"""Acceptance from a user's logs or logged answers. It takes over from the model as the rounds add up."""

from collections.abc import Sequence
from functools import lru_cache
from statistics import fmean

import numpy as np

from ...sim.costs.placement import LOOK_UPS, Drafter
from ...sim.serving import PositionAcceptance
from ...sim.serving.position_acceptance import DEFAULT_SPREAD, Rates
from ..readers.evidence import Evidence
from ..readers.names import same_model
from ..readers.observed import of_chains, of_trees
from ..readers.statistics import LOOK_UP, is_random_text
from ..scenario.simulation import match_share
from .acceptance import AcceptanceEstimate, geometric

_PLANNED_GAMMA = 8  # longer drafts would outweigh those that plans choose among
_ANSWER_TOKENS = 256  # assumed, to tell from a log's tokens how many requests it covers
_NEGLIGIBLE = 0.05  # of weight. Below it the model has none, so that a long log's figure is given as it is
_DEPTH_DOUBT = 0.3  # assumed, in log-odds, for each e-fold of depth past the longest measured draft


def of_answers(
    evidence: Evidence, target: str, draft: str | None, prior: AcceptanceEstimate
) -> AcceptanceEstimate | None:
    """On the user's own traffic, which counts for more than any benchmark's prompts."""
    tallies = [tally for one in evidence.answered_by(target, draft) for tally in one.by_gamma]
    if not tallies:
        return None
    planned = [one for one in tallies if one.gamma <= _PLANNED_GAMMA] or tallies
    proposed = sum(one.draft_tokens for one in planned) / sum(one.gamma * one.rounds for one in planned)
    measured = [Rates(tuple(one.position_rates), one.rounds) for one in tallies]
    # Each γ replays the same answers.
    tokens = _tokens(measured) / len({one.gamma for one in tallies})
    rates, deviations, source = _weighed(measured, tokens, prior, "measured, on your logged answers")
    found = _along_curve(tuple(rates))
    if draft == LOOK_UP:  # its matches end where a passage does, so none is assumed past the longest draft
        found = found.model_copy(update={"alphas": (*found.alphas, 0.0, 0.0)})
    return AcceptanceEstimate(found, source, deviations=deviations, proposed_share=proposed)


def of_logs(
    evidence: Evidence, target: str, draft: str | None, drafter: Drafter, prior: AcceptanceEstimate
) -> AcceptanceEstimate | None:
    observed, source = evidence.acceptance_of(target, draft), "measured, in the imported files"
    share, trees, observed = 1.0, of_trees(observed), of_chains(observed)
    if drafter in LOOK_UPS and any(one.counts_misses for one in observed):
        observed = [one for one in observed if one.counts_misses]
    elif drafter in LOOK_UPS and observed:
        # A server counts only the rounds in which look-up had a match, and these files lack the others.
        share = match_share(prior.acceptance)
        source = f"measured where look-up had a match, which is assumed for {share:.0%} of the rounds"
    measured = [Rates(tuple(share * rate for rate in one.rates.by_position), one.rounds) for one in observed]
    tokens = _tokens(measured) / share if all(one.is_counted for one in observed) else np.inf
    if not measured:
        runs = (
            run for run in evidence.runs if same_model(run.target, target) and same_model(run.draft, draft)
        )
        real = (run for run in runs if run.k and not is_random_text(run.dataset))
        measured, tokens = [geometric(run.alpha, run.k) for run in real if run.alpha is not None], np.inf
    if not measured:
        return None
    rates, deviations, source = _weighed(measured, tokens, prior, source)
    if share < 1:  # that share is as doubtful as the model
        deviations = prior.deviations
    return AcceptanceEstimate(PositionAcceptance.of_rates(rates), source, deviations=deviations, trees=trees)


def _tokens(measured: Sequence[Rates]) -> float:
    return sum(one.weight * (1 + sum(one.by_position)) for one in measured)


def _weighed(
    measured: Sequence[Rates], tokens: float, prior: AcceptanceEstimate, source: str
) -> tuple[list[Rates], tuple[float, ...], str]:
    """The rates, each side weighed by its precision; their deviations; and their source."""
    # Requests differ, and each token is a coin's toss.
    variance = min(1.0, _ANSWER_TOKENS / tokens) * DEFAULT_SPREAD**2 + 4 / tokens
    weight = variance / (variance + prior.deviations[0] ** 2)
    longest, depths = max(len(one.by_position) for one in measured), 1 + np.arange(len(prior.deviations))
    deeper = _DEPTH_DOUBT * np.log(np.maximum(1, depths / longest))
    deviations = np.minimum(np.hypot((weight * prior.deviations[0] ** 2) ** 0.5, deeper), prior.deviations)
    if (weight := (weight - _NEGLIGIBLE) / (1 - _NEGLIGIBLE)) <= 0:
        return list(measured), tuple(deviations.tolist()), source
    rates = [
        Rates(tuple((1 - weight) * np.array(own) + weight * prior.acceptance.rates(len(own))), rounds)
        for own, rounds in measured
    ]
    source += f". They have only {tokens:,.0f} tokens, so published figures keep {weight:.0%} of the weight"
    return rates, tuple(deviations.tolist()), source


@lru_cache(maxsize=16)
def _along_curve(measured: tuple[Rates, ...]) -> PositionAcceptance:
    """It has each γ's tokens a round, and past the last γ it goes on as it did before it.

    The rates of short drafts would promise too much of long ones: a long match is one round at a high γ, and
    many successful ones at a low γ.
    """
    from scipy.optimize import brentq, isotonic_regression  # slow to import

    gammas = sorted({len(one.by_position) for one in measured})
    groups = [[one for one in measured if len(one.by_position) == gamma] for gamma in gammas]
    accepted = [
        fmean([sum(one.by_position) for one in some], [one.weight for one in some]) for some in groups
    ]
    # No position is reached more often than the one before. Where noise says so, the two are averaged.
    steps = np.diff([0, *gammas])
    gains = isotonic_regression(np.diff([0, *accepted]) / steps, weights=steps, increasing=False).x
    alphas: tuple[float, ...] = ()

    def excess(alpha: float, gamma: int, wanted: float) -> float:
        tried = alphas + (alpha,) * (gamma - len(alphas))
        return PositionAcceptance(alphas=tried, spread=DEFAULT_SPREAD).tokens_per_round(gamma) - wanted

    for gamma, wanted in zip(gammas, 1 + np.cumsum(gains * steps), strict=True):
        if excess(0, gamma, wanted) >= 0:
            alpha = 0.0
        elif excess(1, gamma, wanted) <= 0:
            alpha = 1.0
        else:
            alpha = brentq(excess, 0, 1, (gamma, wanted))
        alphas += (alpha,) * (gamma - len(alphas))
    return PositionAcceptance(alphas=alphas, spread=DEFAULT_SPREAD)
