"""`evaluate`: what a load test would report."""

from functools import lru_cache
from statistics import fmean
from typing import Any, NamedTuple

from ...sim.costs.steps import pass_time
from ...sim.methods.lookup import method_named
from ...sim.serving import Service
from ...sim.support.notes import Note, warning
from ..scenario.engines import unvalidated_caveat
from ..scenario.scenario import Scenario
from ..scenario.simulation import Results, load_test, results_of
from .costs import batch_of
from .resolved import Resolved

_EFFORT = 1500  # requests


class Estimate(NamedTuple):
    """`resolved` has what it rests on, and its interval."""

    resolved: Resolved
    results: Results
    services: list[Service]

    def mean(self, metric: str) -> float:
        """One of `ServingMetrics`, over the repeats."""
        return fmean(getattr(one.metrics, metric) for one in self.services)

    @property
    def caveats(self) -> list[Note]:
        scenario = self.resolved.scenario
        caveats = self.resolved.caveats_at(batch_of(scenario.workload, self.results))
        if not self.resolved.holds_requests:
            text = (
                f"requests were cut to the {self.resolved.longest_request:,} tokens that the KV cache holds"
            )
            caveats.append(warning("requests_cut", text))
        if not scenario.speculation.is_serial:
            text = f"{self.resolved.settings.method} is {unvalidated_caveat()}"
            caveats.append(warning("unvalidated_method", text))
        return caveats

    @property
    def joules_per_token(self) -> float | None:
        """The mean watts ÷ the throughput that is reported, which may leave out the run's stragglers."""
        watts = fmean(one.metrics.joules_per_token * one.metrics.output_throughput for one in self.services)
        return watts / self.results.output_throughput or None


def evaluate(resolved: Resolved, effort: int = _EFFORT) -> Estimate:
    services = load_test(resolved.scenario, resolved.fleet, resolved.acceptance, resolved.traffic, effort)
    return Estimate(resolved, results_of(resolved.scenario.workload, services), services)


def without_acceptance(resolved: Resolved) -> Results:
    """What `evaluate` gives if no draft token is accepted. All the α of a sweep share one such run."""
    worst = resolved.changed(alpha=0.0)
    method: type = method_named(worst.settings.method)
    return _kept_results(method, worst.scenario, worst.fleet, worst.acceptance, worst.traffic)


@lru_cache(maxsize=2048)
def _kept_results(method: type, scenario: Scenario, *inputs: Any) -> Results:
    """The `method` is only part of the key: a user's class may be defined again under the same name."""
    return results_of(scenario.workload, load_test(scenario, *inputs, effort=_EFFORT))  # type: ignore[misc]


def latency_ratio(resolved: Resolved) -> float | None:
    """c: the target's pass ÷ the drafting of one token, for one request."""
    if not resolved.gamma:
        return None
    costs, context = resolved.costs.step, resolved.scenario.workload.mean_context
    target, draft = (pass_time(one, 1, context, 0) for one in (costs.target, costs.draft))
    return target / draft * (resolved.gamma if costs.drafts_at_once else 1)
