"""The figures of docs/speed.md."""

from collections import defaultdict
from statistics import median
from typing import Any

from benchmarks.commands.cases import CASES, QUESTIONS
from benchmarks.manual.tables import markdown, measured
from specbranch.analysis.reports.tables import ABSENT, Row
from specbranch.sim.costs.model_catalog import short_name
from specbranch.sim.support.numbers import counted

_WAYS = {"command line": "command line", "python": "Python", "app": "app"}


def parts() -> dict[str, str]:
    found, peer = measured("commands"), measured("plan_peer")
    timed = defaultdict(list)
    for row in found["rows"]:
        timed[row["case"], row["way"]].append(row)
    (first,) = timed[QUESTIONS["predict"][0], "first use"]
    version, is_nightly, _ = peer["version"].partition(".dev")
    return {
        "command hardware": _hardware(found),
        "first use": f"{first['seconds']:.0f} s",
        "command medians": markdown(
            [
                _spread(command, [row for flags in questions for row in timed[flags, "question"]])
                for command, questions in QUESTIONS.items()
            ]
        ),
        "command seconds": markdown(_by_case(timed, "seconds", ".1f")),
        "command memory": markdown(_by_case(timed, "peak_mib", ",.0f")),
        "peer search": (
            f"Each figure is the median of {counted(peer['turns'], 'turn')} on {_hardware(peer)}, with "
            f"aisimulate {version}{' (a nightly build)' if is_nightly else ''}."
        ),
        "peer seconds": markdown(list(map(_against_peer, peer["questions"]))),
    }


def _hardware(found: dict[str, Any]) -> str:
    return f"{counted(found['cores'], 'core')} of an {found['hardware']}"


def _spread(command: str, rows: list[dict[str, Any]]) -> Row:
    seconds = [one["seconds"] for one in rows]
    figures = {"fastest": min(seconds), "median": median(seconds), "slowest": max(seconds)}
    named = {"command": "`predict --target`" if command == "predict" else f"`{command}`"}
    return named | {"questions": str(len(rows))} | {name: f"{one:.1f} s" for name, one in figures.items()}


def _by_case(timed: dict[tuple[str, str], list[Any]], figure: str, form: str) -> list[Row]:
    def cell(values: list[float], form: str) -> str:
        return " → ".join(format(one, form) for one in values) or ABSENT

    return [
        {"command": case.name, "input": f"{cell(case.sizes, ',')} {case.unit}" if case.unit else ABSENT}
        | {name: cell([one[figure] for one in timed[case.name, way]], form) for way, name in _WAYS.items()}
        for case in CASES
    ]


def _against_peer(question: dict[str, Any]) -> Row:
    theirs = question["seconds"]["aisimulate"]
    asked = "{rate} requests/s of {input_tokens:,} + {output_tokens:,} tokens".format(**question)
    return {
        "question": f"{short_name(question['target'])} on {question['gpu']}, {asked}",
        "aisimulate": f"{theirs:.1f} s",
    } | {
        f"`plan`, {side}": f"{ours:.1f} s ({theirs / ours:.1f}×)"
        for side, ours in question["seconds"].items()
        if side != "aisimulate"
    }
