"""A step's costs from a few seconds of passes, for a server that is about to choose its draft lengths."""

import time
from collections import defaultdict
from math import inf

from ...sim.costs.padding import WIDEST
from ...sim.costs.steps import PassCost, StepCosts
from ...sim.costs.timed_steps import Pass, fit_passes
from ...sim.sampling import Sampling
from ..decoding.batch import Batching
from ..workers.pair import WorkerPair
from .stand_ins import StandIns

_CONTEXT, _WIDTHS = 120, (1, 2, 4, 8)
_MOST_REQUESTS, _MOST_TOKENS = 16, 64  # in a pass without a graph
_MOST_REPEATS, _ENOUGH_SECONDS = 3, 3.0


def time_steps(models: WorkerPair, batching: Batching) -> tuple[StepCosts, int]:
    """With the context that they were timed at. Each pass counts at its quickest."""
    room = min(models.context_limit, batching.kv_cache_tokens)
    widths = [width for width in _WIDTHS if 2 * width <= room]
    context, tokens = (
        max(2, min(_CONTEXT, room - widths[-1])),
        WIDEST if models.target_info.pads else _MOST_TOKENS,
    )
    fitting = max(1, batching.kv_cache_tokens // (context + widths[-1]))
    most = min(batching.max_batch, fitting, tokens * _MOST_REQUESTS // _MOST_TOKENS)
    loads = sorted({1, max(1, most // 4), most})
    passes = {"target": [Pass(load, width) for load in loads for width in widths if load * width <= tokens]}
    if models.has_draft:
        passes["draft"] = [*(Pass(load, 1) for load in loads), Pass(0, 1, min(tokens, context))]
    stand_ins = StandIns(models, Sampling(), most)
    seconds = {model: defaultdict[Pass, float](lambda: inf) for model in passes}
    try:
        with models.guarded():
            models.set_budget(batching.kv_cache_tokens)
            start = time.perf_counter()
            for repeat in range(_MOST_REPEATS):
                stand_ins.move_to(context)
                for model, own in passes.items():
                    for one in own:
                        seconds[model][one] = min(seconds[model][one], stand_ins.time(model, one))
                # The first may have compiled a kernel, or loaded one.
                if repeat and time.perf_counter() - start > _ENOUGH_SECONDS:
                    break
    finally:
        models.release(stand_ins.caches)
    target, per_output = fit_passes(seconds["target"], context, models.target_info.pads)
    draft = PassCost(0.0)
    if models.has_draft:
        draft, per_logits = fit_passes(seconds["draft"], context, models.draft_info.pads)
        draft = draft._replace(per_request=per_logits)
    return StepCosts(target, draft, per_output, draft_rereads=False), context
