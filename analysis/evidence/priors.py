"""A step's costs before any run, which a calibration then scales."""

from ...sim.costs import roofline
from ...sim.costs.constants import Platform
from ...sim.costs.placement import BLOCK_HEADS, LOOK_UPS
from ...sim.costs.steps import pass_time
from ...sim.serving import PassCost, StepCosts
from ..scenario.catalogs import architecture_at_hand
from ..scenario.scenario import Scenario

# Typical of a dense model in bfloat16 and its draft. They stand in where the architectures are not at hand.
_TYPICAL_TARGET = PassCost(0.02, 8e-5, per_cached=8e-8, per_pair=2e-9, ramp=1e-3, ramp_tokens=16)
_TYPICAL_DRAFT_SHARE = PassCost(0.07, 0.04, per_cached=0.25, per_pair=0.1)
# Assumed for a CPU, after the shipped SmolLM2 pairs on two cores.
_BYTES_A_SECOND, _PASS_SECONDS = 2.2e10, 0.001
_UNKNOWN_BYTES, _UNKNOWN_DRAFT_SHARE = 2e9, 0.2


def roofline_costs(scenario: Scenario, platform: Platform) -> StepCosts:
    """From the models' configs, which may come from the hub."""
    server = scenario.server
    costs = roofline.step_costs(scenario.placement, platform, bool(server.async_scheduling), server.role)
    return _as_own(costs) if server.is_own else costs


def costs_at_hand(scenario: Scenario, platform: Platform) -> StepCosts:
    """A model whose config is not at hand is taken to be a typical one."""
    speculation, constants = scenario.speculation, platform.constants
    if scenario.is_at_hand and (speculation.draft or not speculation.drafter):
        return roofline_costs(scenario, platform)
    costs = StepCosts(
        _TYPICAL_TARGET, per_output=constants.output_seconds, front_end=constants.front_end_seconds
    )
    if scenario.alone.is_at_hand:
        costs = roofline_costs(scenario.alone, platform)
    if speculation.drafter:
        costs = roofline.with_draft(costs, None, constants)._replace(
            contention=0.0 if speculation.draft_gpus else 1.0,
            drafts_at_once=speculation.drafter in (*BLOCK_HEADS, *LOOK_UPS),
        )
    if speculation.drafter not in (None, *LOOK_UPS):
        target, share = costs.target, _TYPICAL_DRAFT_SHARE
        draft = PassCost(
            share.weights * pass_time(target, 1, 0, 0),
            share.per_token * target.per_token,
            per_cached=share.per_cached * target.per_cached,
            per_pair=share.per_pair * target.per_pair,
        )
        costs = costs._replace(draft=draft)
    return _as_own(costs) if scenario.server.is_own else costs


def cpu_costs(scenario: Scenario) -> StepCosts:
    """Of our own engine."""
    speculation, target = scenario.speculation, _size(scenario.server.target, _UNKNOWN_BYTES)
    costs = _as_own(StepCosts(_cpu_pass(target), per_output=4e-4, front_end=0.01))
    if speculation.drafter in (None, *LOOK_UPS):
        return costs._replace(drafts_at_once=bool(speculation.drafter))
    draft = _size(speculation.draft, _UNKNOWN_DRAFT_SHARE * target)
    return costs._replace(draft=_cpu_pass(draft), per_round=0.002)


def _as_own(costs: StepCosts) -> StepCosts:
    return costs._replace(draft_rereads=False, prefills_beside=True)


def _size(model: str | None, otherwise: float) -> float:
    found = architecture_at_hand(model)
    return found.stored_bytes if found else otherwise


def _cpu_pass(size: float) -> PassCost:
    weights = _PASS_SECONDS + size / _BYTES_A_SECOND
    return PassCost(weights, 0.1 * weights, per_cached=3e-4 * weights, per_pair=3e-5 * weights)
