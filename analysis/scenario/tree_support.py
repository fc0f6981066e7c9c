"""Which trees SGLang drafts, by the source of 1.0.1. vLLM 0.36 drafts none."""

from ...sim.costs.model_catalog import catalogued_config
from ..readers.statistics import MTP
from .catalogs import architecture_at_hand, shipped_gpus
from .scenario import Scenario


def tree_obstacle(scenario: Scenario) -> str | None:
    """What keeps a serving engine from its tree, if it has one."""
    server, speculation, *_ = scenario
    if scenario.workload.is_benchmark or not speculation.settings.schedule.is_sglangs_tree:
        return None
    if not (shape := speculation.tree):
        return "it has no ε, and drafts one shape in every round"
    if server.runs_in != "sglang":
        return "of the serving engines, only SGLang is known to draft trees"
    if speculation.drafter == "mtp" and speculation.draft != MTP:
        return "it is not known to draft a tree with this head"
    gamma, lanes, verified = shape
    if verified > (most := 1 + lanes + (gamma - 1) * lanes**2):
        return f"a tree of this depth and these lanes has only {most} tokens to verify"
    if verified < 2 or (lanes == 1 and verified < most):
        return "it verifies at least one draft token, and all those of a chain"
    target, gpu = architecture_at_hand(server.target), shipped_gpus().get(server.gpu or "")
    if target and target.latent_layers and target.window:
        return "it drafts no tree with sparse attention"
    is_gpt_oss = (catalogued_config(server.target or "") or {}).get("model_type") == "gpt_oss"
    if gpu and gpu.kin == "blackwell" and (is_gpt_oss or (target and target.latent_layers)):
        return "its attention kernel for this model on Blackwell takes no tree"
    return "on AMD it would verify a tree greedily, whatever the temperature" if gpu and gpu.is_amd else None
