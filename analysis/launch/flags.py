"""All that a server's command says."""

from collections.abc import Mapping
from math import ceil
from typing import Any, NamedTuple, Self

from ...sim.costs.placement import Placement
from ..estimate.resolved import Resolved
from ..scenario.engines import was_given
from ..scenario.scenario import ServerConfig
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

    @property
    def server(self) -> ServerConfig:
        return self.resolved.scenario.server

    @property
    def nodes(self) -> int:
        gpu = self.resolved.gpu
        return ceil((self.server.tp or 1) / gpu.in_a_node) if gpu else 1

    @property
    def balances_prompts(self) -> bool:
        """Whether its ranks wait for each other's prompts, so that fewer steps hold up the decoding."""
        return self.server.ranks > 1 and self.server.role == "both"

    @property
    def host_cache_gib(self) -> float:
        """Of the whole replica. One that reads no prompts has no use for it."""
        is_used = self.server.role != "decode" and self.caches_prefixes is not False
        return (self.server.cpu_cache_gib or 0) if is_used else 0

    def given(self, option: str) -> Any:
        """None where we only assume its value, and the engine knows better."""
        return getattr(self.server, option) if was_given(self.server, option) else None

    @property
    def given_cache_tokens(self) -> int | None:
        server = self.server
        is_given = was_given(server, "kv_cache_tokens") or was_given(server, "kv_cache_gib")
        return server.kv_cache_tokens if is_given else None

    @property
    def placement(self) -> Placement | None:
        """None if it would take the network to tell."""
        scenario = self.resolved.scenario
        return scenario.placement if scenario.is_at_hand or self.resolved.costs.source == "roofline" else None


def flag_words(flags: Mapping[str, object]) -> list[str]:
    """A string keeps its class, which tells whether the shell is to expand it."""
    given = {name: value for name, value in flags.items() if value is not None}
    return [
        word
        for name, one in given.items()
        for word in (f"--{name}", one if isinstance(one, str) else str(one))
    ]
