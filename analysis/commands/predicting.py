"""`predict`: each method's speedup, from α and c, from a pair's profile, or from a target and a GPU."""

from dataclasses import replace
from functools import partial
from typing import Any

from ...sim.acceptance.alpha_model import AlphaModel
from ...sim.methods.keywords import choices_for, only_settings, takes_settings
from ...sim.methods.lookup import Methods, method_named, parse_methods
from ...sim.methods.settings import Choices
from ...sim.pipeline.simulation import Simulation
from ...sim.profiles.store import load_pair
from ...sim.support.notes import Note, flag_of, warning
from ..estimate.sources import Sources
from ..options import takes_options
from ..prediction.answer import Prediction
from ..prediction.drafters import methods_for
from ..prediction.from_files import with_alpha, with_target
from ..prediction.gpu_prediction import predict_on_gpus
from ..prediction.on_gpus import GpuPredictor
from ..prediction.options import PredictOptions
from ..prediction.rounds import RoundSimulator, simulate_each
from ..readers.evidence import Evidence, Files
from ..reports.gpu_verdict import worded
from ..reports.verdict import CEILING, SpeedupVerdict


@takes_settings()
@takes_options(PredictOptions)
def predict(
    alpha: float | None = None,
    latency_ratio: float | None = None,
    *,
    imports: Files = None,
    method: Methods = None,
    **keywords: Any,
) -> Prediction:
    """Simulate each method: by name, or the class or file of your own. Settings left out are optimized.

    The verdict ranks them on equal hardware. At unit costs, every speedup is a ceiling.

    A `pair` supplies traces and measured costs. Beside it, `alpha` replaces the traces and `latency_ratio`
    replaces the costs; `task` and the sampling options choose among its traces, and `prompt_tokens` asks
    about prompts of another length. `round_overhead` (in draft steps) and `shared_device` add to unit costs.

    `imports` are files that `read` reads, with `gamma` for a log that needs it. Statistics give α, of
    `draft` if they cover several, and a trace gives a pair's `prompt_tokens`. With no `pair` and no
    `latency_ratio`, they also give the target and its set-up.

    With a `target` and a `gpu`, the costs follow from the models' shapes, for `concurrency` requests at a
    time, and the answer is a `GpuPrediction`. It tries `draft` or `drafter`, or else what the target has.
    Acceptance comes from `alpha` or `acceptance_length`, from `imports`, or else from a model of published
    figures, for the kind of traffic that `task` names and for `temperature`.
    """
    methods = parse_methods(method)
    options, settings = PredictOptions.split(keywords | {"alpha": alpha, "latency_ratio": latency_ratio})
    choices = choices_for(only_settings(settings, methods), methods)
    options = options.with_length_as_alpha(choices.gamma)
    sources = Sources(Evidence.read(imports, choices.gamma))
    options = with_target(options, sources)
    options.require_consistent()
    if options.target:
        found = predict_on_gpus(GpuPredictor(options, sources, choices.gamma), methods, choices)
        unread = _unread(choices, [one.method for one in found.results])
        return worded(
            found.model_copy(update={"notes": found.notes + unread, "caveats": found.caveats + unread})
        )
    options = with_alpha(options, sources, choices.gamma)
    simulator = RoundSimulator(options, None if options.pair is None else load_pair(options.pair).profile)
    methods = methods_for(methods, options.drafter)
    return _by_rounds(simulator, methods, choices, sources.files.notes + _unread(choices, methods))


def _unread(choices: Choices, methods: list[str]) -> list[Note]:
    read = {"gamma", "hrad", *(name for method in methods for name in method_named(method).settings)}
    flags = [
        flag_of(name) for name, value in choices.keywords.items() if value is not None and name not in read
    ]
    return [warning("not_read", f"No method that was simulated reads {' or '.join(flags)}.")] if flags else []


def _by_rounds(
    simulator: RoundSimulator, methods: list[str], choices: Choices, notes: list[Note]
) -> Prediction:
    found = [simulate_each(simulator.placements(name), name, choices) for name in methods]
    simulations = [own.simulation for own, *_ in found]
    on_all_cores = [one.simulation for _, *others in found for one in others]
    notes = notes + simulator.notes([one.settings for one in simulations], choices)
    if all_cores := simulator.on_all_cores:
        notes += all_cores.notes([one.settings for one in on_all_cores], choices)
    verdict = _verdict(simulator, simulations, on_all_cores)
    return Prediction(
        verdict=verdict.sentence,
        recommended=verdict.recommended,
        alpha=simulator.alpha,
        latency_ratio=simulator.latency_ratio,
        basis=_basis(simulator),
        results=[own.result for own, *_ in found],
        notes=list(dict.fromkeys(notes)),
        ranking=list(verdict.ranking),
        is_ceiling=not simulator.has_measured_costs,
        ar_all_cores_speedup=simulator.hardware.ar_all_cores_speedup,
        all_cores_results=[one.result for _, *others in found for one in others],
        simulations={
            one.settings.method: replace(one, make_runs=partial(simulator.reference_runs, one.settings))
            for one in simulations
        },
    )


def _verdict(
    simulator: RoundSimulator, simulations: list[Simulation], on_all_cores: list[Simulation]
) -> SpeedupVerdict:
    hardware = simulator.hardware
    entries = list(map(simulator.ranked, simulations))
    if all_cores := simulator.on_all_cores:
        entries += map(all_cores.ranked, on_all_cores)
    grounded = [one for one in entries if not simulator.is_assumed(one)]
    judged = grounded if any(one.method != "ar" for one in grounded) else entries
    untimed = ""
    if hardware.cores and hardware.ar_all_cores_speedup is None:
        untimed = (
            f"This profile did not time the target alone or the serial methods on {hardware.all_cores}; "
            "profile --retime adds that."
        )
    evidence = "simulated" if simulator.has_measured_costs else CEILING
    return SpeedupVerdict(hardware.rank(judged), hardware, evidence, untimed)


def _basis(simulator: RoundSimulator) -> str:
    acceptance, costs, traces = "acceptance drawn from α", "unit costs", simulator.traces
    if simulator.workload and not isinstance(simulator.acceptance, AlphaModel):
        acceptance = f"{len(traces)} traces of {simulator.workload.task.name}"
    if simulator.profile and simulator.has_measured_costs:
        costs = f"costs measured on {simulator.profile.setup.describe()}"
        if not simulator.workload:
            costs += (
                f", with random weights. Requests are assumed to have {traces[0].prompt_tokens} "
                f"prompt tokens and {len(traces[0])} new ones"
            )
    return f"Simulated with {acceptance} and {costs}."
