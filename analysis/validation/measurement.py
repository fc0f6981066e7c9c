"""The raw measurement of a validation: its settings, costs, traces and timed runs."""

from collections.abc import Sequence
from typing import Final, Self

from pydantic import Field, model_validator

from ...sim.acceptance.recorded import Trace
from ...sim.costs.tables import Costs
from ...sim.methods.settings import Settings
from ...sim.profiles.profile import Setup, Task
from ...sim.records.rounds import Run
from ...sim.support.notes import Note
from ...sim.support.validated import Record
from .load.records import LoadMeasurement
from .stalls import Stalls

# The second `ar` run of each prompt, which gives the noise floor.
AR_AGAIN = "ar_again"
# `ar` with the draft's CPU cores added to the target's: what the same machine does without speculation.
AR_ALL_CORES = "ar_all_cores"
# Whatever shows a run on random weights says this.
SCRIPTED: Final = "scripted acceptance"


def line_up(settings: Sequence[Settings], neighbours: Sequence[Settings]) -> dict[str, Settings]:
    """The settings to time, by the names that their runs are kept under."""
    return {one.method: one for one in settings} | {f"{one.method} γ={one.gamma}": one for one in neighbours}


def all_cores_name(name: str) -> str:
    """What a run with both models on all the cores is kept under."""
    return f"{name}_all_cores"


class Divergence(Record):
    """Where a greedy answer first differs from `ar`'s."""

    position: int
    logit_gap: float  # between `ar`'s two best tokens there; near 0 means a tie that rounding decided


class TimedRun(Record):
    run: Run
    ttft_s: float
    divergence: Divergence | None
    joules: float | None = None  # the run's seconds × the method's watts, by the GPUs' counters
    peak_memory_bytes: int | None = None  # on GPUs, weights included


class AllCoresMeasurement(Record):
    """The serial methods with both models on all the CPU cores. Fields are as in `Measurement`."""

    settings: list[Settings] = Field(min_length=1)
    neighbours: list[Settings] = Field(default_factory=list)
    costs: Costs
    cost_sweeps: list[Costs] = Field(default_factory=list)
    concurrent_costs: list[Costs] = Field(default_factory=list)

    @property
    def line_up(self) -> dict[str, Settings]:
        return line_up(self.settings, self.neighbours)


class Measurement(Record):
    """All that was measured. The comparison can be made again from this alone, on any machine."""

    created: str
    command: str
    pair: str
    setup: Setup
    task: Task
    seed: int
    settings: list[Settings] = Field(min_length=1)
    neighbours: list[Settings] = Field(default_factory=list)  # the fastest method, at other γ
    costs: Costs  # timed before the runs, as a rule by the profile
    cost_sweeps: list[Costs] = Field(default_factory=list)  # the repeats that `costs` is made from
    profile_traces: list[Trace] = Field(min_length=1)
    prompt_digests: list[str]
    traces: list[Trace] = Field(min_length=1)  # of the validation prompts, recorded apart from the timed runs
    timed: list[dict[str, TimedRun]]  # for each prompt, by the names of `line_up`
    # For each prompt, costs that were timed on random tokens in turns with its runs.
    concurrent_costs: list[Costs] = Field(default_factory=list)
    notes: list[Note]
    # With random weights: the α that the script was drawn at. `traces` then holds the script.
    scripted_alpha: float | None = Field(default=None, ge=0, le=1)
    all_cores: AllCoresMeasurement | None = None  # its runs are in `timed`, by `all_cores_name`
    loads: list[LoadMeasurement] = Field(default_factory=list)  # by rising concurrency
    stalls: Stalls | None = None  # of `timed`. None in a report from before they were counted

    @model_validator(mode="after")
    def _is_complete(self) -> Self:
        methods = {"ar", AR_AGAIN, *self.line_up}
        methods |= {AR_ALL_CORES} & {name for by_method in self.timed for name in by_method}
        if self.all_cores:
            methods |= {AR_ALL_CORES, *map(all_cores_name, self.all_cores.line_up)}
        if [set(by_method) for by_method in self.timed] != [methods] * len(self.traces):
            raise ValueError("each prompt should have a trace and a timed run of each method")
        if any(
            one and len(one.concurrent_costs) not in (0, len(self.traces)) for one in (self, self.all_cores)
        ):
            raise ValueError("each prompt should have its concurrent costs")
        return self

    @property
    def is_scripted(self) -> bool:
        return self.scripted_alpha is not None

    @property
    def compares_text(self) -> bool:
        return self.task.sampling.greedy and not self.is_scripted

    @property
    def all_stalls(self) -> Stalls | None:
        """Alone and under load."""
        under_load = [load.stalls for load in self.loads if load.stalls]
        return self.stalls and Stalls.summed([self.stalls, *under_load])

    @property
    def evidence(self) -> str:
        return f"measured with {SCRIPTED}" if self.is_scripted else "measured"

    @property
    def label(self) -> str:
        return f"{self.setup.short_label}, {self.task.label}"

    @property
    def line_up(self) -> dict[str, Settings]:
        return line_up(self.settings, self.neighbours)

    @property
    def on_all_cores(self) -> "Measurement | None":
        """The runs on all the cores as a measurement of their own, whose baseline is `ar` there."""
        if self.all_cores is None:
            return None
        names = {name: all_cores_name(name) for name in ("ar", *self.all_cores.line_up)}
        names[AR_AGAIN] = AR_ALL_CORES
        timed = [{name: by_method[kept] for name, kept in names.items()} for by_method in self.timed]
        return self.model_copy(update=dict(self.all_cores) | {"timed": timed, "all_cores": None})

    def runs(self, method: str) -> list[Run]:
        return [by_method[method].run for by_method in self.timed]
