"""What `predict` returns."""

from collections.abc import Sequence
from typing import Any, Literal

from pydantic import Field, SkipValidation

from ...sim.costs.placement import Drafter
from ...sim.methods.lookahead import Lookahead
from ...sim.methods.settings import Settings
from ...sim.methods.tree import Tree
from ...sim.records.metrics import Metrics
from ...sim.records.rounds import Run
from ...sim.serving.deployment import OnMiss
from ...sim.support.notes import Note
from ...sim.support.validated import Record
from ..estimate.costs import CostSource
from ..estimate.outlook import LIKELY
from ..evidence.acceptance import AcceptanceKind
from .closed_forms import Theory
from .ranking import BREAK_EVEN, WORTHWHILE, RankedMethod

Answer = Literal["yes", "barely", "probably", "probably not", "no"]
# A tree's figures are less sure than its chain's, so it must gain so much more to come first.
_LEADS = {Tree.name: 1.05}


class MethodPrediction(Theory, Metrics, Settings):
    speedup_stderr: float  # Monte Carlo noise only


class Prediction(Record):
    verdict: str = ""
    recommended: str  # on equal hardware
    alpha: float
    latency_ratio: float
    basis: str = ""  # where the acceptance and the costs come from
    results: list[MethodPrediction]
    notes: list[Note]
    simulations: SkipValidation[dict[str, Any]] = Field(
        default_factory=dict, exclude=True, repr=False
    )  # by method
    ranking: list[RankedMethod] = Field(default_factory=list)  # on equal hardware, best first
    is_ceiling: bool = False  # at unit costs, which real hardware does not reach
    # If the pair was also timed with both models on all the CPU cores: `ar` there ÷ `ar` on the target's,
    # and the serial methods there, each with its speedup over `ar` there.
    ar_all_cores_speedup: float | None = None
    all_cores_results: list[MethodPrediction] = Field(default_factory=list)

    @property
    def runs(self) -> dict[str, list[Run]]:
        """Each method's round records, for timelines. SimPy makes them, whatever gave the figures."""
        return {method: simulation.runs for method, simulation in self.simulations.items()}


class Placed(Record):
    """Who drafts for a method, and where."""

    drafter: Drafter | None
    draft: str | None  # a model's name, or else the drafter's own
    placement: Literal["shared", "own"]  # the target's GPUs, or more for the draft
    gpus: int  # in all
    draft_gpus: int
    on_miss: OnMiss | None
    deployable: bool  # whether the serving engine runs it
    hypothetical: bool = False  # a head that drafts beside the target, as none can today


class GpuResult(Placed, MethodPrediction):
    speedup_low: float  # the ends of a 90% interval
    speedup_high: float
    expected_speedup: float  # of the mean time, over what the acceptance may be. The search maximizes it
    chance_it_pays: float | None  # that it beats `ar` for each GPU
    tokens_per_round_low: float  # a 90% interval too
    tokens_per_round_high: float
    tokens_per_second: float  # what `speedup` compares
    output_throughput: float  # these three as `forecast` has them
    mean_tpot_ms: float
    mean_ttft_ms: float
    latency_ratio: float | None
    acceptance_source: str | None
    acceptance_kind: AcceptanceKind | None
    acceptance_is_typical: bool  # of the drafter, since nothing is known of this pair
    # The tokens a round at which a deployable method is as fast as `ar`. It may be more than γ allows.
    break_even_length: float | None

    def __hash__(self) -> int:
        return hash((Settings.__hash__(self), self.draft, self.draft_gpus))

    @property
    def expected_gain(self) -> float:
        """For each GPU."""
        return self.speedup_per_device * self.expected_speedup / self.speedup

    @property
    def answer(self) -> Answer:
        gain, chance = self.speedup_per_device, self.chance_it_pays or 0.0
        if chance >= LIKELY and gain >= BREAK_EVEN:
            return "yes" if gain >= WORTHWHILE else "barely"
        if self.is_advised:
            return "probably"
        could_gain = gain * self.speedup_high / self.speedup >= WORTHWHILE
        return "probably not" if could_gain and chance > 1 - LIKELY else "no"

    @property
    def is_advised(self) -> bool:
        return min(self.expected_gain, self.speedup_per_device) >= BREAK_EVEN


class GpuRanked(Placed, RankedMethod):
    pass


class GpuPrediction(Prediction):
    """For a named target on a named GPU. The serving simulator keeps no rounds, so `runs` is empty."""

    results: list[GpuResult]  # type: ignore[assignment]
    ranking: list[GpuRanked]  # type: ignore[assignment]
    placements: list[GpuResult]  # each method with each drafter, on shared GPUs and with its own
    target: str
    gpu: str
    tp: int
    engine: str
    concurrency: int
    prompt_tokens: float | None  # means
    output_tokens: float | None
    task: str | None
    temperature: float | None
    cost_source: CostSource
    acceptance_source: str | None  # of the leader's draft
    command: str | None = None  # that starts a server as recommended, if the engine runs that
    trial_command: str | None = None  # with the leader's draft, where that is worth a test but not advised
    caveats: list[Note] = Field(default_factory=list)  # the notes that bear on the leader
    outside_engine: str = ""  # a sentence on a better method that the engine lacks

    @property
    def leader(self) -> GpuResult | None:
        """The speculation that the verdict is about."""
        return leader_of(judged_of(self.placements))


def judged_of(results: Sequence[GpuResult]) -> list[GpuResult]:
    """The speculation, by its expected gain. A hypothetical one, or one with assumed passes, comes last."""
    speculative = [one for one in results if one.method != "ar"]
    grounded = [one for one in speculative if not (one.hypothetical or one.method == Lookahead.name)]
    return sorted(grounded or speculative, key=lambda one: -one.expected_gain / _LEADS.get(one.method, 1))


def leader_of(judged: Sequence[GpuResult]) -> GpuResult | None:
    """The best that can be deployed, or if there is none, the best."""
    return max(judged, key=lambda one: one.deployable, default=None)
