"""What the scripts that write the manual share."""

import json
from pathlib import Path
from typing import Any

from specbranch.analysis.reports.tables import Row


def markdown(rows: list[Row]) -> str:
    header, *body = (f"| {' | '.join(line)} |" for line in (rows[0], *(row.values() for row in rows)))
    return "\n".join([header, "|---" * len(rows[0]) + "|", *body])


def measured(benchmark: str) -> Any:
    """What the script of that name in benchmarks/ last wrote."""
    return json.loads((Path(__file__).parents[1] / f"{benchmark}.json").read_text())
