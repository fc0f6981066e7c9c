"""Would H-RAD add more speed with other inputs or other thresholds? Writes benchmarks/hrad_study.json.

    python benchmarks/hrad_study.py PAIR PROMPTS RECORDINGS

PAIR was profiled on PROMPTS with `--recordings RECORDINGS`. Each variant learns from the profile's training
prompts, and is judged on its traced ones.
"""

import json
import sys
from collections.abc import Callable
from pathlib import Path

import numpy as np

from specbranch.analysis import read_prompts
from specbranch.engine import Engine
from specbranch.engine.hrad import training
from specbranch.engine.measure.checkpoint import Checkpoint
from specbranch.engine.measure.profiling import MeasurementJob
from specbranch.engine.measure.recording import Recording
from specbranch.engine.runners.base import FEATURE_LAYERS
from specbranch.sim import Choices, Costs, Trace, best_settings, load_pair, simulate
from specbranch.sim.acceptance.signals import hrad_labels
from specbranch.sim.profiles.profile import prompt_digest
from specbranch.sim.support.progress import silent

RESULTS = Path(__file__).with_suffix(".json")
# A few columns among thousands would be drowned, so the draft's figures are repeated.
_REPEATS = 64


def parts(recording: Recording) -> list[np.ndarray]:
    """Each hidden layer, and then the embedding."""
    return np.hsplit(recording.answer.features, FEATURE_LAYERS + 1)


def draft_figures(trace: Trace, ahead: int) -> np.ndarray:
    """Confidence and entropy `ahead` positions on, and whether the newest token was an accepted one."""
    columns = [np.roll(trace.confidence, -ahead), np.roll(trace.entropy, -ahead), np.equal(trace.rank, 0)]
    return np.tile(np.column_stack(columns), _REPEATS).astype(np.float16)


INPUTS: dict[str, Callable[[Recording], list[np.ndarray]]] = {
    "four layers and the embedding (the paper's, and ours)": parts,
    "the last layer and the embedding": lambda one: parts(one)[-2:],
    "the embedding alone": lambda one: parts(one)[-1:],
    "the paper's, and how the draft fared at the newest token": lambda one: [
        *parts(one),
        draft_figures(one.trace, 0),
    ],
    "the same, but the draft's confidence at the next token": lambda one: [
        *parts(one),
        draft_figures(one.trace, 1),
    ],
}


def read_recordings(pair: str, prompts: str, folder: str) -> list[list[Recording]]:
    """Those that trained H-RAD, and those that gave the profile's traces."""
    profile = load_pair(pair).profile
    assert profile.hrad
    by_digest = {prompt_digest(prompt): prompt for prompt in read_prompts(prompts)}
    with Engine(pair=pair) as engine:
        job = MeasurementJob(engine.models, profile.workloads[0].task, 0, Checkpoint(Path(folder)), silent)
        return [
            [one for one in job.record("", [by_digest[name] for name in digests]) if len(one.trace) > 1]
            for digests in (profile.hrad.prompt_digests, profile.workloads[0].prompt_digests)
        ]


def main(pair: str, prompts: str, folder: str) -> None:
    profile = load_pair(pair).profile
    assert profile.hrad
    examples, judged = read_recordings(pair, prompts, folder)
    gamma, traces = profile.hrad.gamma, [one.trace for one in judged]
    costs = {"measured": profile.costs, "unit": Costs.unit(profile.costs.latency_ratio())}

    def speedup(name: str, signalled: list[Trace], hrad: bool = True) -> float:
        settings = best_settings("specbranch", Choices(hrad=hrad), costs[name], signalled)
        return simulate(settings, costs[name], signalled, executor="compiled").speedup

    plain = {name: speedup(name, traces, hrad=False) for name in costs}
    rows = []
    for inputs, choose in INPUTS.items():
        given, tested = (
            [one._replace(answer=one.answer._replace(features=np.hstack(choose(one)))) for one in group]
            for group in (examples, judged)
        )
        learned, held_out = training.split(given)
        hrad = training.fit(learned, held_out, gamma, seed=0)
        accuracy, majority = training.accuracies(hrad, tested, gamma)
        gains, bias = {}, hrad.classes.bias.clone()
        for name in costs:
            for thresholds in ("likeliest class", "tuned"):
                hrad.classes.bias.copy_(bias)
                if thresholds == "tuned":
                    signalled = training.signalled(held_out, training.logits_of(hrad, held_out))
                    settings = best_settings("specbranch", Choices(), costs[name], signalled)
                    training.tune_thresholds(hrad, held_out, settings, costs[name], seed=0)
                signalled = training.signalled(tested, training.logits_of(hrad, tested))
                gains[f"{name} costs, {thresholds}"] = speedup(name, signalled) / plain[name] - 1
        rows.append({"inputs": inputs, "accuracy": accuracy, "gains": gains})
        print(rows[-1], flush=True)

    perfect = [trace.with_signal(hrad_labels(trace.rank, gamma).tolist()) for trace in traces]
    gains = {f"{name} costs, likeliest class": speedup(name, perfect) / plain[name] - 1 for name in costs}
    rows.append({"inputs": "an oracle that knows the label", "accuracy": 1.0, "gains": gains})
    study = {"pair": pair, "gamma": gamma, "majority_accuracy": majority, "variants": rows}
    RESULTS.write_text(json.dumps(study, indent=1) + "\n")


if __name__ == "__main__":
    main(*sys.argv[1:])
