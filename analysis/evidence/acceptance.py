"""Acceptance from each kind of evidence: given, measured, published, or typical of the drafter."""

import re
from collections import defaultdict
from collections.abc import Sequence
from functools import cache, lru_cache
from statistics import fmean
from typing import Literal, NamedTuple

import numpy as np

from ...data import SHIPPED
from ...sim.acceptance.logged import Tally
from ...sim.costs.model_catalog import short_name
from ...sim.costs.placement import Drafter
from ...sim.serving import PositionAcceptance
from ...sim.serving.position_acceptance import DEFAULT_SPREAD, Rates
from ...sim.support.errors import InputError
from ...sim.support.notes import Note, remark, warning
from ...sim.support.validated import Record
from ..readers.evidence import Evidence
from ..readers.names import model_key, same_model
from ..readers.statistics import LOOK_UP, is_random_text
from ..scenario.drafters import DRAFTER_NAMES
from ..scenario.simulation import match_share

ASSUMED_ALPHA = 0.7
_ASSUMED_RANGE = (0.5, 0.85)
DEPTH = 16  # to which each entry has rates
_QUOTED_GAMMA = 3
_PLANNED_GAMMA = 8  # longer drafts would outweigh those that plans choose among
_QUANTILES = (0.1, 0.5, 0.9)
_IN_FILES = "measured, in the imported files"
_PRECISION_ENDING = re.compile(r"-(fp8|nvfp4|mxfp4|fp4|int4|awq|gptq)$")


AcceptanceKind = Literal["given", "measured", "published", "typical"]


class Published(Record):
    target: str
    drafter: Drafter
    draft: str | None  # its name on the hub, where the source gives it
    task: str
    source: str
    lengths: dict[int, float]  # published: tokens a round, by γ
    position_rates: tuple[float, ...]  # unconditional, and fitted to those


class AcceptanceEstimate(NamedTuple):
    acceptance: PositionAcceptance
    source: str
    kind: AcceptanceKind = "measured"  # "typical" where nothing is known of this pair
    ends: tuple[Rates, Rates] | None = None  # of what it may be: over the tasks, or over drafters of its kind
    proposed_share: float | None = None  # of γ tokens a round, where logged answers tell it

    def range_at(self, gamma: int) -> tuple[float, float] | None:
        """In tokens a round."""
        if self.ends is None:
            return None
        low, high = (1 + sum(rates.by_position[:gamma]) for rates in self.ends)
        return low, high

    def doubt(self, gamma: int) -> tuple[float, float]:
        """The ends of that range ÷ the tokens a round that are assumed."""
        middle = self.acceptance.tokens_per_round(gamma)
        low, high = self.range_at(gamma) or (middle, middle)
        return min(1.0, low / middle), max(1.0, high / middle)

    def note(self, target: str, drafter: Drafter) -> Note:
        """For one that is published or typical."""
        pair = f"{short_name(target)} with {DRAFTER_NAMES[drafter]}"
        if not (self.kind == "typical" and (ends := self.range_at(_QUOTED_GAMMA))):
            text = f"The acceptance of {pair} is {self.source}. Yours may differ: see your server's log."
            return remark("published_acceptance", text, "imports", "alpha")
        usual = self.acceptance.tokens_per_round(_QUOTED_GAMMA)
        text = (
            f"No acceptance is published for {pair}. At γ = {_QUOTED_GAMMA}, {usual:.1f} tokens a round are "
            f"assumed, from a typical range of {ends[0]:.1f} to {ends[1]:.1f}. "
            "Your server's log has the real figure."
        )
        return warning("typical_acceptance", text, "imports", "alpha")


class _Catalog(Record):
    sources: dict[str, str]
    entries: list[Published]


def published_for(target: str, drafter: Drafter | None = None) -> list[Published]:
    """A quantized model takes its original's entries."""
    return [one for one in _by_target().get(_original(target), []) if drafter in (None, one.drafter)]


def best_draft(target: str, drafter: Drafter) -> str | None:
    """The published one that accepts most, among those with a name."""
    entries = [one for one in published_for(target, drafter) if one.draft]
    lengths = {
        one.draft: sum(_quantiles([e for e in entries if e.draft == one.draft])[1].by_position)
        for one in entries
    }
    return max(lengths, key=lengths.__getitem__, default=None)


def most_accepted(target: str, drafter: Drafter, drafts: Sequence[str]) -> str:
    """Of these drafts of one kind, the one that should accept most. The first wins a tie."""
    return max(drafts, key=lambda one: known_acceptance(target, drafter, one).acceptance.tokens_per_round(3))


def known_acceptance(
    target: str, drafter: Drafter, draft: str | None, task: str | None = None
) -> AcceptanceEstimate:
    """As published for this pair, or else typical of the drafter. Without a task, the median of the tasks."""
    entries = published_for(target, drafter)
    if draft and draft not in DRAFTER_NAMES:
        entries = [one for one in entries if one.draft and same_model(one.draft, draft)]
    elif named := best_draft(target, drafter):
        entries = [one for one in entries if one.draft == named]
    if not entries:
        return _typical(drafter, task)
    entries = [one for one in entries if _is_for(one, task)] or entries
    tasks = list(dict.fromkeys(one.task for one in entries))
    on = f"for {tasks[0]}" if len(tasks) == 1 else f"as the median of {len(tasks)} tasks"
    low, middle, high = _quantiles(entries)
    return AcceptanceEstimate(_of_rates(middle.by_position), f"published, {on}", "published", (low, high))


def published_tasks() -> list[str]:
    return sorted({one.task for one in _catalog().entries})


def require_task(task: str | None) -> None:
    if task and not any(_is_for(one, task) for one in _catalog().entries):
        tasks = "; ".join(published_tasks())
        raise InputError(f"No acceptance is published for the task {task!r}. Choose from {tasks}.")


def geometric(alpha: float, gamma: int) -> Rates:
    return Rates(tuple(alpha ** np.arange(1, gamma + 1)))


@lru_cache(maxsize=1024)
def of_alpha(alpha: float, serial_gamma: int | None) -> AcceptanceEstimate:
    """For a serial method α stands for its tokens a round, which a spread of α must then keep."""
    if serial_gamma:
        found = PositionAcceptance.of_rates([geometric(alpha, serial_gamma)])
    else:
        found = PositionAcceptance.of_alpha(alpha)
    return AcceptanceEstimate(found, f"α = {alpha:g}, as given", "given")


def of_answers(evidence: Evidence, target: str, draft: str | None) -> AcceptanceEstimate | None:
    """On the user's own traffic, which counts for more than any benchmark's prompts."""
    tallies = [tally for one in evidence.answered_by(target, draft) for tally in one.by_gamma]
    if not tallies:
        return None
    planned = [one for one in tallies if one.gamma <= _PLANNED_GAMMA] or tallies
    proposed = sum(one.draft_tokens for one in planned) / sum(one.gamma * one.rounds for one in planned)
    found = _along_curve(tuple(tallies))
    if draft == LOOK_UP:  # its matches end where a passage does, so none is assumed past the longest draft
        found = found.model_copy(update={"alphas": (*found.alphas, 0.0, 0.0)})
    return AcceptanceEstimate(found, "measured, on your logged answers", proposed_share=proposed)


@lru_cache(maxsize=16)
def _along_curve(tallies: tuple[Tally, ...]) -> PositionAcceptance:
    """It has each γ's tokens a round, and past the last γ it goes on as it did before it.

    The rates of short drafts would promise too much of long ones: a long match is one round at a high γ, and
    many successful ones at a low γ.
    """
    from scipy.optimize import brentq, isotonic_regression  # slow to import

    gammas = sorted({one.gamma for one in tallies})
    groups = [[one for one in tallies if one.gamma == gamma] for gamma in gammas]
    accepted = [
        fmean([sum(one.position_rates) for one in some], [one.rounds for one in some]) for some in groups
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


def of_logs(
    evidence: Evidence, target: str, draft: str | None, drafter: Drafter
) -> AcceptanceEstimate | None:
    observed = evidence.acceptance_of(target, draft)
    if observed and drafter == LOOK_UP:
        if not any(one.counts_misses for one in observed):
            return _of_matched_rounds([one.rates for one in observed])
        observed = [one for one in observed if one.counts_misses]
    runs = [run for run in evidence.runs if same_model(run.target, target) and same_model(run.draft, draft)]
    rates = [one.rates for one in observed] or [
        geometric(run.alpha, run.k)
        for run in runs
        if run.k and run.alpha is not None and not is_random_text(run.dataset)
    ]
    return AcceptanceEstimate(PositionAcceptance.of_rates(rates), _IN_FILES) if rates else None


def _of_matched_rounds(observed: Sequence[Rates]) -> AcceptanceEstimate:
    """A server counts only the rounds in which look-up had a match, and these files lack the others."""
    share = match_share(_typical("ngram", None).acceptance)
    rates = [one._replace(by_position=tuple(share * rate for rate in one.by_position)) for one in observed]
    source = f"measured where look-up had a match, which is assumed for {share:.0%} of the rounds"
    return AcceptanceEstimate(PositionAcceptance.of_rates(rates), source)


@cache
def _typical(drafter: Drafter, task: str | None) -> AcceptanceEstimate:
    if drafter == "model":
        low, high = (geometric(alpha, DEPTH) for alpha in _ASSUMED_RANGE)
        usual = PositionAcceptance.of_alpha(ASSUMED_ALPHA)
        return AcceptanceEstimate(usual, f"α = {ASSUMED_ALPHA}, assumed", "typical", (low, high))
    kind = {"eagle": "eagle3", "dspark": "dflash", "suffix": "ngram"}.get(drafter, drafter)
    entries = [one for one in _catalog().entries if one.drafter == kind]
    entries = [one for one in entries if _is_for(one, task)] or entries
    low, middle, high = _quantiles(entries)
    # MTP and DFlash are published only for code and mathematics, where all heads do best.
    if kind in ("mtp", "dflash") and (others := _typical("eagle3", None).ends):
        low = others[0]
    source = f"assumed: typical of {DRAFTER_NAMES[drafter]}"
    return AcceptanceEstimate(_of_rates(middle.by_position), source, "typical", (low, high))


def _quantiles(entries: Sequence[Published]) -> list[Rates]:
    found = np.quantile([one.position_rates for one in entries], _QUANTILES, axis=0)
    return [Rates(tuple(rates)) for rates in found.tolist()]


@cache
def _of_rates(rates: tuple[float, ...]) -> PositionAcceptance:
    """Each γ has its own mix of requests in a round, so a few of them are matched together."""
    return PositionAcceptance.of_rates([Rates(rates[:gamma]) for gamma in (3, 5, 8, DEPTH)])


def _is_for(entry: Published, task: str | None) -> bool:
    return bool(task) and _letters(entry.task).startswith(_letters(task or ""))


def _letters(name: str) -> str:
    return "".join(filter(str.isalnum, name.lower()))


def _original(target: str) -> str:
    return model_key(_PRECISION_ENDING.sub("", short_name(target).lower()))


@cache
def _by_target() -> dict[str, list[Published]]:
    found = defaultdict(list)
    for entry in _catalog().entries:
        found[_original(entry.target)].append(entry)
    return found


@cache
def _catalog() -> _Catalog:
    return _Catalog.model_validate_json((SHIPPED / "published" / "acceptance.json").read_bytes())
