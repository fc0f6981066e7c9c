"""The factors on a step's costs that benchmark runs decide, and how far each may be from 1 before any run."""

from collections.abc import Callable

from ...sim.serving import PassCost, StepCosts

# Which factor scales each term of a pass.
_TERMS = {
    "weights": ("weights", "fixed"),
    "experts": ("experts",),
    "per_token": ("per_token", "per_routed", "per_moved", "per_prefilled", "per_pair", "per_window_pair"),
    "per_cached": ("per_cached", "per_windowed", "per_state"),
    "per_output": ("per_request",),
    "ramp": ("ramp", "link_ramp"),
    "eager": ("eager",),
}
# The deviations of the factors' logarithms. `unit` scales all terms: of the roofline, or else of a guess.
ROOFLINE_DEVIATION, GUESS_DEVIATION = 0.12, 1.0
DEVIATIONS = {
    "weights": 0.15,
    "experts": 0.4,
    "per_token": 0.6,
    "per_cached": 0.5,
    "ramp": 1.2,
    "eager": 0.6,
    "knee": 0.7,
    "ramp_tokens": 0.8,
    "per_output": 1.5,
    "front_end": 1.5,
}
DRAFT_DEVIATIONS = {"weights": 0.6, "per_token": 0.7, "per_cached": 0.5, "per_round": 1.5}

Factors = Callable[[str], float]


def scaled(prior: StepCosts, factor: Factors, draft_factor: Factors) -> StepCosts:
    def of_pass(cost: PassCost, own: Factors) -> PassCost:
        terms = {
            term: getattr(cost, term) * factor("unit") * own(name)
            for name, terms in _TERMS.items()
            for term in terms
        }
        shapes = {name: getattr(cost, name) * factor(name) for name in ("knee", "ramp_tokens")}
        return cost._replace(**terms, **shapes)

    return prior._replace(
        target=of_pass(prior.target, factor),
        draft=of_pass(prior.draft, draft_factor),
        per_output=prior.per_output * factor("per_output"),
        per_round=prior.per_round * draft_factor("per_round"),
        front_end=prior.front_end * factor("front_end"),
    )
