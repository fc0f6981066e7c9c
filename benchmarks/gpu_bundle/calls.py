"""Share out the stages among calls, for a host that stops a command after minutes and may keep nothing."""

import json
import shlex
from collections.abc import Collection, Iterator
from itertools import groupby
from pathlib import Path

from benchmarks.gpu_bundle.stages import ON_SDPA, STAGES, WORK, sdpa_is_forced

CALL_MINUTES = 8.5
CLOSING_SECONDS = 30  # kept back for the summary and the archive
SHIPPED_RUNS = "shipped"  # the bundle's folder with a copy of data/gpu_runs
_OPENING_SECONDS = 30  # assumed: unpacking the wheels, and the first import of torch
_SLACK_SECONDS = 30  # since the stages' durations are assumed too
_OUT, _WORK = '"${OUT:-gpu-results}"', '"${TMPDIR:-/tmp}/specbranch-gpu"'


def instructions(bundle: Path, out: Path | None = None, work: Path | None = None, toy: bool = False) -> str:
    """Lines for a shell. All but the calls are comments."""
    shipped = set() if toy else shipped_as_passed(bundle / SHIPPED_RUNS)
    lines = [f"# Left out, since they ship as passed: {', '.join(sorted(shipped))}."] if shipped else []
    if not (calls := share_out(shipped)):
        return "\n".join([*lines, "# No stage is left. To run one again, give run.py --stage NAME."])
    lines.append(
        f"# Make these calls on the GPU host, in order. Each ends within {CALL_MINUTES:g} minutes, needs "
        "nothing from another,\n# and leaves its own archive. Add each with: make gpu-results ARCHIVE=FILE"
    )
    total = 0.0
    for number, names in enumerate(calls, 1):
        minutes = (_OPENING_SECONDS + _seconds(names)) / 60
        total += minutes
        rows = "; ".join(title for title, stages in WORK.items() if stages.keys() & names)
        words = [
            *[ON_SDPA] * sdpa_is_forced(),
            f"python {shlex.quote(str(bundle / 'run.py'))} --minutes {CALL_MINUTES:g}",
            *["--toy"] * toy,
            f"--out {shlex.quote(str(out)) if out else _OUT} --archive gpu-results-{names[0]}.tar.gz",
            f"--work {shlex.quote(str(work)) if work else _WORK}",
            *(f"--stage {name}" for name in names),
        ]
        lines.append(
            f"\n# {number}. {rows} (assumed: {minutes:.1f} minutes on an H100, and {total:.1f} so far)"
        )
        lines.append(" ".join(words))
    return "\n".join(lines)


def shipped_as_passed(folder: Path) -> set[str]:
    """A stage that passed only with SDPA forced is still due for the paged kernel."""
    runs = [json.loads(path.read_text()) for path in folder.glob("*.json")]
    return {
        name
        for run in runs
        for name, stage in run["stages"].items()
        if name in STAGES and stage["status"] == "passed" and (sdpa_is_forced() or not stage.get("sdpa"))
    }


def share_out(left_out: Collection[str] = ()) -> list[list[str]]:
    room = 60 * CALL_MINUTES - _OPENING_SECONDS - CLOSING_SECONDS - _SLACK_SECONDS
    calls: list[list[str]] = []
    for names in _inseparable(left_out):
        if not calls or _seconds(calls[-1] + names) > room:
            calls.append([])
        calls[-1] += names
    return calls


def _inseparable(left_out: Collection[str]) -> Iterator[list[str]]:
    """A pair's stages in one row of work share a profile, which another call would have to time again."""
    for stages in WORK.values():
        due = [name for name in stages if name not in left_out]
        yield from (list(names) for _, names in groupby(due, lambda name: STAGES[name].pair))


def _seconds(names: list[str]) -> int:
    return sum(STAGES[name].seconds for name in names)
