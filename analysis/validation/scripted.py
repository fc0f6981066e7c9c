"""A validation without weights: real passes over random ones, and acceptance that follows a seeded script."""

from collections.abc import Sequence
from itertools import count
from typing import TYPE_CHECKING, NamedTuple

import numpy as np

from ...sim.acceptance.alpha_model import AlphaModel
from ...sim.acceptance.recorded import STORED_DECIMALS, Trace
from ...sim.acceptance.statistics import trace_alpha
from ...sim.profiles.profile import PairProfile, Task, prompt_digest
from ...sim.profiles.store import list_pairs
from ...sim.sampling import Sampling
from ...sim.support.errors import InputError
from ...sim.support.notes import Note, remark
from ...sim.support.validated import require_whole
from .measurement import SCRIPTED
from .profiling import ForecastInputs, Profiler

if TYPE_CHECKING:
    from ...engine.decoding.sequence import Request

DEFAULT_PROMPT_TOKENS = 128
# A few hundred draws can miss α by 0.03, which would move a speedup by more than the errors under test.
_ALPHA_TOLERANCE = 0.002
_FORECAST, _TIMED, _PROMPTS = range(3)  # streams of one seed


class ScriptedWorkload(NamedTuple):
    """What a scripted validation assumes."""

    acceptance: AlphaModel
    prompt_tokens: int
    task: Task

    @classmethod
    def checked(
        cls, alpha: float | None, prompt_tokens: int | None, max_new_tokens: int, sampling: Sampling
    ) -> "ScriptedWorkload":
        if alpha is None:
            raise InputError("Random weights accept nothing by themselves. Give the acceptance with --alpha.")
        acceptance = AlphaModel.checked(alpha=alpha)
        prompt_tokens = DEFAULT_PROMPT_TOKENS if prompt_tokens is None else prompt_tokens
        require_whole("prompt_tokens", prompt_tokens, 1, 1_000_000)
        name = f"{SCRIPTED} at α = {acceptance.alpha:.3g}"
        task = Task.checked(
            name=name,
            source_digest=prompt_digest(f"{acceptance.alpha} {prompt_tokens}"),
            sampling=sampling,
            raw=True,
            max_new_tokens=max_new_tokens,
        )
        return cls(acceptance, prompt_tokens, task)

    @property
    def longest_context(self) -> int:
        return self.prompt_tokens + self.task.max_new_tokens


def prepare(
    profiler: Profiler, scripting: ScriptedWorkload, methods: Sequence[str], limit: int, profile_limit: int
) -> tuple[ForecastInputs, list["Request"], list[Trace]]:
    """Find or measure the costs, choose the settings, and draw the requests and their scripts."""
    from ...engine.decoding.script import SMALLEST_VOCABULARY
    from ...engine.decoding.sequence import Request
    from ...engine.measure.profiling import untrained_hrad

    models, seed, task = profiler.engine.models, profiler.seed, scripting.task
    if scripting.longest_context > models.context_limit:
        raise InputError(
            f"The prompt and its answer take {scripting.longest_context:,} tokens, and the models hold "
            f"{models.context_limit:,}. Lower --prompt-tokens or --max-new-tokens."
        )
    if models.target_info.vocab_size < SMALLEST_VOCABULARY:
        raise InputError(f"Scripted acceptance needs a vocabulary of at least {SMALLEST_VOCABULARY} tokens.")
    profile, notes = _cost_profile(profiler, scripting, profile_limit)
    models.set_hrad(untrained_hrad(models))  # it runs for its time, and the script gives its signal

    rng = np.random.default_rng([seed, _PROMPTS])
    prompts = rng.integers(models.target_info.vocab_size, size=(limit, scripting.prompt_tokens)).tolist()
    requests = [
        Request(prompt, task.max_new_tokens, task.sampling, int(rng.integers(2**63))) for prompt in prompts
    ]
    room = models.room(prompts[0])

    like = draw_scripts(scripting, 1, 1, room, [seed])
    settings, on_all_cores = profiler.settings(methods, profile.timings, scripting.acceptance, like)
    gamma = next((one.gamma or 1 for one in settings if one.hrad), 1)  # that H-RAD would be trained for
    forecast_traces = draw_scripts(scripting, profile_limit, gamma, room, [seed, _FORECAST])
    scripts = draw_scripts(scripting, limit, gamma, room, [seed, _TIMED])
    forecast = ForecastInputs(profile.name, profile.timings, forecast_traces, settings, on_all_cores, notes)
    return forecast, requests, scripts


def draw_scripts(
    scripting: ScriptedWorkload, requests: int, gamma: int, room: int, seed: list[int]
) -> list[Trace]:
    """The first seeded draw whose share of accepted positions is α, as nearly as their number allows."""
    model, tokens = scripting.acceptance, scripting.task.max_new_tokens - 1
    tolerance = max(_ALPHA_TOLERANCE, 0.501 / (requests * tokens))
    rngs = (np.random.default_rng([*seed, attempt]) for attempt in count())
    draws = (
        [model.draw(tokens, gamma, rng, scripting.prompt_tokens) for _ in range(requests)] for rng in rngs
    )
    traces = next(one for one in draws if abs(trace_alpha(one) - model.alpha) <= tolerance)
    return [
        trace.model_copy(
            update={
                name: np.round(getattr(trace, name), STORED_DECIMALS).tolist()
                for name in ("confidence", "entropy")
            }
            | {"room": room}
        )
        for trace in traces
    ]


def _cost_profile(
    profiler: Profiler, scripting: ScriptedWorkload, effort: int
) -> tuple[PairProfile, list[Note]]:
    """The given profile, or the user's newest, if it fits this very run. Otherwise a new one is saved."""
    from ...engine.measure.profiling import profile_costs
    from ...engine.measure.timing import full_grid

    engine, models, sampling = profiler.engine, profiler.engine.models, scripting.task.sampling
    # The bench keeps room for its widest pass.
    longest_timed = models.context_limit - max(full_grid(0, models.lookahead_shape.widest_pass).widths)

    def fits(profile: PairProfile) -> bool:
        return (
            not profile.cost_differences(models.setup, sampling)
            and profile.costs.hrad > 0
            and profile.costs.target.contexts[-1] >= min(scripting.longest_context, longest_timed)
        )

    own = sorted(
        (one.profile for one in list_pairs(shipped=False)[0]), key=lambda one: one.created, reverse=True
    )
    given = [engine.pair.profile] if engine.pair else []
    profile = next(filter(fits, given + own), None)
    if profile is None:
        contexts = [scripting.prompt_tokens, scripting.longest_context]
        profile = profile_costs(
            models, contexts, sampling, effort, profiler.command, profiler.progress
        ).profile
    unused = [one.name for one in given if one is not profile]
    reason = "was timed on another set-up, with other sampling, on fewer cores or at shorter contexts"
    return profile, [
        remark("pair_unused", f"{name} {reason}, so the costs are those of {profile.name}.")
        for name in unused
    ]
