"""A validation's measurement: profile a pair if need be, choose the settings, then time each method."""

from collections.abc import Iterator, Sequence
from contextlib import contextmanager
from typing import NamedTuple

from ...engine import Engine
from ...engine.decoding.sequence import Request
from ...engine.measure.profiling import MeasurementJob
from ...sim.acceptance.alpha_model import rank_odds
from ...sim.acceptance.recorded import Trace
from ...sim.costs.tables import Costs
from ...sim.methods.lookup import fingerprint, method_named, own_methods, plain_name
from ...sim.methods.settings import Settings, out_of_order
from ...sim.pipeline.compiling import compile_notes
from ...sim.pipeline.search import best_settings
from ...sim.pipeline.simulation import simulate
from ...sim.profiles.profile import PairProfile, TaskTraces, prompt_digest
from ...sim.profiles.store import StoredPair, find_pair
from ...sim.support.files import now
from ...sim.support.notes import remark, warning
from . import scripted
from .load.timing import LoadTest
from .measurement import AllCoresMeasurement, Measurement, line_up
from .profiling import ForecastInputs, Profiler, fitting
from .prompt_pool import PromptPool
from .stalls import Stalls
from .timed_runs import TimingJob, time_prompts

_FEWEST_PROFILE_PROMPTS = 4


class Validation(NamedTuple):
    """Finished steps stay on disk until a measurement's block ends, in case its report cannot be saved."""

    profiler: Profiler
    methods: list[str]
    limit: int
    profile_limit: int
    neighbours: bool
    concurrencies: list[int]

    @contextmanager
    def of_prompts(self, pool: PromptPool, pair_was_named: bool) -> Iterator[Measurement]:
        profiler, engine = self.profiler, self.profiler.engine
        pair = engine.pair if pair_was_named else _own_profile(engine)
        if pair and not pair.profile.workloads:
            text = f"{pair.profile.name} was timed with random weights, so the pair was profiled anew."
            pool.notes.append(remark("profiled_anew", text))
            pair = None
        chosen = pool.for_validation(
            self.limit, pair.profile.seen_prompts if pair else (), fitting(engine, pool)
        )
        if len(chosen) < self.limit:
            text = f"Only {len(chosen)} prompts were left to validate on, not {self.limit}."
            pool.notes.append(warning("prompts_ran_out", text))
        digests = list(map(prompt_digest, chosen))
        profile, workload = self._traced(pair, pool, digests)

        with profiler.job("validate", pool.task, digests, profile, *self._identity) as job:
            profile_traces = [trace.first(pool.task.max_new_tokens) for trace in workload.traces]
            timings = profile.timings
            if differences := profile.cost_differences(engine.models.setup, pool.task.sampling):
                text = f"The profile was measured with {'; '.join(differences)}, so costs were timed anew."
                pool.notes.append(remark("costs_timed_anew", text))
                timings = job.timings(chosen, len(profile_traces))
            choices = profiler.choices
            settings, on_all_cores = profiler.settings(self.methods, timings, profile_traces)
            notes = pool.notes + [note for one in settings for note in profile.hrad_caveats(one, choices)]
            forecast = ForecastInputs(profile.name, timings, profile_traces, settings, on_all_cores, notes)
            traces = job.traces("Recording the prompts' own traces", chosen)
            yield self._measure(job, forecast, job.requests(chosen), digests, traces)

    @contextmanager
    def of_script(self, scripting: scripted.ScriptedWorkload) -> Iterator[Measurement]:
        forecast, requests, scripts = scripted.prepare(
            self.profiler, scripting, self.methods, self.limit, self.profile_limit
        )
        with self.profiler.job("validate", scripting.task, scripts, forecast, *self._identity) as job:
            yield self._measure(job, forecast, requests, [], scripts, scripting.acceptance.alpha)

    @property
    def _identity(self) -> list[object]:
        """What a stopped run must share with this one, to be resumed."""
        all_cores = self.profiler.engine.models.all_cores
        return [self.methods, self.neighbours, all_cores, *map(fingerprint, own_methods(self.methods))]

    def _traced(
        self, pair: StoredPair | None, pool: PromptPool, timed: list[str]
    ) -> tuple[PairProfile, TaskTraces]:
        """A profile with traces of prompts like the pool's, but not of the `timed` ones."""
        profiler, engine = self.profiler, self.profiler.engine
        excluded = {*timed, *(pair.profile.hrad.prompt_digests if pair and pair.profile.hrad else ())}
        source = _profile_pool(engine, pair, pool, excluded)
        if pair is None or _workload(pair.profile, source) is None:
            pair = profiler.measure(pair, source, self.profile_limit, excluded)
        if any(method_named(one).replays_passes for one in self.methods) and (
            workload := _workload(pair.profile, source)
        ):
            pair = profiler.with_lookahead(pair, workload, source)
        engine.use_pair(pair)
        workload = _workload(pair.profile, source)
        assert workload is not None
        return pair.profile, workload

    def _measure(
        self,
        job: MeasurementJob,
        forecast: ForecastInputs,
        requests: Sequence[Request],
        digests: list[str],
        traces: list[Trace],
        scripted_alpha: float | None = None,
    ) -> Measurement:
        settings, serial, timings = forecast.settings, forecast.all_cores_settings, forecast.timings
        nearby = self._neighbours(settings, timings.costs, forecast.traces)
        serial_nearby = self._neighbours(serial, timings.all_cores_costs, forecast.traces)
        timing = TimingJob(job, requests, traces, scripted_alpha is not None, rank_odds(forecast.traces))
        timed = time_prompts(timing, line_up(settings, nearby), line_up(serial, serial_nearby))
        all_cores = None
        if timings.all_cores_costs:
            all_cores = AllCoresMeasurement(
                settings=serial,
                neighbours=serial_nearby,
                costs=timings.all_cores_costs,
                cost_sweeps=list(timings.all_cores_sweeps),
                concurrent_costs=[one.all_cores_costs for one in timed if one.all_cores_costs],
            )
        loads, notes = [], forecast.notes + compile_notes(settings) + job.models.notes
        if self.concurrencies:
            methods = [name for name in self.methods if method_named(name).uses_draft]
            if left_out := [plain_name(name) for name in self.methods if name not in ("ar", *methods)]:
                text = f"Only methods with a draft run under load, so not {', '.join(left_out)}."
                notes.append(warning("not_under_load", text))
            loads = LoadTest(timing, forecast.traces, methods, self.profiler.choices).time(self.concurrencies)
        return Measurement(
            created=now(),
            command=self.profiler.command,
            pair=forecast.pair,
            setup=job.models.setup,
            task=job.task,
            seed=job.seed,
            settings=settings,
            neighbours=nearby,
            costs=timings.costs,
            cost_sweeps=timings.sweeps,
            profile_traces=forecast.traces,
            prompt_digests=digests,
            traces=traces,
            timed=[one.runs for one in timed],
            concurrent_costs=[one.costs for one in timed],
            notes=list(dict.fromkeys(notes)),
            scripted_alpha=scripted_alpha,
            all_cores=all_cores,
            loads=loads,
            stalls=Stalls.summed(one.stalls for one in timed),
        )

    def _neighbours(
        self, settings: list[Settings], costs: Costs | None, traces: list[Trace]
    ) -> list[Settings]:
        """The method that simulates fastest, at a γ a third shorter and a third longer, each at its best."""
        with_gamma = [one for one in settings if one.gamma]
        choices, seed = self.profiler.choices, self.profiler.seed
        if not (self.neighbours and costs and with_gamma):
            return []
        best = max(with_gamma, key=lambda one: simulate(one, costs, traces, seed=seed).speedup)
        assert best.gamma is not None
        step, declared = max(1, round(best.gamma / 3)), method_named(best.method).settings
        return [
            best_settings(best.method, choices.model_copy(update={"gamma": gamma}), costs, traces, seed)
            for gamma in (best.gamma - step, best.gamma + step)
            if declared["gamma"].low <= gamma <= declared["gamma"].high
            and not out_of_order(declared, choices.keywords | {"gamma": gamma})
        ]


def _own_profile(engine: Engine) -> StoredPair | None:
    """The user's profile of these models at these dtypes. Traces do not carry over to another dtype."""
    setup = engine.models.setup
    found = find_pair(setup, shipped=False)
    usable = engine.pair is not None  # the engine sets a profile aside if its H-RAD does not load
    return found if found and usable and found.profile.setup.dtypes == setup.dtypes else None


def _workload(profile: PairProfile, pool: PromptPool) -> TaskTraces | None:
    return next((one for one in reversed(profile.workloads) if one.task.covers(pool.task)), None)


def _profile_pool(
    engine: Engine, pair: StoredPair | None, pool: PromptPool, excluded: set[str]
) -> PromptPool:
    """The prompts that the forecast rests on: the rest of the user's file, if enough is left."""
    if pair and _workload(pair.profile, pool):
        return pool
    left = pool.for_profile(_FEWEST_PROFILE_PROMPTS, excluded, fitting(engine, pool))
    if len(left) == _FEWEST_PROFILE_PROMPTS:
        return pool
    task = pool.task
    text = (
        f"{task.name} has too few other prompts to profile on, so the forecast rests on the default prompts."
    )
    pool.notes.append(warning("default_prompts", text))
    return PromptPool.read(None, task.sampling, task.raw, task.max_new_tokens)
