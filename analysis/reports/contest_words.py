"""Where parallel drafting wins, as sentences and rows. Every count and case comes from the matches given."""

from collections import Counter
from collections.abc import Callable, Sequence
from typing import get_args

from ...sim.costs.model_catalog import heads_of, short_name
from ...sim.methods.lookup import plain_name
from ..jobs.command_line import command_line
from ..prediction.contest import (
    LEAST_MARGIN,
    NODE,
    STANDARD_ERRORS,
    Challenger,
    ContestCell,
    Entry,
    Match,
    Outcome,
    Rival,
)
from ..prediction.ranking import AS_THE_PAPER_COUNTS, ON_EQUAL_HARDWARE
from ..scenario.catalogs import architecture_at_hand
from ..scenario.drafters import DRAFTER_NAMES
from ..scenario.engines import splits
from .glossary import capitalized
from .tables import Row
from .verdict import both_speedups

CHALLENGERS: dict[Challenger, str] = {"specbranch": "SpecBranch", "parallel": "the best parallel method"}
RIVALS: dict[Rival, str] = {
    "any": "any drafter that the target has",
    "trees": "the same draft model, trees included",
    "chains": "the same draft model, without trees",
}
OUTCOMES: dict[Outcome, str] = {"win": "parallel wins", "tie": "within noise", "loss": "serial wins"}
LOAD = f"requests per {NODE} GPUs"
RULE = (
    "Both sides get the same GPUs and the same requests, and each takes its fastest tensor parallelism, "
    f"replicas and settings. A lead of up to {LEAST_MARGIN:.0%}, or of {STANDARD_ERRORS} standard errors, "
    "counts as noise."
)
LIMITS = (
    "Nothing here was measured. Acceptance is each pair's estimate on mixed traffic, and the cost model's "
    "error can exceed a small lead. Neither vLLM nor SGLang runs a parallel method."
)
SPEEDUPS = (
    "The two speedups are of one parallel replica, against no speculation with the same requests. That on "
    "equal hardware assumes that more GPUs get more requests. Here they do not, so a win can show under 1×."
)
# The share of the cases below which a region has that size.
_SIZES = ((0.2, "small"), (0.5, "under half of the map"), (float("inf"), "at least half of the map"))
_BEST_CASES = 3
_CLEAR_LEAD = 0.1  # about the cost model's median error


def headline(matches: Sequence[Match], challenger: Challenger, rival: Rival) -> tuple[str, str]:
    """How many cases it wins, and then where they lie."""
    wins, counts = _wins(matches), Counter(one.outcome for one in matches)
    size = next(word for share, word in _SIZES if len(wins) < share * len(matches)) if wins else "empty"
    name = capitalized(CHALLENGERS[challenger])
    first = (
        f"{name} beats the best serial method in {len(wins)} of "
        f"{len(matches)} simulated cases, so its region is {size}."
    )
    ties = f"{counts['tie']} {'is' if counts['tie'] == 1 else 'are'}"
    rest = f"The serial side drafts with {RIVALS[rival]}. "
    rest += f"{name} loses {counts['loss']}, and {ties} within noise."
    if wins:
        clear = sum(one.lead > _CLEAR_LEAD for one in wins)
        headless = sum(not any(heads_of(one.cell.target, kind) for kind in DRAFTER_NAMES) for one in wins)
        some = "all" if headless == len(wins) else headless or "none"
        rest += (
            f" It leads by more than {_CLEAR_LEAD:.0%} in {clear or 'none'}. "
            f"In {some} of its wins, the target has no known head such as EAGLE-3. "
            f"In {sum(map(_cannot_share, wins)) or 'none'}, the draft's heads do not split over the winner's "
            "target GPUs, so a serial method cannot share those. "
            f"It wins {_tally(wins, lambda cell: f'at a load of {cell.load}')} ({LOAD}). "
            f"By GPU, it wins {_tally(wins, lambda cell: f'on {cell.gpu}')}."
        )
    return first, rest


def by_lead(matches: Sequence[Match]) -> list[Match]:
    return sorted(matches, key=lambda one: -one.lead)


def best_cases(matches: Sequence[Match]) -> list[Match]:
    """One for each target, and the wins first. The nearest misses make up for too few."""
    found: dict[str, Match] = {}
    for one in by_lead(_wins(matches)) + by_lead(matches):
        found.setdefault(one.cell.target, one)
    return list(found.values())[:_BEST_CASES]


def case_name(cell: ContestCell) -> str:
    requests = f"{cell.load} request{'' if cell.load == 1 else 's'}"
    return f"{target_label(cell.target)} on {cell.gpu}, {requests} per {NODE} GPUs"


def case_sentences(match: Match) -> str:
    cell, ours, theirs = match
    lead = f"{abs(match.lead):.1%} {'more' if match.lead > 0 else 'less'}"
    noise = ", which is within noise" if match.outcome == "tie" else ""
    is_only_speed = match.lead > 0 and theirs.speedup_per_device > ours.speedup_per_device
    only_speed = ", so the lead holds only at a fixed load" if is_only_speed else ""
    speedups = both_speedups(f"{ours.speedup:.2f}×", f"{ours.speedup_per_device:.2f}×")
    return (
        f"With {target_label(cell.draft)} as the draft (α = {cell.alpha:.2f}), {_described(ours)} gives each "
        f"request a simulated {ours.speed:.1f} tokens/s. That is {lead} than the {theirs.speed:.1f} of "
        f"{_described(theirs)}{noise}. One parallel replica's speedup over no speculation is {speedups}. "
        "The latter lets more GPUs take more requests, and gives the serial side "
        f"{theirs.speedup_per_device:.2f}×{only_speed}."
    )


def case_table(matches: Sequence[Match]) -> list[Row]:
    return [
        {
            "target": target_label(one.cell.target),
            "GPU": one.cell.gpu,
            LOAD: str(one.cell.load),
            "outcome": OUTCOMES[one.outcome],
            "lead, simulated": f"{one.lead:+z.1%}",
            "noise": f"±{one.margin:.1%}",
            "parallel": f"{_described(one.parallel)}: {one.parallel.speed:.1f} tokens/s",
            "serial": f"{_described(one.serial)}: {one.serial.speed:.1f} tokens/s",
            AS_THE_PAPER_COUNTS: f"{one.parallel.speedup:.2f}×",
            ON_EQUAL_HARDWARE: f"{one.parallel.speedup_per_device:.2f}×",
        }
        for one in by_lead(matches)
    ]


def rival_table(cells: Sequence[ContestCell]) -> list[Row]:
    return [
        {"the serial side drafts with": words}
        | {
            f"{CHALLENGERS[challenger]} wins": (
                f"{len(_wins([one.match(challenger, rival) for one in cells]))} of {len(cells)}"
            )
            for challenger in get_args(Challenger)
        }
        for rival, words in RIVALS.items()
    ]


def commands(match: Match) -> list[str]:
    """For the busiest replica of the parallel side, and of the serial one."""
    cell = match.cell
    return [
        command_line(
            "predict",
            {"target": cell.target, "draft": one.draft or cell.draft, "gpu": cell.gpu, "tp": one.tp}
            | {"concurrency": one.concurrency, "method": one.method},
        )
        for one in (match.parallel, match.serial)
    ]


def target_label(model: str) -> str:
    name = short_name(model)
    for ending in ("-Instruct", "-instruct", "-it"):
        name = name.replace(f"{ending}-", "-").removesuffix(ending)
    return name


def _cannot_share(match: Match) -> bool:
    return not splits(architecture_at_hand(match.cell.draft), match.parallel.tp)


def _wins(matches: Sequence[Match]) -> list[Match]:
    return [one for one in matches if one.outcome == "win"]


def _tally(matches: Sequence[Match], place: Callable[[ContestCell], str]) -> str:
    counts = Counter(place(one.cell) for one in matches)
    *first, last = (f"{count} {where}" for where, count in counts.most_common())
    return f"{', '.join(first)} and {last}" if first else last


def _described(entry: Entry) -> str:
    drafter = f" with {DRAFTER_NAMES[entry.drafter]}" if entry.drafter and entry.drafter != "model" else ""
    gpus = f"{entry.tp}+{entry.draft_gpus}" if entry.draft_gpus else str(entry.tp)
    length = f", γ = {entry.gamma}" if entry.gamma else ""
    replica = f"{gpus} GPU{'' if entry.gpus == 1 else 's'} per replica"
    return f"{plain_name(entry.method)}{drafter} ({replica}{length})"
