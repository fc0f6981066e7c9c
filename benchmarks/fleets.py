"""A plan's deployment, built again to simulate all its replicas and both its pools together."""

from specbranch.analysis import Plan
from specbranch.analysis.capacity.choice import Choice
from specbranch.analysis.capacity.space import Layout, SearchSpace
from specbranch.analysis.estimate.resolved import Resolved
from specbranch.analysis.scenario.simulation import joined
from specbranch.sim.serving import Deployment


def rebuilt(found: Plan, choice: Choice) -> tuple[Resolved, Deployment]:
    space, role = SearchSpace(found.question), "decode" if choice.prefill_replicas else "both"
    drafts = (one.model_copy(update={"draft_gpus": choice.draft_gpus}) for one in space.drafts)
    draft = next((one for one in drafts if one.draft == choice.draft), None)
    family = space.family(Layout(choice.gpu, choice.tp, choice.dp_attention > 1, role), choice.method, draft)
    if choice.prefill_replicas:
        pool = Layout(choice.gpu, choice.prefill_tp, choice.prefill_dp_attention != 1, "prefill")
        family = space.paired(family, pool)
    (option,) = (one for one in family if one.settings.gamma == choice.gamma)
    option = option.changed(gamma_by_batch=choice.gamma_by_batch)
    prefill = option.prefill.deployment.share(choice.prefill_replicas) if option.prefill else None
    return option, joined(option.deployment.share(choice.replicas), prefill)
