"""All that a server's command says."""

from collections.abc import Mapping
from typing import Any, NamedTuple, Self

from ...sim.costs.placement import Placement
from ..estimate.resolved import Resolved
from ..scenario.engines import was_given
from ..scenario.simulation import longest_request


class Launch(NamedTuple):
    resolved: Resolved
    longest_request: int  # of the load
    caches_prefixes: bool | None  # None leaves it to the server
    keeps_name: bool = False  # it loads the target itself, even where a checkpoint in FP8 is ready

    @classmethod
    def of(cls, resolved: Resolved, longest: int | None = None) -> Self:
        trace = resolved.trace
        caches = trace.prefix_tokens.any() if trace else resolved.scenario.workload.prefix_hit_rate
        longest = longest or longest_request(resolved.traffic, resolved.context_limit)
        return cls(resolved, longest, True if caches else None)

    def given(self, option: str) -> Any:
        """None where we only assume its value, and the engine knows better."""
        server = self.resolved.scenario.server
        return getattr(server, option) if was_given(server, option) else None

    @property
    def given_cache_tokens(self) -> int | None:
        server = self.resolved.scenario.server
        is_given = was_given(server, "kv_cache_tokens") or was_given(server, "kv_cache_gib")
        return server.kv_cache_tokens if is_given else None

    @property
    def placement(self) -> Placement | None:
        """None if it would take the network to tell."""
        scenario = self.resolved.scenario
        return scenario.placement if scenario.is_at_hand or self.resolved.costs.source == "roofline" else None


def flag_words(flags: Mapping[str, object]) -> list[str]:
    return [word for name, value in flags.items() if value is not None for word in (f"--{name}", str(value))]
