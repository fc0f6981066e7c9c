"""The paper beside our runs on GPUs and our simulations of its pairs, in words and tables."""

from collections.abc import Sequence
from statistics import median

from ...sim.costs.model_catalog import catalogued_name
from ...sim.costs.tables import Costs
from ...sim.profiles.profile import Setup
from ..paper.published import ASSUMED_K_MAX, PublishedPair, Reproduction, load_paper
from ..prediction.ranking import AS_THE_PAPER_COUNTS, ON_EQUAL_HARDWARE
from .claims import SOURCES, Claim, check_claims, claims_sentence
from .gpu_results import SCRIPT_EXPLAINED, GpuResults, shares_a_gpu
from .tables import ABSENT, Row

LATENCY_RATIOS = (
    "c is the time of a target pass ÷ that of a draft step, so a higher c leaves more to gain. The paper's "
    "figures come without it. For its pairs we estimate c from the models' shapes, in plain PyTorch on its "
    "GPUs, and our simulations of its figures assume that. Its PEARL speedups set a minimum, since PEARL "
    "cannot be more than c times as fast as no speculation."
)
_METHOD = (
    "α is fitted so that PEARL's exact closed form, at its best γ, gives the published speedup. SpecBranch "
    "is then simulated at that α, with γ and ε optimized. Assumed: unit costs, one device for each model, "
    f"k_max = {ASSUMED_K_MAX}, and a draft whose confidence and H-RAD tell as much as those of the shipped "
    "SmolLM2 pair."
)
ASSUMPTIONS = (
    f"{_METHOD} c is an estimate from the models' shapes, as plain PyTorch would run them, without CUDA "
    "graphs or tensor parallelism."
)
_NOT_IN_THE_PAPER = "not in the paper"
_COMPARED = {"ar", "pearl", "specbranch"}


def gpu_claims(results: GpuResults) -> list[Claim]:
    """Empty, if no report has the methods that the claims are about."""
    reports = [one for one in results.reports if _COMPARED.issubset(one.measurement.line_up)]
    return check_claims(reports) if reports else []


def answer_on(results: GpuResults, claims: list[Claim]) -> str:
    if not claims:
        return f"No claim was tested on {results.hardware}: SpecBranch was not timed against PEARL there."
    return claims_sentence(claims, f"On {results.hardware}, with scripted acceptance")


def placement_sentence(results: GpuResults) -> str:
    """It can undo a verdict, so it belongs beside the answer."""
    shared = sum(shares_a_gpu(report.measurement.setup) for report in results.reports)
    if not shared:
        return "The draft had a device of its own, as in the paper."
    cases = "" if shared == len(results.reports) else f" in {shared} of {len(results.reports)} cases"
    return (
        f"Both models shared one GPU{cases}, where the paper gave them separate ones. PEARL and SpecBranch "
        "draft while the target verifies, so here the two models compete for that GPU, and a verdict may "
        "differ with a second one."
    )


def scope() -> str:
    return (
        f"{SCRIPT_EXPLAINED} The script also gave the draft's confidence and H-RAD's predictions, assumed to "
        "be as informative as those of the shipped SmolLM2 pair. The best draft length and the memory are "
        "simulated from what was timed. Lookahead has no draft to script, so it was not run. "
        "What a script cannot judge is judged only on CPUs, with real weights. The paper "
        f"measured real weights on {load_paper().hardware}. {SOURCES}"
    )


def latency_ratio_table(found: Sequence[GpuResults]) -> list[Row]:
    return [
        {
            "pair": setup.short_label,
            "hardware": results.hardware,
            "c, measured": f"{latency_ratio:.1f}",
            "c, estimated for the paper's set-up": f"{pair.latency_ratio:.1f}" if pair else _NOT_IN_THE_PAPER,
            "least c that the paper's speedups need": f"{pair.lowest_latency_ratio:.1f}" if pair else ABSENT,
        }
        for results in found
        for setup, latency_ratio in _latency_ratios(results)
        for pair in [_published(setup)]
    ]


def timing_sentence(pair: PublishedPair, found: Sequence[GpuResults]) -> str:
    """What we measured of one of the paper's pairs."""
    timed = [
        f"c = {latency_ratio:.1f} on {results.hardware}"
        for results in found
        for setup, latency_ratio in _latency_ratios(results)
        if _published(setup) == pair
    ]
    if not timed:
        return "We did not measure this pair."
    return f"We timed this pair only with random weights, and measured {' and '.join(timed)}."


def reproduction_sentence(found: list[Reproduction]) -> str:
    errors = [one.error for one in found]
    return (
        f"From the paper's PEARL figures alone, the simulator predicts its SpecBranch figures with errors of "
        f"{min(errors):+z.0%} to {max(errors):+z.0%} (median size {median(map(abs, errors)):.0%})."
    )


def assumptions(is_c_given: bool) -> str:
    return f"{_METHOD} c is the one that you gave." if is_c_given else ASSUMPTIONS


def on_equal_hardware(speedup: float) -> float:
    """Of a parallel method in the paper, where each model is assumed to have one device."""
    return speedup / Costs.unit(1).device_ratio


def reproduction_table(found: list[Reproduction], is_c_given: bool = False) -> list[Row]:
    paper, equal = f"published, {AS_THE_PAPER_COUNTS}", f"published, {ON_EQUAL_HARDWARE}"
    return [
        {
            "task": one.task,
            "c, given" if is_c_given else "c, estimated": f"{one.latency_ratio:g}",
            f"PEARL, {paper}": f"{one.pearl:.2f}×",
            "α, fitted": f"{one.alpha:.2f}",
            f"SpecBranch, simulated, {AS_THE_PAPER_COUNTS}": f"{one.predicted:.2f}×",
            f"SpecBranch, {paper}": f"{one.specbranch:.2f}×",
            "error": f"{one.error:+z.1%}",
            f"PEARL, {equal}": f"{on_equal_hardware(one.pearl):.2f}×",
            f"SpecBranch, {equal}": f"{on_equal_hardware(one.specbranch):.2f}×",
        }
        for one in found
    ]


def _latency_ratios(results: GpuResults) -> list[tuple[Setup, float]]:
    """A pair's plainest report gives its c, or else its profile does."""
    profiles = sorted(results.profiles, key=lambda one: not one.cost_sampling.greedy)
    measured = [(one.measurement.setup, one.latency_ratio) for one in results.reports]
    measured += [(one.setup, one.costs.latency_ratio()) for one in profiles]
    by_pair: dict[str, tuple[Setup, float]] = {}
    for setup, latency_ratio in measured:
        by_pair.setdefault(setup.short_label, (setup, latency_ratio))
    return list(by_pair.values())


def _published(setup: Setup) -> PublishedPair | None:
    models = catalogued_name(setup.draft), catalogued_name(setup.target)
    return next((one for one in load_paper().pairs if (one.draft_model, one.target_model) == models), None)
