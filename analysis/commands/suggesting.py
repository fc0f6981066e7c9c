"""`suggest`: which benchmark runs to make next, how long they take, and what they would settle."""

from collections.abc import Sequence
from pathlib import Path
from typing import Any

from ...sim.sampling import Sampling
from ...sim.support.errors import InputError
from ...sim.support.notes import Note, warning
from ...sim.support.progress import Progress, silent
from ...sim.support.validated import require_whole
from ..capacity.choice import UNNAMED_GPU
from ..capacity.problem import Problem
from ..capacity.question import Question
from ..launch.checkpoints import placeholders_in
from ..launch.starting import has_command, words_of
from ..options import OWN_ENGINE
from ..readers.prompts import read_prompts
from ..reports.suggestion_words import advice, no_more_runs, what_it_settles
from ..scenario.scenario import ServerConfig
from ..suggestion.adviser import Adviser
from ..suggestion.answer import SuggestedRun, Suggestion
from ..suggestion.clients import CLIENTS
from ..suggestion.script import Job, Script

FIRST_RUNS, MAX_RUNS = 5, 20
DEFAULT_PORT = 8100  # not a server's usual one, where the user's own may be listening


def suggest(
    scenario: str | Path | Question | None = None,
    *,
    out: str | Path | None = None,
    client: str | None = None,
    runs: int | None = None,
    prompts: str | Path | None = None,
    requests: int | None = None,
    temperature: float | None = None,
    port: int = DEFAULT_PORT,
    overwrite: bool = False,
    progress: Progress = silent,
    **options: Any,
) -> Suggestion:
    """`scenario` and `options` are `plan`'s. It chooses five `runs`, or one if some are imported.

    The script goes to `out`, and its `client` is "vllm", "sglang" or "guidellm". Each run sends `prompts`, or
    else random text, at the question's `temperature`, or else at 0. `requests` is the fewest that a run has.
    Without `overwrite`, it replaces only an earlier script, and copy of the prompts, that have no edits.
    """
    for name, value, most in (
        ("runs", runs, MAX_RUNS),
        ("requests", requests, 100_000),
        ("port", port, 65_535),
    ):
        require_whole(name, 1 if value is None else value, 1, most)
    if temperature is not None:
        Sampling.checked(temperature=temperature)
        options["temperature"] = temperature
    if prompts is not None and out is None:
        raise InputError("The prompts are saved beside the script. Give --out.")
    notes: list[Note] = []
    question = Question.of(scenario, options | {"vllm_only": True}, notes)
    if question.requests or question.dp_attention or question.separate_prefill:
        raise InputError(
            "The runs are of one replica with tensor parallelism, under load. They calibrate a batch job and "
            "other layouts too, so leave those out here, and give the results to plan."
        )
    question = question.model_copy(update={"dp_attention": False})
    texts = [] if prompts is None else read_prompts(prompts, notes)
    problem = Problem(question, progress)
    path = Path("benchmark.sh" if out is None else out).expanduser()
    if not path.name:
        raise InputError(f"{path} is a folder. Give a file as --out.")
    client = _client_for(problem.space.usual.server, client)
    script = Script(path, client, port, problem.load, question.temperature or 0.0, texts)
    inputs = [prompts, question.target, *question.draft, question.pair, *question.imports]
    if not isinstance(scenario, Question):
        inputs.append(scenario)
    if out is not None:
        script.require_writable(overwrite, inputs)

    adviser = Adviser(problem, has_prompts=bool(texts))
    points = adviser.design.best_runs(runs or (1 if problem.space.runs else FIRST_RUNS))
    reason = adviser.why_settled(points) if runs is None or not points else None
    points = [] if reason else points
    jobs = [adviser.job(point, requests) for point in points]
    if jobs and out is not None:
        script.write(jobs, overwrite, inputs)
        notes += _earlier_results(script, jobs, question)
    chosen = [
        SuggestedRun(
            **point._asdict(),
            draft=job.scenario.speculation.draft,
            requests=job.requests,
            seconds=adviser.seconds(point, job.requests),
            result=str(script.result_of(job)),
        )
        for job, point in zip(jobs, points, strict=True)
    ]
    server, starts = adviser.server, len({point.gamma for point in points})
    seconds = sum(one.seconds for one in chosen) + starts * adviser.start_seconds
    return Suggestion(
        **server.model_dump(include={"target", "tp"}),
        verdict=no_more_runs(adviser, reason) if reason else advice(adviser, chosen, starts, seconds),
        settled=bool(reason),
        gpu=server.gpu or UNNAMED_GPU,
        engine=server.runs_in,
        client=script.client,
        runs=chosen,
        server_starts=starts,
        seconds=seconds,
        settles=what_it_settles(adviser, points) if jobs else [],
        doubt=adviser.doubt(),
        doubt_after=adviser.doubt(points),
        expected_loss=adviser.design.expected_loss(),
        expected_loss_after=adviser.design.expected_loss(points),
        script=script.text(jobs) if jobs else None,
        path=str(script.path) if jobs and out is not None else None,
        results=str(script.results) if jobs else None,
        notes=list(dict.fromkeys(notes + problem.notes + _caveats(script, jobs))),
    )


def _caveats(script: Script, jobs: Sequence[Job]) -> list[Note]:
    names = placeholders_in(word for job in jobs for word in words_of(job.launch))
    notes = [
        warning("placeholder", f"Before you run the script, put the real name for {name}.") for name in names
    ]
    if not script.prompts and any(job.scenario.speculation.draft for job in jobs):
        text = "The runs send random text, whose acceptance is not that of your traffic."
        notes.append(warning("random_text", text, "prompts"))
    return notes


def _earlier_results(script: Script, jobs: Sequence[Job], question: Question) -> list[Note]:
    """A note, if the folder holds other runs that the user has not imported."""
    imported = {Path(one).expanduser().resolve() for one in question.imports}
    others = script.other_results(jobs)
    if not others or script.results.resolve() in imported:
        return []
    text = (
        f"{script.results} already holds results of other runs, such as {others[0].name}, and importing the "
        "folder reads them too. Another script's name keeps them apart."
    )
    return [warning("other_results", text, "out")]


def _client_for(server: ServerConfig, asked: str | None) -> str:
    engine = server.runs_in
    if not has_command(server):
        raise InputError(f"suggest can start vllm, sglang and {OWN_ENGINE}, and not {engine}. Set --engine.")
    client = (asked or (engine if engine in CLIENTS else "guidellm")).strip().lower()
    if client not in CLIENTS:
        raise InputError(f"There is no client {asked!r}. Choose from {', '.join(CLIENTS)}.")
    if client == "sglang" != engine:
        raise InputError("SGLang's benchmark is written for its own server. Add --engine sglang.")
    return client
