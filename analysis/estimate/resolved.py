"""A scenario with nothing left open, and the evidence that was chosen for it."""

from dataclasses import dataclass, field, replace
from functools import cached_property
from statistics import NormalDist
from typing import Any, Self

from ...sim.acceptance.recorded import UNLIMITED
from ...sim.costs.gpus import Gpu
from ...sim.costs.placement import LOOK_UPS
from ...sim.methods.settings import Settings
from ...sim.serving import Deployment, PositionAcceptance, Traffic, TrafficShape
from ...sim.serving.admission import BLOCK_TOKENS
from ...sim.support.notes import Note, warning
from ..evidence.acceptance import AcceptanceEstimate, of_alpha
from ..evidence.calibration import Calibration
from ..evidence.intervals import time_factors
from ..evidence.trees import TreeFit, as_chain, as_grown
from ..scenario.copies import copy_costs
from ..scenario.engines import engine_runs
from ..scenario.scenario import Scenario
from ..scenario.simulation import AnswerLengths, deployment_of, joined, longest_request, shape_of
from .costs import CostEstimate

CAUTIOUS_SHARE = 0.2  # of the servers that would accept less than a plan counts on
_HYPOTHETICAL = (
    "a head that drafts beside its target is hypothetical, since it reads the target's newest states. "
    "It is taken to accept as much without them, so its figures are a ceiling"
)
_TREE_FITTED = (
    "a tree's acceptance follows from public runs in SGLang, which verified at most 8 tokens and differ "
    "widely"
)


@dataclass(frozen=True, eq=False)
class Resolved:
    scenario: Scenario
    costs: CostEstimate
    gpu: Gpu | None = None
    watts: dict[str, Any] = field(default_factory=dict)  # as in `Deployment`
    calibration: Calibration | None = None
    known_acceptance: AcceptanceEstimate | None = None  # which a given α replaces
    tree_fit: TreeFit | None = None  # None if a tree would lose nothing against its chain
    trace: Traffic | None = None
    context_limit: int = UNLIMITED
    same_vocabulary: bool = True  # vLLM refuses a draft model whose vocabulary is only padded otherwise
    notes: tuple[Note, ...] = ()
    score: float = 0.0  # it is simulated at so many standard deviations above the median acceptance
    prefill: "Resolved | None" = None  # the replicas that read its prompts, where it only decodes

    def changed(self, **values: Any) -> Self:
        """Only for what the evidence does not depend on: a method's settings, α, and the load's level."""
        prefill = self.prefill and self.prefill.changed(**values)
        return replace(self, scenario=self.scenario.changed(**values), prefill=prefill)

    @property
    def cautious(self) -> Self:
        """At an acceptance that four servers in five reach. `changed` keeps that."""
        is_doubtful = self.accepted and any(self.accepted.deviations)
        return replace(self, score=NormalDist().inv_cdf(CAUTIOUS_SHARE)) if is_doubtful else self

    @property
    def likely(self) -> Self:
        """At the median acceptance, as `resolve` gives it."""
        return replace(self, score=0.0) if self.score else self

    @property
    def settings(self) -> Settings:
        return self.scenario.speculation.settings

    @property
    def gamma(self) -> int:
        return self.scenario.speculation.gamma

    @cached_property
    def accepted(self) -> AcceptanceEstimate | None:
        """For a tree, that of a chain with its tokens a round."""
        chain, speculation = self.accepted_of_chain, self.scenario.speculation
        if not (chain and self.settings.schedule.grows_tree) or speculation.drafter in LOOK_UPS:
            return chain
        if speculation.tree:
            return as_chain(chain, speculation.tree, self._fit)
        return as_grown(chain, self.settings, self._fit)

    @cached_property
    def accepted_of_chain(self) -> AcceptanceEstimate | None:
        speculation = self.scenario.speculation
        if speculation.drafter and speculation.alpha is not None:
            return of_alpha(speculation.alpha, speculation.gamma if speculation.is_serial else None)
        return self.known_acceptance

    @cached_property
    def acceptance(self) -> PositionAcceptance | None:
        """As the simulator takes it, which grows only the trees whose shape varies."""
        chain = self.accepted_of_chain
        if not (chain and self.settings.schedule.grows_tree) or self.scenario.speculation.tree:
            return self._at_score
        found = chain.at(self.score)
        return self._fit.applied_to(found, self.gamma) if self._fit else found

    @cached_property
    def _fit(self) -> TreeFit | None:
        """With one lane, a tree is a chain."""
        schedule, tree = self.settings.schedule, self.scenario.speculation.tree
        branches = max(schedule.most_nodes, tree.verified_tokens - 1 if tree else 0) > self.gamma
        return self.tree_fit if branches else None

    @cached_property
    def _at_score(self) -> PositionAcceptance | None:
        return self.accepted and self.accepted.at(self.score)

    def tokens_per_round(self, gamma: int | None = None) -> float:
        """Of a serial round at its γ or at another, on long answers."""
        return (
            self._at_score.tokens_per_round(self.gamma if gamma is None else gamma) if self._at_score else 1.0
        )

    @property
    def tokens_range(self) -> tuple[float, float] | None:
        """A 90% interval of the tokens a round at its γ, on long answers."""
        return self.accepted and self.accepted.range_at(self.gamma)

    @cached_property
    def deployment(self) -> Deployment:
        """Of its own pool, which is one replica unless the scenario has more."""
        share, fields = self.accepted and self.accepted.proposed_share, copy_costs(self.scenario, self.gpu)
        step = self.costs.step
        step = self._fit.added_to(step) if self._fit else step
        return deployment_of(
            self.scenario, step, self.costs.cache, self.acceptance, share, **fields, **self.watts
        )

    @cached_property
    def fleet(self) -> Deployment:
        """With the pool that reads its prompts."""
        return joined(self.deployment, self.prefill.deployment if self.prefill else None)

    @cached_property
    def traffic(self) -> TrafficShape | Traffic:
        workload = self.scenario.workload
        answers = self.calibration.lengths(workload.task) if self.calibration else AnswerLengths()
        return self.trace or shape_of(workload, answers)

    @cached_property
    def deployable(self) -> bool:
        """Whether the engine that was asked for runs it."""
        runs = engine_runs(self.scenario) and (not self.prefill or self.prefill.deployable)
        return runs and (self.same_vocabulary or self.scenario.server.is_own)

    @cached_property
    def longest_request(self) -> int:
        """That its cache surely holds. vLLM keeps one block of it empty."""
        sure = self.deployment.model_copy(update={"kv_cache_tokens": self.costs.cache.sure_tokens})
        own = sure.longest_request - BLOCK_TOKENS
        return min(own, self.prefill.longest_request) if self.prefill else own

    @property
    def holds_requests(self) -> bool:
        """If not, the simulator shortens the longest, which a server would refuse."""
        return longest_request(self.traffic, self.context_limit) <= self.longest_request

    @property
    def doubt(self) -> tuple[float, float]:
        """How far the tokens a round may be off, as factors."""
        if not (self.acceptance and (ends := self.tokens_range)):
            return 1.0, 1.0
        simulated = self.tokens_per_round()
        return ends[0] / simulated, ends[1] / simulated

    @property
    def time_factors(self) -> tuple[float, float]:
        """The ends of a 90% interval ÷ a time."""
        return time_factors(self.costs.bases, self.doubt)

    def caveats_at(self, batch: int, step_tokens: int = 0) -> list[Note]:
        """Where it goes beyond its evidence."""
        context = self.scenario.workload.mean_context
        beyond = self.costs.reach.exceeded_by(batch, step_tokens, context, self.gamma)
        return [*self.costs.caveats, *beyond, *self._method_caveats]

    @property
    def _method_caveats(self) -> list[Note]:
        speculation, accepted = self.scenario.speculation, self.accepted
        if speculation.is_hypothetical:
            return [warning("hypothetical", _HYPOTHETICAL)]
        if not (accepted and self._fit):
            return []
        is_measured = any(one.tree == speculation.tree for one in accepted.trees)
        return [] if is_measured else [warning("tree_fitted", _TREE_FITTED)]
