"""The manual's figures of a sweep's speed, from the run of sweep_speed.py."""

from statistics import median
from typing import Any

from benchmarks.manual.tables import markdown, measured
from specbranch.analysis.reports.tables import Row


def sweep_speed() -> str:
    record = measured("sweep_speed")
    turns, other, rows = record["turns"], record["other"], record["rows"]
    table = [_row(f"12 α × 20 c × 10 γ, without `tree`, with {mode}", one) for mode, one in turns.items()]
    table += [_row(f"{name}, with every core", [{"ours": one}]) for name, one in record["larger"].items()]
    ratios = " and ".join(
        f"{median(one['other']['seconds'] / one['ours']['seconds'] for one in some):.1f}× with {mode}"
        for mode, some in turns.items()
    )
    differing = rows["different_rows"]
    agreement = f"{differing:,} rows differ" if differing else "the rows agree up to rounding"
    return (
        f"{markdown(table)}\n\nThese are whole commands on {record['cores']} cores of a shared "
        f"{record['hardware']}. Timed in turns, the first grid's speed ÷ that of release {other} is "
        f"{ratios}, and {agreement}."
    )


def _row(name: str, turns: list[dict[str, Any]]) -> Row:
    rows, seconds, mib = (
        median(one["ours"][key] for one in turns) for key in ("rows", "seconds", "peak_mib")
    )
    return {"sweep": name, "rows": f"{rows:,.0f}", "seconds": f"{seconds:.1f}", "MiB": f"{mib:.0f}"}
