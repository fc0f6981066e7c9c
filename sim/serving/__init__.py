"""The serving simulator: many requests, in batches, on replicas behind a router.

- `deployment`, `traffic`, `position_acceptance`: what serves, its requests, and their acceptance
- `draft_lengths`: a draft length for each range of batch sizes
- `conversations`: prompts that repeat earlier ones
- `admission`: who runs in a step, for the engine too
- `batching`, `loop_state`: the event loop, and its arrays
- `routing`, `prefix_cache`: how a request reaches a rank, and what it finds cached there
- `request_plans`, `draws`: what each request does in a step, and its next round
- `step_work`: the one formula for a step's work and time
- `playing`: from a deployment and its traffic to that loop
- `service`: `serve`, and its metrics
- `mean_step`: that formula for a mean batch, to compare draft lengths and to fit the GPUs' constants
- `trees`: a tree's mean tokens a round
- `steady_state`: a bound on what a replica can carry, without simulating
- `fastest_steps`: its compiled loop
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
