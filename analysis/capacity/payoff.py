"""How likely a deployment's speculation is to pay, and how many tokens a round it takes to."""

from collections.abc import Sequence
from math import ceil
from typing import NamedTuple

from ...sim.serving.mean_step import SerialReplica
from ...sim.support.validated import Record
from ..estimate.outlook import outlook
from ..estimate.resolved import Resolved
from ..scenario.scenario import settings_for
from .search import Search
from .trial import Trial

_MOST_TOKENS, _HALVINGS = 1024.0, 14  # of the range in which a break-even is sought
_ALPHA_HALVINGS = 6


class Payoff(Record):
    """All null without speculation. Tokens a round are as a server would report them for these requests."""

    chance_it_pays: float | None = None  # that it answers sooner than no speculation does on the same GPUs
    break_even_length: float | None = None  # the tokens a round above which it does
    tokens_per_round_cautious: float | None = None  # that it is sized for
    tokens_per_round_likely: float | None = None
    tokens_per_round_low: float | None = None  # a 90% interval
    tokens_per_round_high: float | None = None


def payoff(trial: Trial, plain: Resolved, search: Search, simulated: Resolved, tokens: float) -> Payoff:
    """`simulated` is the trial's option at the acceptance that gave these `tokens` a round."""
    race = _Race.of(trial, plain, search)
    option = race.option
    likely, scale = option.tokens_per_round(option.gamma), tokens / simulated.tokens_per_round(option.gamma)
    return Payoff(
        chance_it_pays=outlook(option, plain, race.batch, race.speedup(likely)).chance_it_pays,
        break_even_length=max(1.0, scale * race.break_even()),
        **tokens_per_round(trial.option, option, simulated, tokens),
    )


def tokens_per_round(
    cautious: Resolved, likely: Resolved, simulated: Resolved, tokens: float
) -> dict[str, float]:
    """Those of `Payoff`, at the likely option's γ."""
    scale, median = tokens / simulated.tokens_per_round(likely.gamma), likely.tokens_per_round(likely.gamma)
    low, high = likely.tokens_range or (median, median)
    found = {"cautious": cautious.tokens_per_round(likely.gamma), "likely": median, "low": low, "high": high}
    return {f"tokens_per_round_{name}": scale * one for name, one in found.items()}


class _Race(NamedTuple):
    """Against no speculation on the same GPUs. At equal speeds both have the same requests in flight."""

    option: Resolved  # at its likely acceptance
    replica: SerialReplica
    batch: float
    plain_seconds: float  # in which no speculation answers as many requests on as many GPUs as one replica

    @classmethod
    def of(cls, trial: Trial, plain: Resolved, search: Search) -> "_Race":
        option, load = trial.option.likely, search.load
        ours, theirs = search.steady(trial.option), search.steady(plain)
        share = option.deployment.gpus / plain.deployment.gpus
        each = load.level / (trial.replicas * share)
        their_batch = min(each, theirs.batch[-1]) if load.is_closed else theirs.batch_at(each)
        wanted = max(1.0, their_batch * share)
        batch = min(wanted, float(ours.batch[-1]))  # the draft's memory may leave room for fewer
        seconds = _replica(plain, search).answer_seconds(max(1.0, their_batch), 0, 1.0) * batch / wanted
        if option.deployment.gamma_by_batch:
            option = _at_batch(option, batch)
        replica = _replica(option, search)
        if not option.scenario.speculation.is_serial:
            seconds *= _mean_step_error(trial, replica)
        return cls(option, replica, batch, seconds)

    def speedup(self, tokens: float) -> float:
        """In throughput, of one replica over one without speculation."""
        return (
            self.plain_seconds
            / self.replica.answer_seconds(self.batch, self.option.gamma, tokens)
            * self.share
        )

    @property
    def share(self) -> float:
        return self.option.deployment.gpus / self.option.deployment.target_gpus

    def break_even(self) -> float:
        low, high = 1 / _MOST_TOKENS, _MOST_TOKENS
        for _ in range(_HALVINGS):
            middle = (low * high) ** 0.5
            low, high = (low, middle) if self.speedup(middle) > self.share else (middle, high)
        return high


def _replica(option: Resolved, search: Search) -> SerialReplica:
    replica = option.deployment
    return SerialReplica(
        replica.costs, replica.settings.schedule, replica.work_on(search.load.lengths), replica.lazy_draft
    )


def _at_batch(option: Resolved, batch: float) -> Resolved:
    """With the table's length at this batch, or with its shortest where it has the draft off."""
    lengths = [option.deployment.gamma_at(size) for size in range(ceil(batch), 0, -1)]
    gamma = next(filter(None, lengths), option.gamma)
    return option.changed(settings=settings_for(option.settings.method, gamma), gamma_by_batch=None)


def _mean_step_error(trial: Trial, replica: SerialReplica) -> float:
    """An answer's time by the mean step ÷ as simulated. The mean step knows only plain speculation."""
    metrics, gamma = trial.service.metrics, trial.option.gamma
    seconds = metrics.tpot_ms.mean / 1000 * replica.lengths.output
    batch = max(1.0, seconds * metrics.request_throughput / trial.service.deployment.simulated_replicas)
    return (
        replica.answer_seconds(batch, gamma, trial.option.tokens_per_round(gamma)) / seconds
        if seconds
        else 1.0
    )


class Saving(NamedTuple):
    gamma: int
    tokens_per_round: float


def least_to_save(options: Sequence[Resolved], replicas: int, search: Search) -> Saving | None:
    """The tokens a round with which so few replicas meet the objective, for the first option that can."""
    for option in options:
        if not (found := search.passing(option.changed(alpha=1.0), replicas)):
            continue
        low, high = 0.0, 1.0
        for _ in range(_ALPHA_HALVINGS):
            middle = (low + high) / 2
            if passed := search.passing(option.changed(alpha=middle), replicas):
                found, high = passed, middle
            else:
                low = middle
        return Saving(option.gamma, found.service.metrics.tokens_per_round)
    return None
