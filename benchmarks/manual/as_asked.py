"""The manual's figures about answers that are not told the acceptance."""

from collections.abc import Callable

from benchmarks.every_model import ANSWERED, FAULTS, REDIRECTED
from benchmarks.manual.tables import measured
from specbranch.analysis.evidence.intervals import shipped_speedup_doubts
from specbranch.analysis.reports.tables import ABSENT, Row
from specbranch.analysis.scenario.drafters import DRAFTER_NAMES

Sizes = dict[str, float]


def _errors(sizes: Sizes) -> str:
    return f"{sizes['median']:.1%}, {sizes['90th percentile']:.1%}"


def _share(part: str, whole: str) -> Callable[[Sizes], str]:
    return lambda sizes: f"{sizes[part] / max(1, sizes[whole]):.1%} ({sizes[part]} of {sizes[whole]})"


_OF_BOTH: dict[str, Callable[[Sizes], str]] = {
    "figures": lambda sizes: f"{sizes['figures']:,}",
    "error: median, 90th percentile": _errors,
    "bias, at the median": lambda sizes: f"{sizes['bias']:+z.1%}",
    "outside the 90% interval": lambda sizes: f"{sizes['outside']:.1%}",
    "its high end ÷ its low end, at the median": lambda sizes: f"{sizes['width']:.2f}×",
}
_LINES = {
    "tokens a round": _OF_BOTH,
    "speedup": _OF_BOTH
    | {
        "slowdowns among the answers that say “Yes”": _share("slowdowns with yes", "yes"),
        "gains of 1.5× or more without “Yes”": _share("large gains without yes", "large gains"),
    },
}
_BASES = {
    "told": "told the kind of traffic and the temperature",
    "untold": "told neither",
    "given": "told the acceptance",
}


def error_table(group: str = "unflagged") -> list[Row]:
    rows: list[Row] = []
    for result, lines in _LINES.items():
        found = measured("as_asked")[result][group]
        for line, cell in lines.items():
            cells = {
                label: cell(found[basis]) if basis in found else ABSENT for basis, label in _BASES.items()
            }
            rows.append({"": f"**{result}**: {line}" if line == "figures" else line} | cells)
    return rows


def table_by(column: str) -> list[Row]:
    """By "publisher" or "drafter"."""
    found = {result: groups[f"by {column}"] for result, groups in measured("as_asked").items()}

    def cell(sizes: Sizes | None) -> str:
        if not sizes:
            return ABSENT
        return f"{sizes['figures']}: {sizes['median']:.0%}, {sizes['bias']:+z.0%}, {sizes['outside']:.0%}"

    names = sorted({name for one in found.values() for name in one}, key=str.lower)
    return [
        {column: DRAFTER_NAMES.get(name, name)}
        | {
            f"{result} (figures: median error, bias, outside)": cell(one.get(name))
            for result, one in found.items()
        }
        for name in names
    ]


def speedup_doubts() -> list[Row]:
    names = {"dense": "a dense model", "mixture": "a mixture of experts", "look_up": "look-up", "amd": "AMD"}
    return [
        {
            "a speedup with": names[kind],
            "factor": f"{one.factor:.2f}×",
            "host's time a round": f"{1000 * one.host_seconds:.1f} ms",
        }
        for kind, one in shipped_speedup_doubts()
    ]


def every_model() -> str:
    found = measured("every_model")
    faults = sum(found[name] for name in FAULTS)
    return (
        f"`python -m benchmarks.every_model` asks about all {found['models']} catalogued models on all "
        f"{found['gpus']} GPUs, with and without `--alpha`. Of those {found['questions']:,} questions, "
        f"{found[ANSWERED]:,} get an answer with a command, and {found[REDIRECTED]} are told which GPUs "
        f"would hold the model. {faults or 'None'} end in a crash, a dead end, a speedup above the tokens a "
        "round, or a placeholder that is not pointed out."
    )


def headline() -> dict[str, str]:
    told, untold, given = map(measured("as_asked")["speedup"]["unflagged"].get, _BASES)
    return {
        "[Error of the speedup, asked as you ask](docs/accuracy.md#asked-as-a-user-asks), "
        f"against {told['figures']} published GPU runs": (
            f"{told['median']:.0%} at the median and {told['90th percentile']:.0%} at the 90th percentile "
            f"({untold['median']:.0%} and {untold['90th percentile']:.0%} without the kind of traffic). "
            f"{told['slowdowns with yes']} of the {told['yes']} that got “Yes” were slowdowns"
        ),
        f"The same, given the acceptance, against {given['figures']} of them": (
            f"{given['median']:.0%} and {given['90th percentile']:.0%}"
        ),
    }
