"""The pair profile: all that the simulator knows about a draft and a target on one machine."""

import hashlib
import re
from collections.abc import Sequence
from typing import Any, NamedTuple

from pydantic import Field

from ..acceptance.recorded import Trace
from ..acceptance.statistics import recorded_shape
from ..costs.rounds import ar_duration
from ..costs.tables import Costs
from ..methods.lanes import most_lanes
from ..methods.lookahead import LookaheadShape
from ..methods.settings import Choices, Settings
from ..sampling import Sampling
from ..support.errors import InputError
from ..support.files import Stored
from ..support.notes import Note, remark, warning
from ..support.validated import Record

NO_DRAFT = "This needs two models: only ar and lookahead run without a draft. Give --draft, or --pair."
NO_HRAD = remark(
    "no_hrad",
    "This pair has no trained H-RAD, so specbranch uses confidence alone (s = 1). "
    "`specbranch profile` trains one.",
)


class Setup(Record):
    """Where and with what something was measured."""

    target: str
    draft: str
    target_device: str
    draft_device: str
    target_dtype: str
    draft_dtype: str
    target_backend: str
    draft_backend: str
    workers: str
    hardware: str
    versions: dict[str, str]

    def differences(self, other: "Setup") -> list[str]:
        """How `other` differs in what decides costs, as "what: this, not that"."""
        mine, theirs = (setup.model_dump(exclude={"versions"}) | setup.versions for setup in (self, other))
        return [
            f"{name.replace('_', ' ')} {value}, not {theirs.get(name)}"
            for name, value in mine.items()
            if value != theirs.get(name)
        ]

    @property
    def dtypes(self) -> tuple[str, str]:
        return self.target_dtype, self.draft_dtype

    @property
    def cores(self) -> tuple[set[int], set[int]]:
        """The CPU cores that the target and the draft are pinned to, if they are."""
        target, draft = (
            set(map(int, re.findall(r"\d+", device))) if device.startswith("cpu:") else set()
            for device in (self.target_device, self.draft_device)
        )
        return target, draft

    @property
    def all_cores(self) -> tuple[int, ...]:
        """Both models' CPU cores, if the draft has some that the target could use instead."""
        target, draft = self.cores
        return tuple(sorted(target | draft)) if target and not draft <= target else ()

    @property
    def short_label(self) -> str:
        """Such as "SmolLM2 135M → 1.7B": what the two names share is said once or not at all."""
        draft, target = (name.rsplit("/", 1)[-1].split("-") for name in (self.draft, self.target))
        if len(draft) != len(target) or draft[0] != target[0] or draft == target:
            return f"{'-'.join(draft)} → {'-'.join(target)}"
        sizes = zip(*(parts for parts in zip(draft, target, strict=True) if len(set(parts)) > 1), strict=True)
        return f"{draft[0]} {' → '.join(map('-'.join, sizes))}"

    def describe(self) -> str:
        dtypes = " and ".join(dict.fromkeys(self.dtypes))
        return f"{self.hardware}; target on {self.target_device}, draft on {self.draft_device}; {dtypes}"


def prompt_digest(prompt: str) -> str:
    """Stored files name prompts by digest, and never hold their text."""
    return hashlib.sha256(prompt.encode(errors="backslashreplace")).hexdigest()[:16]


class Task(Record):
    """A file of prompts, and how they are decoded."""

    name: str
    source_digest: str  # of all the prompts in the file, so that a changed file is profiled again
    sampling: Sampling
    raw: bool
    max_new_tokens: int = Field(ge=2, le=100_000)

    @property
    def label(self) -> str:
        return self.name if self.sampling.greedy else f"{self.name}, {self.sampling.describe()}"

    def covers(self, other: "Task") -> bool:
        """Whether traces of this task can forecast `other`."""
        same = (self.source_digest, self.raw, self.sampling.describe())
        wanted = (other.source_digest, other.raw, other.sampling.describe())
        return same == wanted and self.max_new_tokens >= other.max_new_tokens


class TaskTraces(Record):
    task: Task
    prompt_digests: list[str]
    traces: list[Trace] = Field(min_length=1)


class HradSummary(Record):
    """A trained H-RAD."""

    weights_file: str = Field(pattern=r"^[\w.-]+$")  # beside the profile
    gamma: int = Field(ge=1)
    prompt_digests: list[str]
    positions: int  # that it learned from
    held_out_positions: int = 0  # that stopped its training, and chose its γ and thresholds
    accuracy: float  # of the likeliest class on held-out requests, before thresholds are tuned for speed
    majority_accuracy: float
    confusion: list[list[int]]  # [label][signal] as used in decoding, on the first workload's traces


class Timings(NamedTuple):
    """A pair's costs in each placement. They are timed in turns, so that their ratio holds."""

    costs: Costs
    sweeps: list[Costs]  # from each repeat alone; their spread is the machine's
    all_cores_costs: Costs | None = None
    all_cores_sweeps: Sequence[Costs] = ()

    @property
    def as_fields(self) -> dict[str, Any]:
        """Under a profile's names for them."""
        return {
            "costs": self.costs,
            "cost_sweeps": self.sweeps,
            "all_cores_costs": self.all_cores_costs,
            "all_cores_cost_sweeps": list(self.all_cores_sweeps),
        }

    def ar_all_cores_speedup(self, context: int) -> float | None:
        """`ar` on all the cores ÷ `ar` on the target's, simulated at this context."""
        if self.all_cores_costs is None:
            return None
        own, on_all = (ar_duration(one.seconds, context, 1) for one in (self.costs, self.all_cores_costs))
        return own / on_all


class PairProfile(Stored):
    name: str
    created: str
    command: str
    setup: Setup
    costs: Costs
    cost_sweeps: list[Costs] = Field(default_factory=list)  # the repeats that `costs` is made from
    workloads: list[TaskTraces]  # none if the models had random weights
    hrad: HradSummary | None
    sampling: Sampling | None = None  # that `costs` were timed with, where no workload says so
    # Where the draft has CPU cores of its own: the costs with both models on all the cores, taking turns.
    all_cores_costs: Costs | None = None
    all_cores_cost_sweeps: list[Costs] = Field(default_factory=list)

    @property
    def timings(self) -> Timings:
        return Timings(self.costs, self.cost_sweeps, self.all_cores_costs, self.all_cores_cost_sweeps)

    @property
    def cost_sampling(self) -> Sampling:
        return self.workloads[0].task.sampling if self.workloads else self.sampling or Sampling()

    def cost_differences(self, setup: Setup, sampling: Sampling) -> list[str]:
        """Why its costs do not hold for this set-up and sampling, as "what: this, not that"."""
        timed, wanted = self.cost_sampling.describe(), sampling.describe()
        differences = self.setup.differences(setup)
        if timed != wanted:
            differences.append(f"{timed} decoding, not {wanted}")
        if setup.all_cores and self.all_cores_costs is None and not differences:
            differences.append("each model on its own cores only, not also on all the cores")
        return differences

    @property
    def seen_prompts(self) -> set[str]:
        """Digests of the prompts that a validation must not use."""
        seen = {digest for workload in self.workloads for digest in workload.prompt_digests}
        return seen.union(self.hrad.prompt_digests if self.hrad else ())

    @property
    def lookahead_shape(self) -> LookaheadShape | None:
        return recorded_shape(trace for workload in self.workloads for trace in workload.traces)

    def workload(self, task: str | None = None, sampling: Sampling | None = None) -> TaskTraces:
        """The newest workload of a task (by default the first task), with this sampling if there is one."""
        if not self.workloads:
            raise InputError(
                f"The pair {self.name} was timed with random weights, so it has costs and no traces. "
                "Give the acceptance with --alpha."
            )
        task = task or self.workloads[0].task.name
        found = [workload for workload in reversed(self.workloads) if workload.task.name == task]
        if not found:
            tasks = ", ".join(dict.fromkeys(workload.task.name for workload in self.workloads))
            raise InputError(f"The pair {self.name} has no traces for the task {task!r}. It has: {tasks}.")
        wanted = (sampling or found[-1].task.sampling).describe()
        return next((one for one in found if one.task.sampling.describe() == wanted), found[0])

    def hrad_caveats(self, settings: Settings, choices: Choices) -> list[Note]:
        if choices.for_method(settings.method)["hrad"] and not settings.hrad:
            return [NO_HRAD]
        # A γ that the search chose was chosen with these very signals.
        if settings.hrad and self.hrad and choices.gamma not in (None, self.hrad.gamma):
            return [
                remark(
                    "hrad_other_gamma",
                    f"H-RAD was trained for γ={self.hrad.gamma}, so it suits γ={settings.gamma} less well.",
                )
            ]
        return []


def extrapolations(costs: Costs, settings: Sequence[Settings], longest_context: int) -> list[Note]:
    """Where a prediction from measured costs reaches past what was measured."""
    reach = (
        ("Contexts", longest_context, costs.target.contexts[-1]),
        ("Passes", widest_pass(settings), costs.target.sizes[-1]),
        ("Lanes", widest_step(settings), costs.draft.sizes[-1]),
    )
    return [
        warning(
            f"{what.lower()}_extrapolated",
            f"{what} reach {needed} tokens but were profiled up to {profiled}, "
            "so their cost is extrapolated.",
        )
        for what, needed, profiled in reach
        if needed > profiled
    ]


def widest_pass(settings: Sequence[Settings]) -> int:
    return max(one.schedule.widest_pass for one in settings)


def widest_step(settings: Sequence[Settings]) -> int:
    """The most lanes in a step of the draft."""
    return max(1, *(most_lanes(one.schedule) for one in settings))
