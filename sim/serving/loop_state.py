"""What the event loop is given, and what it keeps. A replica is one rank, or several that step together."""

from typing import Any, NamedTuple

import numpy as np

from ..costs.steps import StepCosts
from ..methods.base import Method
from .admission import REPLICA_FIELDS, REQUEST_FIELDS, Room
from .prefix_cache import PrefixCaches
from .step_work import StepWork

REQUEST = np.dtype(
    [(name, np.float64) for name in ("arrival", "sent", "ready", "first_token", "finished")]
    + [(name, np.int64) for name in (*REQUEST_FIELDS, "emitting", "cached_tokens", "missed_by_draft")]
    # `loaded_tokens` have come from the host's cache. The other tokens are as in `Traffic`.
    + [
        (name, np.int64)
        for name in ("last_block", "warm_tokens", "common_tokens", "loaded_tokens", "uses_blocks")
    ]
)
RANK = np.dtype(
    [(name, np.float64) for name in ("busy", "target_busy", "draft_busy", "slot_seconds", "link_free_at")]
    + [(name, np.int64) for name in (*REPLICA_FIELDS, "unanswered", "last_batch")]
    + [(name, np.int64) for name in ("steps", "rounds", "round_tokens")]
    + [(name, np.int64) for name in ("peak_slots", "peak_batch", "peak_tokens", "step_slots")]
    + [("work_done", np.float64, 3), ("step_work", np.float64, 3)]  # tokens, cached tokens and requests
    # The oldest `held` requests have repeated their round `repeats` times of `hold_steps`.
    + [("held_since", np.float64)]
    + [(name, np.int64) for name in ("held", "repeats", "hold_steps", "held_slots")]
    + [("served", np.int64)]  # so many of the oldest requests are held, or have this step's tokens already
    + [("only_prefills", np.bool_)],
    align=True,
)
# A replica's step under way, and how many equal ones in a row it stands for. That is 0 while it is idle.
STEP = np.dtype(
    [(name, np.float64) for name in ("start", "seconds", "target_seconds", "draft_seconds")]
    + [(name, np.int64) for name in ("in_a_row", "prompts_held_for")]
)
LEAST_LOADED, ROUND_ROBIN, BY_PREFIX = range(3)


class Pool(NamedTuple):
    """Equal replicas, and their places in `State`."""

    first_replica: int
    first_rank: int
    replicas: int
    ranks: int  # of each
    router: int
    front_end: float  # seconds from a request's being sent to its being scheduled
    only_decodes: bool


class SchedulerConfig(NamedTuple):
    pool: Pool
    alone: Method  # at batch 1
    batched: Method
    costs: StepCosts
    known_widths: Any  # as `take_times` keeps them for these costs
    room: Room
    max_batch: int
    is_capped: bool  # the client sends no more until a request is answered
    schedules_ahead: bool
    # An answer shorter than this ends unforeseen, after its next step has been scheduled.
    overshoots_below: int
    stride: int
    gammas: Any  # [batch size], or empty if γ is fixed
    lazy_draft: bool
    prefills_first: bool
    balancing_steps: int
    hands_over: bool  # each prompt's cache, to a pool that decodes
    transfer_seconds: float  # of a slot, as the next is
    loading_seconds: float
    host_tokens: float


class Deadlines(NamedTuple):
    """The loop gives up once more than `misses` requests have passed one of these, in seconds."""

    ttft: float
    tpot: float
    e2e: float
    wait: float  # for the first token, with the time under a client's cap. It counts as a miss of `ttft`
    misses: int


class State(NamedTuple):
    requests: Any
    ranks: Any
    batches: Any  # [ranks, max_batch]: the running requests, oldest first
    steps: Any  # [replicas]
    wake_at: Any  # [replicas]
    misses: Any  # [3]: as in `Deadlines`
    work: StepWork
    slowest: StepWork  # of a replica's ranks
    held_work: Any  # [ranks, rows, fields]: as `keep_work` writes it
    prefixes: PrefixCaches  # each rank's, and then each one's on the host
