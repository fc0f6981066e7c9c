"""The claims of the SpecBranch paper, each tested on the shipped measurements by a stated rule."""

from collections import Counter
from collections.abc import Callable, Iterator, Sequence
from typing import Any, Literal, NamedTuple

from ..paper import claims as rules
from ..paper.cases import ClaimEvidence
from ..paper.claims import EPSILONS, GEOMETRIC_GAMMA, POORLY_ALIGNED, WELL_ALIGNED, Finding
from ..paper.published import load_paper
from ..prediction.ranking import AS_THE_PAPER_COUNTS, ON_EQUAL_HARDWARE
from ..validation.report import ValidationReport
from .tables import ABSENT, Row, with_interval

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
TREE_MEMORY = "Sparse branches take far less memory than dense trees"
_COUNTED = "Joules are measured by the GPU's energy counter."
_MODELLED = (
    "These CPUs have no energy counter, so joules are modelled, from measured busy and idle times and "
    "assumed watts."
)
_HELD = "{{{0}.entries:,}} ({{{0}.share:.1%}})"


class _MissingEvidence(NamedTuple):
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
    def outcome(self) -> Literal["held", "held in part", "did not hold", "not tested"]:
        if not self.tested:
            return "not tested"
        return "held" if self.held == self.tested else "held in part" if self.held else "did not hold"

    @property
    def verdict(self) -> str:
        if self.needs:
            return f"not judged (needs {self.needs})"
        return f"{self.outcome} ({self.held} of {self.tested})" if self.tested else self.outcome


def check_claims(reports: Sequence[ValidationReport]) -> list[Claim]:
    """The reports must be all of real weights or all scripted. Most claims need PEARL and SpecBranch."""
    every_case, quoted = list(map(ClaimEvidence, reports)), load_paper().quoted
    cases = [case for case in every_case if case.has_timed("pearl", "specbranch")]
    is_scripted = any(case.measurement.is_scripted for case in cases)
    metered = [case for case in cases if case["specbranch"].measured.energy_source == "measured"]
    leads = [
        pair.specbranch[task] / pair.pearl[task] - 1 for pair in load_paper().pairs for task in pair.pearl
    ]

    def each(
        rule: Callable[[ClaimEvidence], Finding], among: list[ClaimEvidence] = cases
    ) -> Iterator[Finding]:
        for case in among:
            figures, holds = rule(case)
            yield figures | {"case": case, "alpha": case.alpha}, holds

    def if_scripted(needs: str, reason: str, has_figures: bool = False) -> _MissingEvidence | None:
        return _MissingEvidence(needs, reason, has_figures) if is_scripted else None

    return [
        _claim(
            "A draft token's chance does not depend on those before it",
            "A round accepts k draft tokens with chance (1 − α)α^k, and all γ with chance α^γ.",
            f"The recorded traces are cut into rounds of plain speculation with γ = {GEOMETRIC_GAMMA}. "
            "The distance is the total variation from that distribution, the truncated geometric. "
            "It holds if chance alone gives such a distance at "
            "least once in 100 times.",
            each(rules.geometric),
            {
                "rounds": "{rounds}",
                "distance": "{distance:.2f}",
                "by chance, 99 times in 100": "≤ {by_chance:.2f}",
                "α after an accept, measured": "{alpha_after[0]:.2f}",
                "α after a rejection, measured": "{alpha_after[1]:.2f}",
            },
            if_scripted(
                _REAL_ACCEPTANCE, "A script draws each token independently, so it would always agree."
            ),
        ),
        _claim(
            "The best draft length is at most c",
            "Under rollback, parallel speculation is fastest at some γ ≤ c.",
            f"The best γ is simulated from the {'scripts' if is_scripted else 'recorded traces'}. "
            "It holds if none is above c, rounded up.",
            each(rules.best_gamma),
            {
                "c, measured": "{c:.1f}",
                "PEARL, measured costs": "{pearl_measured}",
                "SpecBranch, measured costs": "{specbranch_measured}",
                "PEARL, unit costs": "{pearl_unit}",
                "SpecBranch, unit costs": "{specbranch_unit}",
            },
        ),
        _claim(
            "SpecBranch is 1.8–4.5× as fast as no speculation",
            "Speedups over autoregressive decoding range from 1.8× to 4.5×.",
            f"It holds if the measured speedup, {AS_THE_PAPER_COUNTS}, is in that range. That count leaves "
            f"out the draft's device. The speedup {ON_EQUAL_HARDWARE} charges for it.",
            each(rules.speedup_range),
            {
                "c, measured": "{c:.1f}",
                f"{AS_THE_PAPER_COUNTS}, measured": "{measured}",
                f"{ON_EQUAL_HARDWARE}, measured": "{measured_equal}",
                f"{AS_THE_PAPER_COUNTS}, simulated at unit costs": "{unit:.2f}×",
                f"{ON_EQUAL_HARDWARE}, simulated at unit costs": "{unit_equal:.2f}×",
            },
            if_scripted(
                _REAL_ACCEPTANCE,
                "The speedup follows from α, which we gave the script. The figures are for that α.",
                has_figures=True,
            ),
        ),
        _claim(
            "SpecBranch leads PEARL",
            f"It is faster on every pair and task, by {min(leads):.0%} to {max(leads):.0%}.",
            "Each has its own best settings. It holds if the measured ratio's 90% interval is above 1. "
            f"Both use the same devices, so the ratio is the same {AS_THE_PAPER_COUNTS} and "
            f"{ON_EQUAL_HARDWARE}."
            + (
                " Both follow the same script, which stands in for H-RAD's predictions too."
                if is_scripted
                else ""
            ),
            each(rules.lead_over_pearl),
            {"SpecBranch ÷ PEARL, measured": "{measured}", "simulated at unit costs": "{unit:.2f}×"},
        ),
        _claim(
            "Rollback is halved on poorly aligned pairs",
            f"The rollback rate falls from PEARL's {100 * quoted.pearl_rollback[0]:.0f}–"
            f"{quoted.pearl_rollback[1]:.0%} to under {quoted.specbranch_rollback:.0%}.",
            f"It holds if, at α ≤ {POORLY_ALIGNED}, the measured rate is at most half of PEARL's. "
            "The rollback rate is this project's reading of the paper's measure.",
            each(rules.rollback),
            {
                "PEARL, measured": "{pearl_measured:.0%}",
                "SpecBranch, measured": "{specbranch_measured:.0%}",
                "PEARL, simulated at unit costs": "{pearl_unit:.0%}",
                "SpecBranch, simulated at unit costs": "{specbranch_unit:.0%}",
            },
            if_scripted(
                _TRAINED_HRAD,
                "The rate depends on how well H-RAD foresees a rejection, which the script assumes.",
            ),
        ),
        _claim(
            "H-RAD matters most on poorly aligned pairs, and branches on well aligned ones",
            f"Without H-RAD, Vicuna 68M → 13B falls from {quoted.with_hrad}× to {quoted.without_hrad}×, "
            f"{AS_THE_PAPER_COUNTS}. LLaMA-3.1 needs branches more.",
            "A part's gain is the whole method's simulated speedup over that without it, each at its best "
            f"settings. It holds if, at unit costs, H-RAD gains more at α ≤ {POORLY_ALIGNED}, and branches "
            f"gain more at α ≥ {WELL_ALIGNED}.",
            each(rules.ablations),
            {
                "H-RAD, measured costs": "{hrad_measured:+z.1%}",
                "branches, measured costs": "{branch_measured:+z.1%}",
                "H-RAD, unit costs": "{hrad_unit:+z.1%}",
                "branches, unit costs": "{branch_unit:+z.1%}",
            },
            if_scripted(_TRAINED_HRAD, "H-RAD's gain depends on its accuracy, which the script assumes."),
        ),
        _claim(
            "Speed depends little on the confidence stop, ε",
            f"Over the ε tried, speed falls by {quoted.epsilon_fall_with_hrad:.0%} with H-RAD, and by "
            f"{quoted.epsilon_fall_without:.0%} with confidence alone.",
            f"The fall is from the best ε to the worst, over {EPSILONS[0]} to {EPSILONS[-1]}, simulated at "
            "the measured costs. It holds if the fall with H-RAD is at most 10%.",
            each(rules.epsilon),
            {"fall with H-RAD": "{with_hrad:.1%}", "with confidence alone": "{without:.1%}"},
            if_scripted(
                _TRAINED_HRAD, "The script assumes both H-RAD's predictions and the confidence that ε tests."
            ),
        ),
        _claim(
            "Speed depends little on temperature",
            "The speedup holds up as the temperature rises.",
            "The same task is timed greedily and sampled. It holds if SpecBranch's measured speedup "
            "changes by at most 10%.",
            rules.temperature(cases),
            {
                "method": "{result.plain_name}",
                "change from greedy, measured": "{measured:+z.0%}",
                "forecast": "{forecast:+z.0%}",
            },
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
            each(rules.hrad_cost),
            {"a call, measured": "{call_ms:.2f} ms", "share": "{share:.2%}"},
        ),
        _claim(
            "Branches add at most 28% memory",
            f"Memory grows by at most {quoted.memory_growth:.0%} as branches are added.",
            "The figures are the growth of both models' peak KV cache over k_max = 1, simulated with the "
            "models' real bytes per token and the long lanes that unit costs favour. Counting the weights "
            "would make them smaller. It holds if none is above 28%.",
            each(rules.memory),
            {f"k_max = {k_max}": f"{{growth[{k_max}]:+z.1%}}" for k_max in rules.BRANCH_COUNTS},
        ),
        _claim(
            TREE_MEMORY,
            "Forking at one point needs far less KV cache than a tree that forks at every token.",
            "The figures are the most entries that both models' KV caches hold beyond the committed text, "
            "with their share of the whole cache's bytes at the end of the longest request. k is the most "
            "lanes that SpecBranch forked. The dense tree gives every node k children, to SpecBranch's depth "
            f"γ. It holds if SpecBranch has at most {rules.FAR_LESS:.0%} of that tree's entries, where "
            "k > 1. Engines prune their trees, so two pruned ones stand beside it, outside the verdict: one "
            "that keeps k nodes a level to the same depth, and tree drafting at its own best settings.",
            each(rules.tree_memory, every_case),
            {
                "γ": "{depth}",
                "k": "{width}",
                "SpecBranch": _HELD.format("branches") + ", {branches.evidence}",
                "dense tree, counted": _HELD.format("dense"),
                "pruned to k a level, simulated": _HELD.format("pruned"),
                "pruned at its best settings": _HELD.format("tuned") + ", {tuned.evidence}",
            },
        ),
        _claim(
            "Energy is about 43% below PEARL's",
            f"SpecBranch uses about {quoted.energy_saving:.0%} less energy than PEARL.",
            f"{_COUNTED if metered else _MODELLED} It holds if the saving is at least 35%.",
            each(rules.energy, metered or cases),
            {
                "no speculation, J/token, {source}": "{ar:.2f}",
                "PEARL": "{pearl:.2f}",
                "SpecBranch": "{specbranch:.2f}",
                "saving": "{saving:.0%}",
            },
            None
            if metered
            else if_scripted("an energy counter", "These runs could not read the GPU's counter."),
        ),
    ]


def claims_sentence(claims: Sequence[Claim], where: str = "") -> str:
    """`where` opens the sentence, if there are other cases than these."""
    outcomes = Counter(claim.outcome for claim in claims)
    whole, part, failed = outcomes["held"], outcomes["held in part"], outcomes["did not hold"]
    tested, opening = whole + part + failed, f"{where}: of" if where else "Of"
    counts = f"{whole} held in every case that we tested, {part} in some, and {failed} in none."
    if any(claim.needs for claim in claims):
        return (
            f"{opening} {len(claims)} claims of the paper, only {tested} could be judged. Of those, {counts}"
        )
    return f"{opening} {len(claims)} claims of the paper, {counts}"


def _claim(
    title: str,
    published: str,
    rule: str,
    found: Iterator[Finding],
    columns: Row,
    lack: _MissingEvidence | None = None,
) -> Claim:
    """`columns` has a format for each heading, which a finding's figures fill."""
    if lack:
        rows = [_row(columns, figures) for figures, _ in found] if lack.has_figures else []
        rule = f"None, since it needs {lack.needs}. {lack.reason}"
        return Claim(title, published, rule, rows, 0, 0, lack.needs)
    findings, words = list(found), {True: "yes", False: "no", None: ABSENT}
    rows = [_row(columns, figures) | {"holds": words[holds]} for figures, holds in findings]
    judged = [holds for _, holds in findings if holds is not None]
    return Claim(title, published, rule, rows, sum(judged), len(judged))


def _row(columns: Row, figures: dict[str, Any]) -> Row:
    """A tuple among the figures is a speedup with its interval."""
    shown = {name: with_interval(*one) if isinstance(one, tuple) else one for name, one in figures.items()}
    case = {"case": "{case.measurement.label}"} | ({"α": "{alpha:.2f}"} if "alpha" in figures else {})
    return {heading.format_map(shown): cell.format_map(shown) for heading, cell in (case | columns).items()}
