"""All that a server's command says."""

from collections.abc import Mapping
from typing import NamedTuple, Self

from ...sim.acceptance.recorded import UNLIMITED
from ..estimate.resolved import Resolved


class Launch(NamedTuple):
    resolved: Resolved
    max_model_len: int | None
    caches_prefixes: bool | None  # None leaves it to the server

    @classmethod
    def of(cls, resolved: Resolved, longest_request: int | None = None) -> Self:
        """`longest_request` stands in for the model's own limit, where that is not known."""
        # A server will not start if its cache cannot hold the longest request that it is to accept.
        longest = resolved.longest_request if resolved.longest_request < resolved.context_limit else None
        if longest and resolved.context_limit == UNLIMITED:
            longest = longest_request and min(longest, longest_request)
        trace = resolved.trace
        caches = trace.prefix_tokens.any() if trace else resolved.scenario.workload.prefix_hit_rate
        return cls(resolved, longest, True if caches else None)


def flag_words(flags: Mapping[str, object]) -> list[str]:
    return [word for name, value in flags.items() if value is not None for word in (f"--{name}", str(value))]
