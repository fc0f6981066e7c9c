"""One option with so many replicas, and how it served the load."""

from typing import NamedTuple

from ...sim.serving import Service, ServingMetrics
from ..estimate.resolved import Resolved
from .load import Load

_RATES = ("output_throughput", "request_throughput", "goodput")
_COSTS = ("cost_per_million_tokens", "cost_per_million_all_tokens")


class Trial(NamedTuple):
    option: Resolved
    replicas: int
    service: Service  # of a cell of them
    latencies_ms: dict[str, float]  # at the objective's percentile
    carries_load: bool
    strain: float  # the largest of the latencies ÷ their limits
    prefill_replicas: int = 0

    @property
    def meets(self) -> bool:
        return self.carries_load and self.strain <= 1

    @property
    def gpus(self) -> int:
        return gpus_of(self.option, self.replicas, self.prefill_replicas)

    @property
    def price(self) -> float:
        return self.gpus * self.option.deployment.price_per_gpu_hour

    @property
    def rank(self) -> tuple[float, bool, int, float]:
        """At equal prices: what can be deployed, then the simpler layout, then what has most to spare."""
        parts = bool(self.prefill_replicas) + (self.option.deployment.ranks > 1)
        return round(self.price, 9), not self.option.deployable, parts, self.strain

    @property
    def speculates(self) -> bool:
        return self.option.settings.method != "ar"

    def metrics(self, load: Load) -> ServingMetrics:
        """Of all its replicas. Under steady arrivals they leave out the time in which the run drains."""
        metrics = self.service.metrics
        rate = metrics.request_throughput * self.replicas / self.service.deployment.simulated_replicas
        if load.is_drawn and not load.is_closed and self.carries_load:
            rate = load.level
        elif load.is_closed and self.prefill_replicas:
            rate = load.level / metrics.e2e_ms.mean * 1000
        return at_rate(metrics, rate, self.price)


def gpus_of(option: Resolved, replicas: int, prefill_replicas: int) -> int:
    each = option.prefill.deployment.gpus if option.prefill else 0
    return replicas * option.deployment.gpus + prefill_replicas * each


def at_rate(metrics: ServingMetrics, rate: float, price: float) -> ServingMetrics:
    """For a fleet that answers so many requests a second at this price an hour."""
    factor = rate / metrics.request_throughput
    dearer = (
        price / 3600 / (factor * metrics.output_throughput) * 1e6 / (metrics.cost_per_million_tokens or 1)
    )
    changed = {name: getattr(metrics, name) * factor for name in _RATES}
    return metrics.model_copy(update=changed | {name: getattr(metrics, name) * dearer for name in _COSTS})
