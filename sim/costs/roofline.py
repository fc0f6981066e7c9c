"""Costs from a model's shape, a GPU's data sheet and the fitted constants.

`Demand` is what a pass would take at the data sheet's figures. What follows from it is plain arithmetic, so
that the fit can run it on arrays of all the public runs at once.
"""

from math import log, log2, sqrt
from typing import NamedTuple

from .constants import Constants, Platform
from .gpus import Gpu
from .models.architecture import Architecture, Precision
from .placement import BLOCK_HEADS, LOOK_UPS, TYPICAL_BLOCK_DRAFTS, Placement
from .steps import PassCost, StepCosts

_RAMP_TOKENS = 16.0
_USUAL_VOCABULARY = 150_000


class Matrices(NamedTuple):
    """Seconds to read them all, and for one token's arithmetic. Of each group, only one is above 0."""

    read: float
    widened: float
    bf16: float
    fp8: float
    fp4: float
    widening: float

    def reading(self, constants: Constants) -> float:
        return self.read + self.widened / constants.widened_bandwidth

    def computing(self, constants: Constants) -> float:
        return (
            (self.bf16 + self.widening / constants.widened_flops) / constants.bf16_flops
            + self.fp8 / constants.fp8_flops
            + self.fp4 / constants.fp4_flops
        )


class Demand(NamedTuple):
    """On one GPU. The fields are seconds, but for counts and shapes."""

    dense: Matrices
    experts: Matrices
    head: Matrices
    cached: float
    windowed: float
    state: float
    pair: float
    window_pair: float
    activations: float  # one trip of a token's hidden state in each block
    routed: float  # and for each of its experts
    sent: float
    surplus_experts: float
    blocks: float
    quantizing_blocks: float
    all_reduces: float  # times the doublings of the GPUs
    expert_layers: float
    dispatches: float
    latent_layers: float
    sparse_layers: float
    state_layers: float
    expert_share: float
    expert_width: float
    window: float
    vocabulary: float  # ÷ a usual one


def demand_of(model: Architecture, gpu: Gpu, tp: int, ep: int = 1) -> Demand:
    bandwidth, flops = gpu.bandwidth_gb_s * 1e9, tp * gpu.tflops * 1e12

    def matrices(parameters: float, size: float, precision: Precision, used: float = 1.0) -> Matrices:
        native = gpu.tflops_in(precision)
        arithmetic = 2 * parameters * used / (tp * (native or gpu.tflops) * 1e12)
        times = {"read" if native else "widened": parameters * size / tp / bandwidth}
        times[precision if native else "widening"] = arithmetic
        return Matrices(**dict.fromkeys(Matrices._fields, 0.0) | times)

    value = model.value_bytes_per_gpu(tp) / bandwidth
    # In an all-reduce a GPU sends 2(tp − 1)/tp of each token's hidden state.
    hidden_bytes = model.blocks * 2 * model.hidden_size
    each_expert = model.expert_parameters / max(1, model.expert_layers * model.experts) * ep / tp
    is_quantized = model.dense_precision != "bf16" and gpu.tflops_in(model.dense_precision)
    # Half of DSpark's bias, at two bytes, is read again for each token of its block, whole on every GPU.
    block = model.longest_draft or TYPICAL_BLOCK_DRAFTS["dspark"]
    head = matrices(model.head_parameters, 2, "bf16")
    head = head._replace(read=head.read + (block - 1) * model.markov_parameters / bandwidth)
    return Demand(
        dense=matrices(model.dense_parameters, model.dense_bytes, model.dense_precision),
        experts=matrices(
            model.expert_parameters, model.expert_bytes, model.expert_precision, model.expert_share
        ),
        head=head,
        cached=model.read_values * value,
        windowed=model.window_read_values * value,
        state=2 * model.state_bytes / tp / bandwidth,  # read and written
        pair=model.pair_flops * model.prompt_flops_share / flops,
        window_pair=model.window_pair_flops / flops,
        activations=hidden_bytes / bandwidth,
        routed=model.expert_layers
        * model.experts
        * model.expert_share
        * 2
        * model.hidden_size
        / ep
        / bandwidth,
        sent=hidden_bytes * 2 * (tp - 1) / tp / (gpu.link_gb_s * 1e9 / 2),
        surplus_experts=model.expert_layers * sqrt(log(ep)) * each_expert * model.expert_bytes / bandwidth,
        blocks=model.blocks,
        quantizing_blocks=model.blocks if is_quantized else 0,
        all_reduces=model.blocks * log2(tp),
        expert_layers=model.expert_layers,
        dispatches=model.expert_layers if ep > 1 else 0,
        latent_layers=model.latent_layers,
        sparse_layers=model.latent_layers if model.window_read_values else 0,
        state_layers=model.state_layers,
        expert_share=model.expert_share,
        expert_width=each_expert / (3 * model.hidden_size) or 1.0,
        window=model.window,
        vocabulary=model.head_parameters / model.hidden_size / _USUAL_VOCABULARY,
    )


def layers_cost(demand: Demand, constants: Constants) -> PassCost:
    """All of a pass but the head's arithmetic, and the engine's own work for a step."""
    c, d = constants, demand
    expert_bandwidth = c.expert_bandwidth * d.expert_width / (d.expert_width + c.narrow_expert)
    return PassCost(
        weights=(d.dense.reading(c) + d.head.reading(c)) / c.weight_bandwidth,
        per_token=d.dense.computing(c) + d.experts.computing(c) / c.expert_flops,
        knee=c.knee,
        fixed=d.blocks * c.block_seconds
        + d.quantizing_blocks * c.quantizing_seconds
        + d.all_reduces * c.all_reduce_seconds
        + d.expert_layers * c.expert_layer_seconds
        + d.dispatches * c.dispatch_seconds
        + d.latent_layers * c.latent_layer_seconds
        + d.sparse_layers * c.sparse_layer_seconds
        + d.state_layers * c.state_layer_seconds
        + d.surplus_experts * c.expert_imbalance / expert_bandwidth,
        per_cached=d.cached / c.cache_bandwidth,
        per_pair=d.pair / c.attention_flops,
        experts=d.experts.reading(c) / expert_bandwidth,
        expert_share=d.expert_share,
        ramp=d.blocks * c.ramp_seconds,
        ramp_tokens=_RAMP_TOKENS,
        per_moved=d.activations * c.activation_trips + d.routed * c.routing_trips + d.sent / c.link,
        per_state=d.state / c.cache_bandwidth,
        window=d.window,
        per_windowed=d.windowed / c.cache_bandwidth,
        per_window_pair=d.window_pair / c.attention_flops,
        expert_skew=c.expert_skew,
        expert_spread=c.expert_spread,
        eager=d.blocks * c.eager_block_seconds
        + (d.expert_layers + d.latent_layers + d.sparse_layers + d.state_layers) * c.eager_layer_seconds,
    )


def plain_costs(target: Demand, constants: Constants, is_async: float) -> StepCosts:
    cost, waits = layers_cost(target, constants), 1 - is_async
    return StepCosts(
        target=cost._replace(
            fixed=cost.fixed + constants.step_seconds + waits * constants.waiting_step_seconds,
            per_request=waits * constants.waiting_output_seconds,
        ),
        per_output=constants.output_seconds + target.head.computing(constants),
        front_end=constants.front_end_seconds,
    )


def with_draft(costs: StepCosts, draft: Demand | None, constants: Constants) -> StepCosts:
    """A draft without a `Demand` is look-up."""
    cost = PassCost(0.0, per_request=constants.look_up_seconds)
    if draft:
        cost = layers_cost(draft, constants)
        # Its head and its sampling run once for each request or lane, and not for each token of a prompt.
        cost = cost._replace(
            fixed=cost.fixed + constants.draft_step_seconds,
            per_request=draft.head.computing(constants) + draft.vocabulary * constants.output_seconds,
        )
    return costs._replace(
        draft=cost,
        per_output=costs.per_output + constants.verified_seconds,
        per_round=constants.round_seconds,
    )


def demands(placement: Placement, gpu: Gpu) -> tuple[Demand, Demand | None]:
    """The target's and the draft's."""
    target, tp, draft, draft_gpus, _, ep = placement
    return (
        demand_of(target, gpu, tp, ep if target.experts else 1),
        demand_of(draft, gpu, draft_gpus or tp, ep if draft.experts and not draft_gpus else 1)
        if draft
        else None,
    )


def step_costs(placement: Placement, platform: Platform, is_async: bool = True) -> StepCosts:
    target, draft = demands(placement, platform.gpu)
    costs = plain_costs(target, platform.constants, is_async)
    if draft is None and placement.drafter not in LOOK_UPS:
        return costs
    return with_draft(costs, draft, platform.constants)._replace(
        contention=0.0 if placement.draft_gpus else 1.0,
        drafts_at_once=placement.drafter in (*BLOCK_HEADS, *LOOK_UPS),
    )
