"""What specbranch predicted is never read back as a measurement."""

import re
from collections.abc import Collection
from pathlib import Path

from ...sim.support.errors import InputError

_FORECAST = "a forecast"
# Each output is known by its seal, or by field names that no server or client writes. A spreadsheet or pandas
# keeps them in any format, wherever it puts the header. The plan comes first: it has a forecast's intervals.
_MARKS = {
    "a plan": ("speculation_evaluated",),
    "a suggestion of runs": ("expected_loss_after", "# written by `specbranch suggest`"),
    "a prediction or a sweep": ("speedup_stderr",),
    _FORECAST: (
        "specbranch-forecast-[0-9a-f]{16}",
        "why[_ ]extrapolated",
        "output_throughput_low",
        "mean_tpot_ms_low",
    ),
}


def prediction_in(text: str) -> str | None:
    """Which of our outputs the text is, or holds a part of."""
    text = text.lower()  # a long trace is searched much faster so, and for one pattern at a time
    return next((name for name, marks in _MARKS.items() if any(re.search(one, text) for one in marks)), None)


def refuse_own_output(path: Path, text: str = "", columns: Collection[str] = ()) -> None:
    """The first column after a forecast's results is too common a word to be sought in any text."""
    if not (output := _FORECAST if "extrapolated" in columns else prediction_in(text)):
        return
    remedy = "Give a server's or a benchmark's own files."
    if output == _FORECAST:
        remedy += " If you put measurements in its rows, delete the column `extrapolated` and all after it."
    raise InputError(f"{path} holds {output} that specbranch wrote, and no measurements. {remedy}")
