"""The serving simulator: many requests, in batches, on replicas behind a router.

- `deployment`, `traffic`, `position_acceptance`: what serves, its requests, and their acceptance
- `draft_lengths`: a draft length for each range of batch sizes
- `admission`: who runs in a step, for the engine too
- `batching`: the event loop
- `draws`, `step_work`: a request's next round, and the work of a step
- `service`: `serve`, and its metrics
- `steady_state`: a bound on what a replica can carry, without simulating
- `mean_step`: the mean step at one batch size, to compare draft lengths
"""

from ..costs.steps import PassCost, StepCosts
from .deployment import Deployment, Objective
from .draft_lengths import DraftLengths
from .position_acceptance import PositionAcceptance
from .service import Service, ServingMetrics, serve
from .traffic import Traffic, TrafficShape

__all__ = [
    "Deployment",
    "DraftLengths",
    "Objective",
    "PassCost",
    "PositionAcceptance",
    "Service",
    "ServingMetrics",
    "StepCosts",
    "Traffic",
    "TrafficShape",
    "serve",
]
