"""The most requests that a server runs at once. Its graphs, logits and states all grow with that limit."""

from math import ceil, inf, log2

from ...sim.costs.placement import BLOCK_HEADS, CacheShape, held_slots
from .scenario import Scenario, Workload

# Room for bursts and for growth, so that the limit does not bind at the load itself.
_HEADROOM, _LEAST_LIMIT = 4, 32
# Assumed of a slow server, to tell the requests in flight before anything is simulated.
_SECONDS_AN_OUTPUT_TOKEN, _SECONDS_AN_INPUT_TOKEN = 0.05, 2e-4
# vLLM rounds a hybrid model's block up to a multiple of at most so many tokens.
_BLOCK_ALIGNMENT = 128
# SGLang gives this share of its cache to states, and with its prefix cache a request holds up to five.
_STATE_POOL_SHARE, _STATES_A_REQUEST = 0.9 / 1.9, 5


def requests_in_flight(workload: Workload) -> float:
    """At most, by Little's law. A trace's mean rate does not bound its peaks."""
    most = workload.max_concurrency or inf
    if not workload.rate or workload.has_totals:
        return most
    seconds = (workload.output_tokens or 0) * _SECONDS_AN_OUTPUT_TOKEN
    seconds += (workload.input_tokens or 0) * _SECONDS_AN_INPUT_TOKEN
    return min(most, workload.rate * seconds / min(workload.burstiness, 1))


def with_headroom(requests: float, most: int) -> int:
    """A power of two, or else `most`."""
    wanted = min(most, max(_LEAST_LIMIT, _HEADROOM * requests))
    return min(most, 1 << ceil(log2(wanted)))


def startable_limit(scenario: Scenario, slots: int, shape: CacheShape) -> int:
    """The server's limit, or else the lower one that its engine allows with this cache and draft length."""
    server, speculation = scenario.server, scenario.speculation
    most = min(server.max_batch or inf, requests_with_states(scenario, slots, shape))
    # vLLM must fit every request's block in one step, and gives a draft model one more token for each.
    if server.runs_in == "vllm" and server.max_step_tokens:
        if speculation.drafter in BLOCK_HEADS:
            most = min(most, server.max_step_tokens / (speculation.gamma + 1))
        elif speculation.drafter == "model" and speculation.is_serial and not speculation.gamma_by_batch:
            most = min(most, server.max_step_tokens / (speculation.gamma + 2))
    return max(1, int(most))


def requests_with_states(scenario: Scenario, slots: int, shape: CacheShape) -> float:
    """For which the engine has room in a cache of these slots. Without state layers there is no limit."""
    engine, gamma, tree = scenario.server.runs_in, scenario.speculation.gamma, scenario.speculation.tree
    if not shape.state or engine not in ("vllm", "sglang"):
        return inf
    if engine == "vllm":  # it refuses more sequences than blocks, and no block is larger than this
        return slots / (shape.state + _BLOCK_ALIGNMENT) - 1
    states = _STATES_A_REQUEST + (tree.verified_tokens if tree else gamma + 1 if gamma else 0)
    text = held_slots(shape._replace(state=0.0), scenario.workload.mean_context)
    return slots * min(_STATE_POOL_SHARE / (states * shape.state), (1 - _STATE_POOL_SHARE) / max(text, 1))
