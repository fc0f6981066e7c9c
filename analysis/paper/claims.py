"""The claims of the SpecBranch paper, each tested on the shipped measurements by a stated rule."""

from collections.abc import Callable, Iterator, Sequence
from math import ceil
from typing import NamedTuple

import numpy as np

from ...sim.acceptance.statistics import column, was_drafted
from ...sim.methods.lookup import plain_name
from ...sim.records.metrics import accepted_length_shares
from ..reports.tables import ABSENT, Row, with_interval
from ..validation.bootstrap import paired_totals, speedup_interval, speedup_of
from ..validation.report import ValidationReport
from .evidence import POORLY_ALIGNED, WELL_ALIGNED, ClaimEvidence
from .published import load_paper

SOURCES = (
    "The claims are quoted from published summaries of the paper, and the rules that decide them are this "
    "project's."
)
SCOPE = (
    "The paper measured models of 7B to 70B parameters on A100 GPUs. These cases are small models on two CPU "
    "cores, where a wider pass takes longer, so a claim that fails here may still hold there. Unit costs, "
    f"at which width and lanes are free, come nearer to a GPU. {SOURCES}"
)
ON_CPUS = "On two CPU cores, with real weights"
# A case's figures, and whether the claim holds there. None means that the claim says nothing about it.
Finding = tuple[Row, bool | None]
_GEOMETRIC_GAMMA = 6
_EPSILONS = (0.1, 0.2, 0.3, 0.4, 0.5, 0.6, 0.7, 0.8, 0.9)
_BRANCH_COUNTS = (2, 4, 8, 16)
_COUNTED = "Joules are measured by the GPU's energy counter."
_MODELLED = (
    "These CPUs have no energy counter, so joules are modelled, from measured busy and idle times and "
    "assumed watts."
)


class _Lack(NamedTuple):
    """Why the cases cannot judge a claim."""

    needs: str
    reason: str
    has_figures: bool = False  # that are still worth showing


_REAL_ACCEPTANCE, _TRAINED_HRAD = "real acceptance", "a trained H-RAD"


class Claim(NamedTuple):
    title: str
    published: str
    rule: str
    rows: list[Row]
    held: int
    tested: int
    needs: str = ""  # what the cases lack, if they cannot judge it

    @property
    def verdict(self) -> str:
        if self.needs:
            return f"not judged (needs {self.needs})"
        if not self.tested:
            return "not tested"
        word = "held" if self.held == self.tested else "held in part" if self.held else "did not hold"
        return f"{word} ({self.held} of {self.tested})"


def check_claims(reports: Sequence[ValidationReport]) -> list[Claim]:
    """The reports must have PEARL and SpecBranch, and be all of real weights or all scripted."""
    cases = list(map(ClaimEvidence, reports))
    is_scripted = any(case.measurement.is_scripted for case in cases)
    metered = [case for case in cases if case["specbranch"].measured.energy_source == "measured"]
    leads = [
        pair.specbranch[task] / pair.pearl[task] - 1 for pair in load_paper().pairs for task in pair.pearl
    ]

    def each(
        find: Callable[[ClaimEvidence], Finding], among: list[ClaimEvidence] = cases
    ) -> Iterator[Finding]:
        return ((case.heading | row, holds) for case in among for row, holds in [find(case)])

    def if_scripted(needs: str, reason: str, has_figures: bool = False) -> _Lack | None:
        return _Lack(needs, reason, has_figures) if is_scripted else None

    return [
        _claim(
            "A draft token's chance does not depend on those before it",
            "A round accepts k draft tokens with chance (1 − α)α^k, and all γ with chance α^γ.",
            f"The recorded traces are cut into rounds of plain speculation with γ = {_GEOMETRIC_GAMMA}. "
            "The distance is the total variation from that distribution, the truncated geometric. "
            "It holds if chance alone gives such a distance at "
            "least once in 100 times.",
            each(_geometric),
            if_scripted(
                _REAL_ACCEPTANCE, "A script draws each token independently, so it would always agree."
            ),
        ),
        _claim(
            "The best draft length is at most c",
            "Under rollback, parallel speculation is fastest at some γ ≤ c.",
            f"The best γ is simulated from the {'scripts' if is_scripted else 'recorded traces'}. "
            "It holds if none is above c, rounded up.",
            each(_best_gamma),
        ),
        _claim(
            "SpecBranch is 1.8–4.5× as fast as no speculation",
            "Speedups over autoregressive decoding range from 1.8× to 4.5×.",
            "It holds if the measured speedup is in that range.",
            each(_speedup_range),
            if_scripted(
                _REAL_ACCEPTANCE,
                "The speedup follows from α, which we gave the script. The figures are for that α.",
                has_figures=True,
            ),
        ),
        _claim(
            "SpecBranch leads PEARL",
            f"It is faster on every pair and task, by {min(leads):.0%} to {max(leads):.0%}.",
            "Each has its own best settings. It holds if the measured ratio's 90% interval is above 1."
            + (
                " Both follow the same script, which stands in for H-RAD's predictions too."
                if is_scripted
                else ""
            ),
            each(_lead_over_pearl),
        ),
        _claim(
            "Rollback is halved on poorly aligned pairs",
            "The rollback rate falls from PEARL's 66–90% to under 40%.",
            f"It holds if, at α ≤ {POORLY_ALIGNED}, the measured rate is at most half of PEARL's. "
            "The rollback rate is this project's reading of the paper's measure.",
            each(_rollback),
            if_scripted(
                _TRAINED_HRAD,
                "The rate depends on how well H-RAD foresees a rejection, which the script assumes.",
            ),
        ),
        _claim(
            "H-RAD matters most on poorly aligned pairs, and branches on well aligned ones",
            "Without H-RAD, Vicuna 68M → 13B falls from 1.95× to 1.72×. LLaMA-3.1 needs branches more.",
            "A part's gain is the whole method's simulated speedup over that without it, each at its best "
            f"settings. It holds if, at unit costs, H-RAD gains more at α ≤ {POORLY_ALIGNED}, and branches "
            f"gain more at α ≥ {WELL_ALIGNED}.",
            each(_ablations),
            if_scripted(_TRAINED_HRAD, "H-RAD's gain depends on its accuracy, which the script assumes."),
        ),
        _claim(
            "Speed depends little on the confidence stop, ε",
            "Over the ε tried, speed falls by 7% with H-RAD, and by 23% with confidence alone.",
            f"The fall is from the best ε to the worst, over {_EPSILONS[0]} to {_EPSILONS[-1]}, simulated at "
            "the measured costs. It holds if the fall with H-RAD is at most 10%.",
            each(_epsilon),
            if_scripted(
                _TRAINED_HRAD, "The script assumes both H-RAD's predictions and the confidence that ε tests."
            ),
        ),
        _claim(
            "Speed depends little on temperature",
            "The speedup holds up as the temperature rises.",
            "The same task is timed greedily and sampled. It holds if SpecBranch's measured speedup "
            "changes by at most 10%.",
            _temperature(cases),
            if_scripted(
                _REAL_ACCEPTANCE,
                "Temperature changes how often a draft is accepted, which a script holds fixed.",
            ),
        ),
        _claim(
            "H-RAD costs under 1% of a round",
            "Its prediction takes less than 1% of a decoding step.",
            "It holds if H-RAD's calls took under 1% of SpecBranch's measured decode time."
            + (" It was untrained, which does not change its time." if is_scripted else ""),
            each(_hrad_cost),
        ),
        _claim(
            "Branches add at most 28% memory",
            "Memory grows by at most 28% as branches are added.",
            "The figures are the growth of both models' peak KV cache over k_max = 1, simulated with the "
            "models' real bytes per token and the long lanes that unit costs favour. Counting the weights "
            "would make them smaller. It holds if none is above 28%.",
            each(_memory),
        ),
        _claim(
            "Energy is about 43% below PEARL's",
            "SpecBranch uses about 43% less energy than PEARL.",
            f"{_COUNTED if metered else _MODELLED} It holds if the saving is at least 35%.",
            each(_energy, metered or cases),
            None
            if metered
            else if_scripted("an energy counter", "These runs could not read the GPU's counter."),
        ),
    ]


def claims_sentence(claims: Sequence[Claim], where: str = "") -> str:
    """`where` opens the sentence, if there are other cases than these."""
    whole = sum(0 < claim.held == claim.tested for claim in claims)
    part = sum(0 < claim.held < claim.tested for claim in claims)
    failed = sum(claim.held == 0 < claim.tested for claim in claims)
    tested, opening = whole + part + failed, f"{where}: of" if where else "Of"
    counts = f"{whole} held in every case that we tested, {part} in some, and {failed} in none."
    if any(claim.needs for claim in claims):
        return (
            f"{opening} {len(claims)} claims of the paper, only {tested} could be judged. Of those, {counts}"
        )
    return f"{opening} {len(claims)} claims of the paper, {counts}"


def _claim(
    title: str, published: str, rule: str, found: Iterator[Finding], lack: _Lack | None = None
) -> Claim:
    if lack:
        figures = [row for row, _ in found] if lack.has_figures else []
        return Claim(
            title, published, f"None, since it needs {lack.needs}. {lack.reason}", figures, 0, 0, lack.needs
        )
    findings = list(found)
    rows = [row | {"holds": {True: "yes", False: "no", None: ABSENT}[holds]} for row, holds in findings]
    judged = [holds for _, holds in findings if holds is not None]
    return Claim(title, published, rule, rows, sum(judged), len(judged))


def _geometric(case: ClaimEvidence) -> Finding:
    traces, simulation = case.measurement.profile_traces, case.best("sps", gamma=_GEOMETRIC_GAMMA)
    observed, expected = accepted_length_shares(simulation.runs, simulation.metrics.alpha or 0.0)
    rounds = simulation.totals.rounds
    drawn = np.random.default_rng(0).multinomial(rounds, expected / expected.sum(), 10_000) / rounds
    distance, by_chance = np.abs(observed - expected).sum() / 2, np.abs(drawn - expected).sum(axis=1) / 2
    accepted, drafted = column(traces, "rank") == 0, was_drafted(traces)
    follows = drafted[1:] & drafted[:-1]
    after = [accepted[1:][follows & (accepted[:-1] == before)].mean() for before in (True, False)]
    row = {
        "rounds": str(rounds),
        "distance": f"{distance:.2f}",
        "by chance, 99 times in 100": f"≤ {np.quantile(by_chance, 0.99):.2f}",
        "α after an accept, measured": f"{after[0]:.2f}",
        "α after a rejection, measured": f"{after[1]:.2f}",
    }
    return row, bool(distance <= np.quantile(by_chance, 0.99))


def _best_gamma(case: ClaimEvidence) -> Finding:
    gammas = {
        f"{plain_name(method)}, {costs} costs": case.best(method, costs == "unit").settings.gamma or 0
        for costs in ("measured", "unit")
        for method in ("pearl", "specbranch")
    }
    row = {"c, measured": f"{case.latency_ratio:.1f}"} | {name: str(one) for name, one in gammas.items()}
    return row, max(gammas.values()) <= ceil(case.latency_ratio)


def _speedup_range(case: ClaimEvidence) -> Finding:
    result = case["specbranch"]
    row = {
        "c, measured": f"{case.latency_ratio:.1f}",
        "measured": with_interval(result.measured_speedup, result.measured_interval),
        "simulated at unit costs": f"{case.best('specbranch', unit=True).speedup:.2f}×",
    }
    return row, 1.8 <= result.measured_speedup <= 4.5


def _lead_over_pearl(case: ClaimEvidence) -> Finding:
    totals = paired_totals(*map(case.measurement.runs, ("specbranch", "pearl")))
    interval = speedup_interval(totals)
    at_unit_costs = case.best("specbranch", unit=True).speedup / case.best("pearl", unit=True).speedup
    row = {
        "SpecBranch ÷ PEARL, measured": with_interval(float(speedup_of(totals)), interval),
        "simulated at unit costs": f"{at_unit_costs:.2f}×",
    }
    return row, interval[0] > 1


def _rollback(case: ClaimEvidence) -> Finding:
    methods = ("pearl", "specbranch")
    pearl, specbranch = (case[method].measured.rollback_rate or 0.0 for method in methods)
    row = {"PEARL, measured": f"{pearl:.0%}", "SpecBranch, measured": f"{specbranch:.0%}"} | {
        f"{plain_name(method)}, simulated at unit costs": (
            f"{case.best(method, unit=True).metrics.rollback_rate:.0%}"
        )
        for method in methods
    }
    return row, specbranch <= pearl / 2 if case.alpha <= POORLY_ALIGNED else None


def _ablations(case: ClaimEvidence) -> Finding:
    gains = {
        f"{part}, {costs} costs": case.best("specbranch", costs == "unit").speedup
        / case.best(ablation, costs == "unit").speedup
        - 1
        for costs in ("measured", "unit")
        for part, ablation in (("H-RAD", "specbranch-no-hrad"), ("branches", "specbranch-no-branch"))
    }
    row = {name: f"{gain:+z.1%}" for name, gain in gains.items()}
    if POORLY_ALIGNED < case.alpha < WELL_ALIGNED:
        return row, None
    lead = gains["H-RAD, unit costs"] - gains["branches, unit costs"]
    return row, lead > 0 if case.alpha <= POORLY_ALIGNED else lead < 0


def _epsilon(case: ClaimEvidence) -> Finding:
    def fall(hrad: bool) -> float:
        speedups = [
            case.varied(case["specbranch"], epsilon=epsilon, hrad=hrad).speedup for epsilon in _EPSILONS
        ]
        return 1 - min(speedups) / max(speedups)

    with_hrad, without = fall(True), fall(False)
    return {
        "fall with H-RAD": f"{with_hrad:.1%}",
        "with confidence alone": f"{without:.1%}",
    }, with_hrad <= 0.1


def _temperature(cases: Sequence[ClaimEvidence]) -> Iterator[Finding]:
    def prompts_of(case: ClaimEvidence) -> tuple[str, str, str]:
        # On other hardware the speedup would change for reasons of its own.
        measurement = case.measurement
        return measurement.pair, measurement.task.source_digest, measurement.setup.hardware

    greedy = {prompts_of(case): case for case in cases if case.measurement.task.sampling.greedy}
    for case in cases:
        if (base := greedy.get(prompts_of(case), case)) is case:
            continue
        for result in case.report.results:
            before = base[result.method]
            change = result.measured_speedup / before.measured_speedup - 1
            row = {
                "case": case.measurement.label,
                "method": result.plain_name,
                "change from greedy, measured": f"{change:+z.0%}",
                "forecast": f"{result.forecast_speedup / before.forecast_speedup - 1:+z.0%}",
            }
            if result.method != "ar":
                yield row, abs(change) <= 0.1 if result.method == "specbranch" else None


def _hrad_cost(case: ClaimEvidence) -> Finding:
    times = [one.times for run in case.measurement.runs("specbranch") for one in run.rounds]
    spent = sum(one.hrad.duration for one in times)
    share = spent / sum(one.whole.duration for one in times)
    row = {"a call, measured": f"{1000 * spent / len(times):.2f} ms", "share": f"{share:.2%}"}
    return row, share < 0.01 if case["specbranch"].hrad else None


def _memory(case: ClaimEvidence) -> Finding:
    def peak(k_max: int) -> int:
        return case.varied(case.best("specbranch", unit=True).settings, k_max=k_max).totals.peak_kv_bytes

    growth = {k_max: peak(k_max) / peak(1) - 1 for k_max in _BRANCH_COUNTS}
    return {f"k_max = {k_max}": f"{one:+z.1%}" for k_max, one in growth.items()}, max(growth.values()) <= 0.28


def _energy(case: ClaimEvidence) -> Finding:
    ar, pearl, specbranch = (
        case[method].measured.joules_per_token or 0.0 for method in ("ar", "pearl", "specbranch")
    )
    row = {
        f"no speculation, J/token, {case['ar'].measured.energy_source}": f"{ar:.2f}",
        "PEARL": f"{pearl:.2f}",
        "SpecBranch": f"{specbranch:.2f}",
        "saving": f"{1 - specbranch / pearl:.0%}",
    }
    return row, specbranch <= 0.65 * pearl
