"""A benchmark's row or a server's log, as a scenario."""

from typing import Any

from ...sim.methods.base import MAX_LANES
from ...sim.methods.settings import Settings
from ...sim.methods.table import BUILT_IN
from ...sim.methods.tree import Tree
from ...sim.support.errors import InputError
from ..options import COLUMNS, LayoutOptions
from ..readers.statistics import SSD, BenchmarkRun, ServerSetup, is_random_text
from .drafters import drafter_of
from .scenario import Scenario, scenario_of, settings_for

SET_LENGTH_SPREAD = 0.07  # of a benchmark that asks for random text of about one length
_SSD_FAN_OUT = 3
_AS_THEY_ARE: tuple[str, ...] = (
    "draft_layers",
    "gamma_by_batch",
    "alpha",
    "requests",
)
_AS_THEY_ARE += tuple(LayoutOptions.model_fields)


def scenario_of_setup(setup: ServerSetup) -> Scenario:
    values = {
        name: getattr(setup, COLUMNS.get(name, name))
        for name in ("target", "gpu", "tp", "engine_version", *COLUMNS)
    }
    if setup.has_drafter:
        drafter = drafter_of(setup.method, setup.draft)
        values |= {"drafter": drafter, "draft": setup.draft or (None if drafter == "model" else drafter)}
        values["draft_gpus"] = getattr(setup, "draft_gpus", None)
    return scenario_of(setup).changed(**values)


def scenario_of_run(run: BenchmarkRun) -> Scenario:
    values: dict[str, Any] = {name: getattr(run, name) for name in _AS_THEY_ARE}
    values |= {"rate": run.request_rate, "task": run.dataset, "is_benchmark": True}
    values |= {"settings": _settings(run), "on_miss": "redraft" if run.redrafts else "skip"}
    if not run.requests and (run.total_input_tokens or run.total_output_tokens):
        raise InputError("Token totals need the number of requests.")
    values |= {f"{side}_tokens": mean_tokens(run, side) for side in ("input", "output")}
    values["has_totals"] = bool(run.total_output_tokens and not run.output_tokens)
    scenario = scenario_of_setup(run).changed(**values)
    if run.output_tokens and is_random_text(run.dataset):
        scenario = scenario.filled(length_spread=SET_LENGTH_SPREAD)
    return scenario.filled(draft_gpus=1) if run.method == SSD else scenario


def mean_tokens(run: BenchmarkRun, side: str) -> float | None:
    """Of its "input" or its "output"."""
    total = getattr(run, f"total_{side}_tokens")
    return total / run.requests if total and run.requests else getattr(run, f"{side}_tokens")


def _settings(run: BenchmarkRun) -> Settings:
    """`ssd` verifies k tokens and bets on the one after them, so its γ is k + 1."""
    if tree := run.tree:
        return settings_for(Tree.name, tree.gamma, lanes=tree.lanes, verified_tokens=tree.verified_tokens)
    method, gamma, lanes = BUILT_IN[run.our_method], run.k, run.lanes
    if run.method == SSD:
        gamma += 1
        lanes = lanes or min(MAX_LANES, gamma * (run.fan_out or _SSD_FAN_OUT))
    chosen = {name: lanes for name in ("lanes", "k_max") if lanes and name in method.settings}
    return settings_for(method.name, gamma, "redraft" if run.redrafts else "skip", **chosen)
