"""Profile a pair: time its passes, train H-RAD, record traces, and save the result."""

from collections.abc import Iterator, Sequence
from functools import partial
from pathlib import Path
from typing import NamedTuple

import torch

from ...sim.acceptance.recorded import Trace
from ...sim.acceptance.signals import confusion_counts
from ...sim.methods.lookahead import LookaheadShape
from ...sim.methods.settings import Choices
from ...sim.profiles.profile import HradSummary, PairProfile, Setup, Task, TaskTraces, Timings, prompt_digest
from ...sim.profiles.store import StoredPair, change_workloads, save_new_pair, weights_name
from ...sim.sampling import Sampling
from ...sim.support.errors import InputError
from ...sim.support.files import now, slug
from ...sim.support.progress import Progress
from ..decoding.sequence import Request
from ..hrad.network import Hrad
from ..hrad.training import Trained, train_hrad
from ..workers.pair import WorkerPair
from .checkpoint import Checkpoint
from .recording import Recording
from .recording_store import Recorder
from .timing import full_grid, measure_costs

_TRACED_EVERY = 3  # one prompt in three gives the profile's traces, and the others train H-RAD
_MAX_TRACED, _MOST_ADDED = 32, 128
# Lookahead cannot be recorded in batches, so it gets only some of the traced prompts.
_LOOKAHEAD_EVERY = 4


class MeasurementJob(NamedTuple):
    """What every step of a measurement shares."""

    models: WorkerPair
    task: Task
    seed: int
    checkpoint: Checkpoint
    progress: Progress
    recordings: Path | None = None  # a folder that outlives the checkpoint

    @property
    def recorder(self) -> Recorder:
        return Recorder(self.models, self.recordings or self.checkpoint.folder)

    def requests(self, prompts: Sequence[str]) -> list[Request]:
        task = self.task
        # Draws are keyed by position, so prompts that shared a seed would share their luck.
        seeds = [self.seed ^ int(prompt_digest(prompt), 16) for prompt in prompts]
        return [
            Request(self.models.encode(prompt, task.raw), task.max_new_tokens, task.sampling, seed)
            for prompt, seed in zip(prompts, seeds, strict=True)
        ]

    def record(self, stage: str, prompts: Sequence[str]) -> Iterator[Recording]:
        """Record them all, and then read them one by one, because hidden states are large."""
        requests, recorder = self.requests(prompts), self.recorder
        recorder.record(requests, lambda done: self.progress(stage, done, len(prompts)))
        self.progress(stage, len(prompts), len(prompts))
        return map(recorder.recording, requests)

    def traces(self, stage: str, prompts: Sequence[str]) -> list[Trace]:
        return [recording.trace for recording in self.record(stage, prompts)]

    def timings(self, prompts: Sequence[str], effort: int, context: int | None = None) -> Timings:
        """Costs over the contexts that these prompts reach, and at `context`. `effort` is in prompts."""
        lengths = [len(request.prompt) for request in self.requests(prompts)]
        contexts = [min(lengths), max(lengths) + self.task.max_new_tokens, *([context] if context else [])]
        grid = full_grid(effort, self.models.lookahead_shape.widest_pass)
        timing = partial(measure_costs, self.models, contexts, self.task.sampling, grid, self.progress)
        return self.checkpoint.step("costs", Timings, timing)

    def with_lookahead(
        self, workload: TaskTraces, prompts: Sequence[str], shape: LookaheadShape
    ) -> TaskTraces:
        """`workload`, with lookahead's passes at this shape on some of its prompts."""
        by_digest = {prompt_digest(prompt): prompt for prompt in prompts}
        traces = [trace.model_copy(update={"lookahead": None}) for trace in workload.traces]
        indices = range(0, len(traces), _LOOKAHEAD_EVERY)
        for done, index in enumerate(indices):
            self.progress("Recording lookahead", done, len(indices))
            (request,) = self.requests([by_digest[workload.prompt_digests[index]]])
            request = request._replace(max_new_tokens=workload.task.max_new_tokens)
            passes = self.recorder.passes(request, shape)
            traces[index] = traces[index].model_copy(update={"lookahead": passes})
        self.progress("Recording lookahead", len(indices), len(indices))
        return workload.model_copy(update={"traces": traces})

    def workload(self, prompts: Sequence[str]) -> TaskTraces:
        traces = self.traces("Recording traces", prompts)
        if all(len(trace) < 2 for trace in traces):
            raise InputError("Every answer ended at its first token. Use other prompts, or more new tokens.")
        return TaskTraces(task=self.task, prompt_digests=list(map(prompt_digest, prompts)), traces=traces)


def profile_pair(
    job: MeasurementJob, prompts: Sequence[str], choices: Choices, command: str, context: int | None = None
) -> StoredPair:
    """Measure and save a new profile. Too few prompts to hold some out leave it without H-RAD."""
    models = job.models
    traced = list(prompts[::_TRACED_EVERY][:_MAX_TRACED] if choices.hrad else prompts)
    training = [prompt for prompt in prompts if prompt not in traced]
    examples = job.record("Recording H-RAD's examples", training) if training else ()
    recordings = [recording for recording in examples if len(recording.trace) > 1]
    trains = len(recordings) >= 2

    # H-RAD's time does not depend on its weights, and its training needs the costs.
    models.set_hrad(untrained_hrad(models) if trains else None)
    timings = job.timings(prompts, len(prompts), context)
    trained = None
    if trains:
        job.progress("Training H-RAD", 0, 1)
        trained = job.checkpoint.step(
            "hrad", Trained, lambda: train_hrad(recordings, timings.costs, choices, job.seed)
        )
        job.progress("Training H-RAD", 1, 1)
        models.set_hrad(trained.weights)
    workload = job.with_lookahead(
        job.workload(traced), traced, choices.lookahead_shape_or(models.lookahead_shape)
    )

    setup = models.setup
    stem = _stem(setup)
    profile = PairProfile(
        name=stem,
        created=now(),
        command=command,
        setup=setup,
        **timings.as_fields,
        workloads=[workload],
        hrad=_summary(trained, stem, training, workload.traces) if trained else None,
    )
    return save_new_pair(profile, trained.weights if trained else None)


def profile_costs(
    models: WorkerPair,
    contexts: Sequence[int],
    sampling: Sampling,
    effort: int,
    command: str,
    progress: Progress,
) -> StoredPair:
    """Measure and save a profile with costs alone. Any weights will do. `effort` is in prompts."""
    models.set_hrad(untrained_hrad(models))
    grid = full_grid(effort, models.lookahead_shape.widest_pass)
    timings = measure_costs(models, contexts, sampling, grid, progress)
    profile = PairProfile(
        name=f"{_stem(models.setup)}--random-weights",
        created=now(),
        command=command,
        setup=models.setup,
        **timings.as_fields,
        workloads=[],
        hrad=None,
        sampling=sampling,
    )
    return save_new_pair(profile, None)


def retime_pair(
    models: WorkerPair, pair: StoredPair, effort: int, command: str, progress: Progress
) -> StoredPair:
    """Save a copy with the same traces and H-RAD, and costs timed on this set-up. `effort` is in prompts."""
    old = pair.profile
    if old.setup.dtypes != models.setup.dtypes:
        raise InputError("Traces do not carry over to another dtype. Leave out --dtype, or --retime.")
    grid = full_grid(effort, models.lookahead_shape.widest_pass)
    timings = measure_costs(models, old.costs.target.contexts, old.cost_sampling, grid, progress)
    changes = {"name": slug(old.name), "created": now(), "setup": models.setup}
    changes |= {"command": f"{old.command}\n{command}"}
    return save_new_pair(old.model_copy(update=changes | timings.as_fields), pair.hrad_weights())


def add_workload(job: MeasurementJob, pair: StoredPair, prompts: Sequence[str]) -> StoredPair:
    """Add traces: to the task's own, if the pair has some, and else as another task."""
    added = job.workload(prompts[:_MOST_ADDED])

    def change(workloads: list[TaskTraces]) -> list[TaskTraces]:
        same = next((one for one in reversed(workloads) if one.task == added.task), None)
        if same is None:
            return [*workloads, added]
        old, new = (dict(zip(one.prompt_digests, one.traces, strict=True)) for one in (same, added))
        traces = new | old
        digests = list(old | new)
        joined = TaskTraces(task=same.task, prompt_digests=digests, traces=[traces[one] for one in digests])
        return [joined if one is same else one for one in workloads]

    return change_workloads(pair, change)


def add_lookahead(
    job: MeasurementJob, pair: StoredPair, workload: TaskTraces, prompts: Sequence[str], shape: LookaheadShape
) -> StoredPair:
    """Record lookahead at this shape for one of the pair's workloads, whose prompts are among `prompts`."""
    recorded = job.with_lookahead(workload, prompts, shape)

    def is_same(one: TaskTraces) -> bool:
        return (one.task, one.prompt_digests) == (workload.task, workload.prompt_digests)

    return change_workloads(pair, lambda workloads: [recorded if is_same(one) else one for one in workloads])


def _stem(setup: Setup) -> str:
    return "--".join(slug(name.rsplit("/", 1)[-1]) for name in (setup.draft, setup.target))


def untrained_hrad(models: WorkerPair) -> bytes:
    with torch.random.fork_rng(devices=[]):
        return Hrad(models.target_info.feature_size).to_bytes()


def _summary(trained: Trained, stem: str, prompts: Sequence[str], traces: Sequence[Trace]) -> HradSummary:
    return HradSummary(
        weights_file=weights_name(stem, trained.weights),
        gamma=trained.gamma,
        prompt_digests=list(map(prompt_digest, prompts)),
        positions=trained.positions,
        held_out_positions=trained.held_out_positions,
        accuracy=trained.accuracy,
        majority_accuracy=trained.majority_accuracy,
        confusion=confusion_counts(traces, trained.gamma).tolist(),
    )
