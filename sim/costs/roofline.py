"""A step's costs: the kernels' times, with an engine's constants.

This is plain arithmetic, so that the fit can run it on arrays of all the public runs at once.
"""

from .constants import Constants, Platform
from .demand import Demand, demand_of
from .layouts import in_layout
from .placement import BLOCK_HEADS, LOOK_UPS, Placement
from .steps import PassCost, StepCosts

_RAMP_TOKENS = 16.0


def layers_cost(demand: Demand, constants: Constants) -> PassCost:
    """All of a pass but the head's arithmetic, and the engine's own work for a step."""
    c, d = constants, demand
    cache_reading = c.cache_reading * c.latent_reading**d.has_latents
    return PassCost(
        weights=d.read * c.reading,
        per_token=d.computed * c.computing,
        knee=d.knee * c.knee,
        experts=d.experts_read * c.expert_reading,
        per_routed=d.experts_computed * c.expert_computing,
        expert_knee=d.expert_knee * c.knee,
        expert_share=d.expert_share,
        expert_skew=c.expert_skew,
        expert_spread=c.expert_spread,
        imbalance=d.imbalance * c.imbalance,
        fixed=d.floors * c.floors
        + d.quantized_floors * c.quantized_floors
        + d.expert_floors * c.expert_floors
        + d.link_floors * c.link_floors
        + d.blocks * c.block_seconds
        + d.expert_layers * c.expert_layer_seconds
        + d.latent_layers * c.latent_layer_seconds
        + d.sparse_layers * c.sparse_layer_seconds,
        ramp=d.blocks * c.ramp_seconds,
        ramp_tokens=_RAMP_TOKENS,
        link_ramp=d.link_ramp * c.sending,
        link_ramp_tokens=d.link_ramp_tokens,
        per_moved=d.activations * c.activation_trips + d.routed * c.expert_computing + d.sent * c.sending,
        per_prefilled=d.activations * c.prompt_trips + d.prefilled * c.computing,
        per_cached=d.cached * cache_reading,
        per_pair=d.pair * c.computing,
        per_state=d.state * c.cache_reading,
        window=d.window,
        per_windowed=d.windowed * cache_reading,
        per_window_pair=d.window_pair * c.computing,
        graph_tokens=d.graph_tokens,
        graphs_decoding=d.graphs_decoding,
        eager=d.blocks * c.eager_block_seconds
        + (d.expert_layers + d.latent_layers + d.sparse_layers + d.state_layers) * c.eager_layer_seconds,
        ranks=d.ranks,
    )


def plain_costs(target: Demand, constants: Constants, is_async: float) -> StepCosts:
    cost, waits = layers_cost(target, constants), 1 - is_async
    return StepCosts(
        target=cost._replace(
            fixed=cost.fixed + constants.step_seconds + waits * constants.waiting_step_seconds,
            per_request=waits * constants.waiting_output_seconds,
        ),
        per_output=constants.output_seconds + target.head_computed * constants.computing,
        front_end=constants.front_end_seconds,
        verified_pairs=target.verified_pairs,
    )


def with_draft(costs: StepCosts, draft: Demand | None, constants: Constants) -> StepCosts:
    """A draft without a `Demand` is look-up."""
    cost = PassCost(0.0, per_request=constants.look_up_seconds)
    if draft:
        cost = layers_cost(draft, constants)
        # Its head and its sampling run once for each request or lane, and not for each token of a prompt.
        cost = cost._replace(
            fixed=cost.fixed + constants.draft_step_seconds,
            per_request=draft.head_computed * constants.computing
            + draft.vocabulary * constants.output_seconds,
        )
    return costs._replace(
        draft=cost,
        per_output=costs.per_output + constants.verified_seconds,
        per_round=constants.round_seconds,
    )


def demands(placement: Placement, platform: Platform) -> tuple[Demand, Demand | None]:
    """The target's and the draft's."""
    target, tp, draft, draft_gpus, _, ep, ranks = placement
    return (
        demand_of(target, platform, tp, ep if target.experts else 1, ranks),
        demand_of(draft, platform, draft_gpus or tp, ep if draft.experts and not draft_gpus else 1, ranks)
        if draft
        else None,
    )


def step_costs(
    placement: Placement, platform: Platform, is_async: bool = True, role: str = "both"
) -> StepCosts:
    target, draft = demands(placement, platform)
    if placement.ranks > 1 or role != "both":
        layout = platform.layout, role == "prefill", role == "decode"
        target, draft = in_layout(target, *layout), draft and in_layout(draft, *layout)
    costs = plain_costs(target, platform.constants, is_async)
    if draft is None and placement.drafter not in LOOK_UPS:
        return costs
    return with_draft(costs, draft, platform.constants)._replace(
        contention=0.0 if placement.draft_gpus else 1.0,
        drafts_at_once=placement.drafter in (*BLOCK_HEADS, *LOOK_UPS),
    )
