"""`validate`: profile a pair if need be, predict, then time each method against `ar`."""

from collections.abc import Sequence
from numbers import Real
from pathlib import Path
from typing import TYPE_CHECKING, Any, NamedTuple

from ...sim.acceptance.alpha_model import rank_odds
from ...sim.acceptance.recorded import Trace
from ...sim.costs.tables import Costs
from ...sim.methods.keywords import choices_for, split_settings, takes_settings
from ...sim.methods.lookup import (
    Methods,
    fingerprint,
    method_argument,
    method_named,
    own_methods,
    parse_methods,
    plain_name,
)
from ...sim.methods.settings import Choices, Settings, out_of_order
from ...sim.methods.table import BUILT_IN, METHODS
from ...sim.pipeline.search import best_settings
from ...sim.pipeline.simulation import compile_notes, simulate
from ...sim.profiles.profile import PairProfile, Timings, Workload, prompt_digest
from ...sim.profiles.store import StoredPair, find_pair
from ...sim.sampling import Sampling
from ...sim.support.errors import InputError
from ...sim.support.files import claim_path, now, save, slug
from ...sim.support.progress import Progress, silent
from ...sim.support.validated import require_seed, require_whole
from ..jobs.command_line import command_line
from ..jobs.engines import open_engine, require_draft_model
from ..outputs import Output
from ..reports.html import html_report
from . import scripted
from .comparison import compare
from .measurement import AllCores, Measurement, line_up
from .profiling import DEFAULT_NEW_TOKENS, DEFAULT_PROFILE_PROMPTS, MAX_PROMPTS, Profiler, fitting
from .prompt_pool import PromptPool
from .report import ValidationReport, report_folder
from .stalls import Stalls
from .timed_runs import time_prompts

if TYPE_CHECKING:
    from ...engine import Engine
    from ...engine.decoding.sequence import Request
    from ...engine.measure.profiling import Job

DEFAULT_VALIDATION_PROMPTS = 6
MAX_CONCURRENCY = 256
_FEWEST_PROFILE_PROMPTS = 4


@takes_settings()
def validate(
    *,
    prompts: str | Path | None = None,
    limit: int = DEFAULT_VALIDATION_PROMPTS,
    profile_limit: int = DEFAULT_PROFILE_PROMPTS,
    max_new_tokens: int = DEFAULT_NEW_TOKENS,
    method: Methods = None,
    temperature: float = 0.0,
    top_k: int | None = None,
    top_p: float | None = None,
    seed: int = 0,
    raw: bool = False,
    neighbours: bool = False,
    random_weights: bool = False,
    alpha: float | None = None,
    prompt_tokens: int | None = None,
    recordings: str | Path | None = None,
    html: str | Path | None = None,
    overwrite: bool = False,
    concurrency: int | str | Sequence[int] | None = None,
    progress: Progress = silent,
    **keywords: Any,
) -> ValidationReport:
    """Time `limit` prompts that the profile never saw, and save the report.

    A profile that is missing, or has no traces for these prompts, is measured first on up to
    `profile_limit` other prompts. Other `keywords` go to `Engine`; without models, a small pair is used.
    With `neighbours`, the fastest method is also timed at a shorter and a longer γ. `recordings` is as
    for `profile`. `html` names a file for the report as a page. Without `overwrite`, it replaces only an
    earlier page that has no edits. The same call resumes a stopped one.
    With `concurrency`, such as "1,4,16", each method is also forecast and timed with so many at once.

    With `random_weights`, both models are built from their configs or the catalog, and decode random prompts
    of `prompt_tokens` tokens (128). Every pass is real, but acceptance follows a script drawn at `alpha`.
    """
    methods = parse_methods(method)
    settings, engine_options = split_settings(keywords, methods)
    choices = choices_for(settings, methods)
    sampling = Sampling.checked(temperature=temperature, top_k=top_k, top_p=top_p)
    require_whole("limit", limit, 1, MAX_PROMPTS)
    require_whole("profile_limit", profile_limit, 1, MAX_PROMPTS)
    require_seed(seed)
    loads = _concurrencies(concurrency)
    require_draft_model(engine_options)
    if html is not None and Path(html).suffix.lower() not in (".html", ".htm"):
        raise InputError(f"--html should name a .html file, but is {html}.")
    inputs = [prompts, engine_options.get("pair")]
    page = None if html is None else Output.checked(html, "report", overwrite, inputs, "--html")
    options: dict[str, Any] = {
        "prompts": prompts,
        "limit": limit,
        "profile_limit": profile_limit,
        "raw": raw,
        "seed": seed,
    }
    options |= {"max_new_tokens": max_new_tokens, "method": method and _as_given(methods)}
    options |= {"neighbours": neighbours, "concurrency": ",".join(map(str, loads)) or None}
    source: PromptPool | scripted.Scripting
    if random_weights:
        if prompts is not None or raw or recordings is not None:
            raise InputError(
                "Random weights read no text. Leave out --prompts, --raw and --recordings; "
                "--prompt-tokens sets the prompts' length."
            )
        source = scripted.Scripting.checked(alpha, prompt_tokens, max_new_tokens, sampling)
        methods = _scriptable(methods)
        engine_options |= {"random_weights": True}
        options |= {
            "alpha": alpha,
            "prompt_tokens": source.prompt_tokens,
            "method": method and _as_given(methods),
        }
    elif alpha is not None or prompt_tokens is not None:
        raise InputError("--alpha and --prompt-tokens script a run without weights. Add --random-weights.")
    else:
        source = PromptPool.read(prompts, sampling, raw, max_new_tokens)
    command = command_line("validate", engine_options | options | choices.keywords | dict(sampling))

    with open_engine(engine_options, progress) as engine:
        profiler = Profiler(engine, choices, seed, command, recordings, progress)
        validation = _Validation(profiler, methods, limit, profile_limit, neighbours, loads)
        if isinstance(source, PromptPool):
            report = validation.of_prompts(source, engine_options.get("pair") is not None)
        else:
            report = validation.of_script(source)
    if page:
        try:
            page.write(html_report(report).encode())
        except InputError as error:
            raise InputError(
                f"{error} The report is saved as {report.path}, and the app can export it."
            ) from error
    return report


class _Forecast(NamedTuple):
    """What the forecast rests on. All of it is fixed before any run is timed."""

    pair: str
    timings: Timings
    traces: list[Trace]
    settings: list[Settings]
    all_cores_settings: list[Settings]
    notes: list[str]


class _Validation(NamedTuple):
    profiler: Profiler
    methods: list[str]
    limit: int
    profile_limit: int
    neighbours: bool
    concurrencies: list[int]

    def of_prompts(self, pool: PromptPool, pair_was_named: bool) -> ValidationReport:
        profiler, engine = self.profiler, self.profiler.engine
        pair = engine.pair if pair_was_named else _own_profile(engine)
        if pair and not pair.profile.workloads:
            pool.notes.append(
                f"{pair.profile.name} was timed with random weights, so the pair was profiled anew."
            )
            pair = None
        chosen = pool.for_validation(
            self.limit, pair.profile.seen_prompts if pair else (), fitting(engine, pool)
        )
        if len(chosen) < self.limit:
            pool.notes.append(f"Only {len(chosen)} prompts were left to validate on, not {self.limit}.")
        digests = list(map(prompt_digest, chosen))
        profile, workload = self._traced(pair, pool, digests)

        with profiler.job("validate", pool.task, digests, profile, *self._identity) as job:
            profile_traces = [trace.first(pool.task.max_new_tokens) for trace in workload.traces]
            timings = profile.timings
            if differences := profile.cost_differences(engine.models.setup, pool.task.sampling):
                pool.notes.append(
                    f"The profile was measured with {'; '.join(differences)}, so costs were timed anew."
                )
                timings = job.timings(chosen, len(profile_traces))
            choices = profiler.choices
            settings, on_all_cores = profiler.settings(self.methods, timings, profile_traces)
            notes = pool.notes + [note for one in settings for note in profile.hrad_caveats(one, choices)]
            forecast = _Forecast(profile.name, timings, profile_traces, settings, on_all_cores, notes)
            traces = job.traces("Recording the prompts' own traces", chosen)
            return self._report(job, forecast, job.requests(chosen), digests, traces)

    def of_script(self, scripting: scripted.Scripting) -> ValidationReport:
        profile, settings, on_all_cores, traces, requests, scripts, notes = scripted.prepare(
            self.profiler, scripting, self.methods, self.limit, self.profile_limit
        )
        forecast = _Forecast(profile.name, profile.timings, traces, settings, on_all_cores, notes)
        with self.profiler.job("validate", scripting.task, scripts, forecast, *self._identity) as job:
            return self._report(job, forecast, requests, [], scripts, scripting.acceptance.alpha)

    @property
    def _identity(self) -> list[object]:
        """What a stopped run must share with this one, to be resumed."""
        all_cores = self.profiler.engine.models.all_cores
        return [self.methods, self.neighbours, all_cores, *map(fingerprint, own_methods(self.methods))]

    def _traced(
        self, pair: StoredPair | None, pool: PromptPool, timed: list[str]
    ) -> tuple[PairProfile, Workload]:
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

    def _report(
        self,
        job: "Job",
        forecast: _Forecast,
        requests: Sequence["Request"],
        digests: list[str],
        traces: list[Trace],
        scripted_alpha: float | None = None,
    ) -> ValidationReport:
        """Time the requests, compare, and save."""
        settings, timings = forecast.settings, forecast.timings

        def near(chosen: list[Settings], costs: Costs) -> list[Settings]:
            choices = self.profiler.choices
            return _neighbours(chosen, choices, costs, forecast.traces, job.seed) if self.neighbours else []

        nearby, all_cores = near(settings, timings.costs), None
        if timings.all_cores_costs:
            all_cores = AllCores(
                settings=forecast.all_cores_settings,
                neighbours=near(forecast.all_cores_settings, timings.all_cores_costs),
                costs=timings.all_cores_costs,
                cost_sweeps=list(timings.all_cores_sweeps),
            )
        line_ups = line_up(settings, nearby), all_cores.line_up if all_cores else {}
        odds = rank_odds(forecast.traces)
        timed = time_prompts(job, requests, traces, *line_ups, odds, scripted_alpha is not None)
        if all_cores:
            concurrent = [one.all_cores_costs for one in timed]
            all_cores = all_cores.model_copy(update={"concurrent_costs": concurrent})
        loads, notes = [], forecast.notes + compile_notes(settings) + job.models.notes
        if self.concurrencies:
            from .load.timing import LoadTest

            methods = [name for name in self.methods if name in BUILT_IN and BUILT_IN[name].uses_draft]
            if left_out := [name for name in self.methods if name not in ("ar", *methods)]:
                names = ", ".join(map(plain_name, left_out))
                notes.append(f"Only built-in methods with a draft run under load, so not {names}.")
            test = LoadTest(
                job,
                requests,
                traces,
                scripted_alpha is not None,
                forecast.traces,
                methods,
                self.profiler.choices,
            )
            loads = test.time(self.concurrencies)
        measurement = Measurement(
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
        report = compare(measurement)
        with claim_path(report_folder(), slug(f"{forecast.pair}--{job.task.label}")) as path:
            save(report, path)
        return report.model_copy(update={"path": path})


def _concurrencies(given: int | str | Sequence[int] | None) -> list[int]:
    values: Any = () if given is None else [given] if isinstance(given, Real) else given
    if isinstance(given, str):
        values = [
            int(word) if word.strip().isdecimal() and len(word) < 10 else word for word in given.split(",")
        ]
    for value in values:
        require_whole("concurrency", value, 1, MAX_CONCURRENCY)
    return sorted(set(map(int, values)))


def _as_given(methods: list[str]) -> str:
    """For a command line, where a method of the user's own is named by its file."""
    return ",".join(method_argument(method_named(name)) for name in methods)


def _scriptable(methods: list[str]) -> list[str]:
    """A method that guesses from the target's own text has nothing for a script to stand in for."""
    others = [name for name in methods if method_named(name).replays_passes]
    if others and not set(METHODS) <= set(methods):
        raise InputError(
            f"{others[0]} has no draft, so α cannot script it. Leave it out, or use real weights."
        )
    return [name for name in methods if name not in others]


def _neighbours(
    settings: Sequence[Settings], choices: Choices, costs: Costs, traces: Sequence[Trace], seed: int
) -> list[Settings]:
    """The method that simulates fastest, at a γ a third shorter and a third longer, each at its best."""
    with_gamma = [one for one in settings if one.gamma]
    if not with_gamma:
        return []
    best = max(with_gamma, key=lambda one: simulate(one, costs, traces, seed=seed).speedup)
    assert best.gamma is not None
    step = max(1, round(best.gamma / 3))
    declared, given = method_named(best.method).settings, choices.keywords
    return [
        best_settings(best.method, choices.model_copy(update={"gamma": gamma}), costs, traces, seed)
        for gamma in (best.gamma - step, best.gamma + step)
        if declared["gamma"].low <= gamma <= declared["gamma"].high
        and not out_of_order(declared, given | {"gamma": gamma})
    ]


def _own_profile(engine: "Engine") -> StoredPair | None:
    """The user's profile of these models at these dtypes. Traces do not carry over to another dtype."""
    setup = engine.models.setup
    found = find_pair(setup, shipped=False)
    usable = engine.pair is not None  # the engine sets a profile aside if its H-RAD does not load
    return found if found and usable and found.profile.setup.dtypes == setup.dtypes else None


def _workload(profile: PairProfile, pool: PromptPool) -> Workload | None:
    return next((one for one in reversed(profile.workloads) if one.task.covers(pool.task)), None)


def _profile_pool(
    engine: "Engine", pair: StoredPair | None, pool: PromptPool, excluded: set[str]
) -> PromptPool:
    """The prompts that the forecast rests on: the rest of the user's file, if enough is left."""
    if pair and _workload(pair.profile, pool):
        return pool
    if (
        len(pool.for_profile(_FEWEST_PROFILE_PROMPTS, excluded, fitting(engine, pool)))
        == _FEWEST_PROFILE_PROMPTS
    ):
        return pool
    task = pool.task
    pool.notes.append(
        f"{task.name} has too few other prompts to profile on, so the forecast rests on the default prompts."
    )
    return PromptPool.read(None, task.sampling, task.raw, task.max_new_tokens)
