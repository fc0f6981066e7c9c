"""What a step of a batching server costs, in seconds. A roofline, a profile or a calibration fills it in."""

import math
from typing import NamedTuple

from ..support.errors import InputError
from .padding import WIDEST, padded_width

_EAGER_KNEE = 4.0


class PassCost(NamedTuple):
    """One model's pass. It waits for its weights or for arithmetic, whichever is slower, and then attends."""

    weights: float  # reading those that every token needs
    per_token: float = 0.0  # arithmetic
    knee: float = 2.0  # how sharply the one bound gives way to the other; infinity would be their maximum
    fixed: float = 0.0  # launches and synchronization
    per_cached: float = 0.0  # reading one token's keys and values
    per_pair: float = 0.0  # a token attending to one other, where a request has several in the pass
    experts: float = 0.0  # reading all of a mixture's experts
    expert_share: float = 0.0  # of them, that one token uses
    # The kernels for a few tokens are quicker than those for many. A pass loses this much as
    # it grows past about `ramp_tokens`.
    ramp: float = 0.0
    ramp_tokens: float = 1.0
    per_moved: float = 0.0  # moving a token's activations, within a GPU and between GPUs
    per_state: float = 0.0  # reading and writing a request's recurrent state
    per_request: float = 0.0  # other work for each
    # As `per_cached` and `per_pair`, in layers that see only `window` tokens.
    window: float = 0.0
    per_windowed: float = 0.0
    per_window_pair: float = 0.0
    expert_skew: float = 0.0  # the variance of the experts' popularity ÷ its squared mean
    # Neighbouring tokens choose similar experts, so n of one request wake as many as n to this power would.
    expert_spread: float = 1.0
    eager: float = 0.0  # for the host to launch a pass that is too wide for a CUDA graph
    padded: float = 0.0  # 1 for our engine's CUDA graphs, whose rows of padding cost arithmetic too
    graph_tokens: float = 512.0  # the widest that has one
    graphs_decoding: float = 1.0  # 1 if only prompts' tokens count for that, and 0 if all do
    per_prefilled: float = 0.0  # more for a prompt's token
    # The experts' kernel has its own bounds: `experts` for reading, and this for a token's arithmetic.
    per_routed: float = 0.0
    expert_knee: float = 2.0
    # With expert parallelism, all wait for the GPU that wakes the most. This is its surplus, as a share of
    # its experts, ÷ the deviation of one expert's waking.
    imbalance: float = 0.0
    # As `ramp`, for all-reduces. A pass of `link_ramp_tokens` has lost half of it.
    link_ramp: float = 0.0
    link_ramp_tokens: float = 1.0
    # With data-parallel attention a pass is that of one rank, whose experts get the tokens of all.
    ranks: float = 1.0


class StepCosts(NamedTuple):
    target: PassCost
    draft: PassCost = PassCost(0.0)
    per_output: float = 0.0  # logits and sampling, for each position that a step decides or tests
    per_round: float = 0.0  # for each step that uses the draft
    front_end: float = 0.0  # from the client to the scheduler: HTTP, the chat template and the tokenizer
    # Where both models work at once, the share of the shorter job that the step grows by.
    # It is 0 on separate devices, and 1 if they take turns.
    contention: float = 1.0
    # In vLLM a round's first draft step reads every token that the target has just verified.
    draft_rereads: bool = True
    drafts_at_once: bool = False  # one pass drafts the whole trunk
    # The tokens verified for each one of the trunk: fewer where look-up often has no match, more in a tree.
    verified_share: float = 1.0
    draft_width: float = 1.0  # a tree's tokens in each draft step
    # Our engine's draft reads a prompt while the target does, whatever the method, and drafts a step later.
    prefills_beside: bool = False
    # Prefills wait for arithmetic, and not for the memory that both share. This much of `contention` is left.
    prefill_contention: float = 1.0
    verified_pairs: float = 1.0  # what attending costs a verified token, ÷ what it costs a prompt's


def in_floats(costs: StepCosts) -> StepCosts:
    """Checked, for compiled code. A whole number among them would make numba compile it again."""
    target, draft = (PassCost._make(map(float, one)) for one in costs[:2])
    others = {
        name: type(usual)(getattr(costs, name))
        for name, usual in costs._field_defaults.items()
        if name != "draft"
    }
    are_in_range = all(0 <= value < math.inf for value in (*target, *draft, *others.values()))
    if not are_in_range or min(target.weights, target.knee, draft.knee, target.expert_knee) <= 0:
        raise InputError("Costs should be finite and not negative, and a target's pass should take time.")
    return StepCosts(target, draft, **others)


def pass_time(
    cost: PassCost,
    tokens: float,
    cached: float,
    pairs: float,
    requests: float = 1.0,
    prefilled: float = 0.0,
    evenness: float = 1.0,
) -> float:
    """`tokens` are those of `requests`, after `cached` others in all. `prefilled` of them are prompts'.

    They are those of the busiest rank, and the mean rank has `evenness` times as many.
    """
    if tokens == 0:
        return 0.0
    seconds = width_time(cost, tokens, requests, prefilled, evenness)
    return with_attention(cost, seconds, tokens, cached, pairs, requests, prefilled)


def width_time(cost: PassCost, tokens: float, requests: float, prefilled: float, evenness: float) -> float:
    """The part of a pass that does not depend on the contexts."""
    weights, rows = cost.weights, tokens
    if cost.padded:
        weights, rows = weights * math.ceil(tokens / WIDEST), padded_width(tokens)
    seconds = _slower(weights, rows * cost.per_token, cost.knee)
    if cost.experts:
        reading = experts_time(cost, tokens, requests, prefilled, evenness)
        seconds += _slower(reading, tokens * cost.ranks * evenness * cost.per_routed, cost.expert_knee)
    if cost.ramp:
        seconds += cost.ramp * (1 - math.exp((1 - tokens) / cost.ramp_tokens))
    if cost.link_ramp:
        seconds += cost.link_ramp * tokens / (tokens + cost.link_ramp_tokens)
    return seconds + (
        cost.fixed + tokens * cost.per_moved + prefilled * cost.per_prefilled + requests * cost.per_request
    )


def with_attention(
    cost: PassCost,
    seconds: float,
    tokens: float,
    cached: float,
    pairs: float,
    requests: float,
    prefilled: float,
) -> float:
    """The whole pass, from the `seconds` of its width."""
    seconds += cache_time(cost, cached, requests)
    seconds += max(0.0, tokens - prefilled - requests) * cost.per_state / 2  # kept, to roll back to
    seconds += pairs * cost.per_pair + min(pairs, tokens * cost.window) * cost.per_window_pair
    is_eager = (prefilled if cost.graphs_decoding else tokens) > cost.graph_tokens
    return _slower(seconds, cost.eager, _EAGER_KNEE) if is_eager else seconds


def experts_time(
    cost: PassCost, tokens: float, requests: float, prefilled: float, evenness: float = 1.0
) -> float:
    """Reading those that the tokens wake."""
    choosers = prefilled + requests * ((tokens - prefilled) / requests) ** cost.expert_spread
    choosers *= cost.ranks * evenness
    asleep = (1 - cost.expert_share) ** choosers
    if cost.expert_skew and cost.expert_share < 1:  # popularity has a gamma distribution
        first = (1 - cost.expert_share) ** -cost.expert_skew - 1
        asleep = (1 + first * choosers) ** (-1 / cost.expert_skew)
    return cost.experts * min(1.0, 1 - asleep + cost.imbalance * math.sqrt(asleep * (1 - asleep)))


def cache_time(cost: PassCost, cached: float, requests: float) -> float:
    windowed = min(cached, requests * cost.window)
    return cached * cost.per_cached + windowed * cost.per_windowed + requests * cost.per_state


def overlapped(costs: StepCosts, target: float, draft: float, prefills: bool = False) -> float:
    contention = costs.contention * (costs.prefill_contention if prefills else 1.0)
    return max(target, draft) + contention * min(target, draft)


def _slower(one: float, other: float, knee: float) -> float:
    """A smooth maximum."""
    most, least = max(one, other), min(one, other)
    return most * (1 + (least / most) ** knee) ** (1 / knee) if least > 0 else most
