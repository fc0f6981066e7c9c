"""`profile`: measure a pair's costs and traces, train H-RAD, and save the pair."""

from collections.abc import Callable, Collection, Iterator, Sequence
from contextlib import contextmanager
from pathlib import Path
from typing import TYPE_CHECKING, Any, NamedTuple

from ...sim.acceptance.alpha_model import Acceptance
from ...sim.acceptance.recorded import Trace
from ...sim.acceptance.statistics import recorded_passes, recorded_shape
from ...sim.methods.lookup import method_named
from ...sim.methods.settings import Choices, Settings
from ...sim.pipeline.search import best_settings
from ...sim.profiles.profile import PairProfile, Task, TaskTraces, Timings
from ...sim.profiles.store import StoredPair, load_pair
from ...sim.sampling import Sampling
from ...sim.support.errors import InputError
from ...sim.support.notes import Note, warning
from ...sim.support.progress import Progress, silent
from ...sim.support.validated import require_seed, require_whole
from ..jobs.command_line import command_line
from ..jobs.engines import open_engine, require_draft_model
from .prompt_pool import PromptPool

if TYPE_CHECKING:
    from ...engine import Engine
    from ...engine.measure.profiling import MeasurementJob

DEFAULT_PROFILE_PROMPTS = 36
DEFAULT_NEW_TOKENS = 64
DEFAULT_CONTEXT = 512
MAX_PROMPTS = 100_000
_SHORT_CONTEXT = 32


class ProfileResult(NamedTuple):
    profile: PairProfile
    path: Path
    notes: list[Note]


class ForecastInputs(NamedTuple):
    """What a validation's forecast rests on. All of it is fixed before any run is timed."""

    pair: str
    timings: Timings
    traces: list[Trace]
    settings: list[Settings]
    all_cores_settings: list[Settings]
    notes: list[Note]


def profile(
    *,
    prompts: str | Path | None = None,
    limit: int = DEFAULT_PROFILE_PROMPTS,
    max_new_tokens: int = DEFAULT_NEW_TOKENS,
    gamma: int | None = None,
    hrad: bool = True,
    temperature: float = 0.0,
    top_k: int | None = None,
    top_p: float | None = None,
    seed: int = 0,
    raw: bool = False,
    random_weights: bool = False,
    context: int | None = None,
    extend: bool = False,
    retime: bool = False,
    recordings: str | Path | None = None,
    progress: Progress = silent,
    **engine_options: Any,
) -> ProfileResult:
    """Profile a pair on up to `limit` prompts, and save it under a new name.

    `gamma` fixes the γ that H-RAD is trained for, and `engine_options` go to `Engine`. The same call
    resumes a stopped one. Costs are timed at the prompts' lengths, and at `context` tokens. With
    `random_weights` the models are built from their configs, and only costs are measured, with the sampling
    that is given. With `extend`, the prompts' traces are added to the given `pair`. With `retime`, a copy
    of the given `pair` gets costs timed on this machine, and keeps its traces and H-RAD. The folder
    `recordings` keeps what the models wrote, for later calls to use again.
    """
    choices = Choices.checked(gamma=gamma, hrad=hrad)
    sampling = Sampling.checked(temperature=temperature, top_k=top_k, top_p=top_p)
    require_whole("limit", limit, 1, MAX_PROMPTS)
    require_seed(seed)
    require_draft_model(engine_options)
    if context is not None:
        require_whole("context", context, 2, 1_000_000)
    if extend and (engine_options.get("pair") is None or random_weights or context or gamma):
        raise InputError(
            "--extend adds traces to a profile. Give --pair, without --random-weights, --context or --gamma."
        )
    if retime:
        others = extend, random_weights, context, gamma, prompts, not hrad, sampling != Sampling()
        if engine_options.get("pair") is None or any(others):
            raise InputError(
                "--retime times a profile's costs again, at its own contexts and sampling. "
                "Give --pair, and otherwise only --limit and the devices."
            )
        return _retime(limit, progress, engine_options)
    if random_weights:
        if prompts is not None:
            raise InputError("Random weights give no traces. Leave out --prompts.")
        return _profile_costs(context or DEFAULT_CONTEXT, sampling, limit, progress, engine_options)
    pool = PromptPool.read(prompts, sampling, raw, max_new_tokens)
    options = {"prompts": prompts, "limit": limit, "max_new_tokens": max_new_tokens, "raw": raw, "seed": seed}
    options |= {"context": context}
    command = command_line("profile", engine_options | options | choices.keywords | dict(sampling))
    with open_engine(engine_options, progress) as engine:
        profiler = Profiler(engine, choices, seed, command, recordings, progress)
        existing = engine.pair if extend else None
        if existing and not existing.profile.workloads:
            raise InputError(f"{existing.profile.name} was timed with random weights. Leave out --extend.")
        pair = profiler.measure(
            existing, pool, limit, _used(existing.profile, pool.task) if existing else (), context
        )
    if hrad and not extend and pair.profile.hrad is None:
        text = "There were too few prompts to train H-RAD. It needs at least 4."
        pool.notes.append(warning("hrad_untrained", text, "limit", "prompts"))
    return ProfileResult(pair.profile, pair.path, pool.notes)


def _used(profile: PairProfile, task: Task) -> set[str]:
    """Digests of the prompts that trained H-RAD, or that this task has traces of."""
    traced = {digest for one in profile.workloads if one.task == task for digest in one.prompt_digests}
    return traced.union(profile.hrad.prompt_digests if profile.hrad else ())


def _profile_costs(
    context: int, sampling: Sampling, limit: int, progress: Progress, engine_options: dict[str, Any]
) -> ProfileResult:
    engine_options = engine_options | {"random_weights": True}
    command = command_line("profile", engine_options | {"context": context, "limit": limit} | dict(sampling))
    with open_engine(engine_options, progress) as engine:
        from ...engine.measure.profiling import profile_costs

        contexts = [min(_SHORT_CONTEXT, context), context]
        pair = profile_costs(engine.models, contexts, sampling, limit, command, progress)
    return ProfileResult(pair.profile, pair.path, engine.models.notes)


def _retime(limit: int, progress: Progress, engine_options: dict[str, Any]) -> ProfileResult:
    if not load_pair(engine_options["pair"]).profile.workloads:
        raise InputError("This pair has only costs, so there is nothing to keep. Use --random-weights.")
    command = command_line("profile", engine_options | {"retime": True, "limit": limit})
    with open_engine(engine_options, progress) as engine:
        from ...engine.measure.profiling import retime_pair

        assert engine.pair is not None
        pair = retime_pair(engine.models, engine.pair, limit, command, progress)
    return ProfileResult(pair.profile, pair.path, engine.models.notes)


class Profiler(NamedTuple):
    """Measures for one command."""

    engine: "Engine"
    choices: Choices
    seed: int
    command: str
    recordings: str | Path | None
    progress: Progress

    @contextmanager
    def job(self, kind: str, task: Task, *inputs: object) -> Iterator["MeasurementJob"]:
        """A job that resumes where one with the same `inputs` stopped. Its steps are kept until it ends."""
        from ...engine.measure.checkpoint import Checkpoint
        from ...engine.measure.profiling import MeasurementJob

        models = self.engine.models
        checkpoint = Checkpoint.of(kind, models.setup, task, self.choices, self.seed, *inputs)
        folder = None if self.recordings is None else Path(self.recordings).expanduser()
        with checkpoint.held() as held:
            yield MeasurementJob(models, task, self.seed, held, self.progress, folder)
            held.discard()

    def measure(
        self,
        existing: StoredPair | None,
        pool: PromptPool,
        limit: int,
        excluded: Collection[str],
        context: int | None = None,
    ) -> StoredPair:
        """A new profile, or `existing` with traces for the pool's task. `excluded` holds prompt digests."""
        from ...engine.measure.profiling import add_workload, profile_pair

        prompts = pool.for_profile(limit, excluded, fitting(self.engine, pool))
        if not prompts:
            raise InputError(
                f"No prompt of {pool.task.name} is left to profile on. Give more, or shorter ones."
            )
        self.engine.use_pair(existing)
        with self.job("profile", pool.task, prompts, context, existing and existing.profile.hrad) as job:
            if existing:
                pair = add_workload(job, existing, prompts)
            else:
                pair = profile_pair(job, prompts, self.choices, self.command, context)
        self.engine.use_pair(pair)
        return pair

    def settings(
        self, methods: Sequence[str], timings: Timings, acceptance: Acceptance, like: Sequence[Trace] = ()
    ) -> tuple[list[Settings], list[Settings]]:
        """Each method at its best, and `ar` and the serial ones again on all the cores, if that was timed."""
        serial = dict.fromkeys(["ar", *(name for name in methods if not method_named(name).has_lanes)])
        own, on_all_cores = (
            [best_settings(name, self.choices, costs, acceptance, self.seed, like) for name in names]
            if costs
            else []
            for names, costs in ((methods, timings.costs), (list(serial), timings.all_cores_costs))
        )
        return own, on_all_cores

    def with_lookahead(self, pair: StoredPair, workload: TaskTraces, pool: PromptPool) -> StoredPair:
        """The pair, with lookahead's passes recorded for this workload at the shape that will run."""
        from ...engine.measure.profiling import add_lookahead

        default = recorded_shape(workload.traces) or self.engine.models.lookahead_shape
        shape = self.choices.lookahead_shape_or(default)
        if recorded_passes(workload.traces, shape):
            return pair
        with self.job("lookahead", pool.task, workload, shape) as job:
            return add_lookahead(job, pair, workload, pool.prompts, shape)


def fitting(engine: "Engine", pool: PromptPool) -> Callable[[str], bool]:
    """Whether a prompt leaves both models room for an answer."""
    models = engine.models
    return lambda prompt: len(models.tokenizer.encode(prompt, pool.task.raw)) + 2 <= models.context_limit
