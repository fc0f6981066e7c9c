"""One figure of `specbranch paper`, with its data and its words, and the cases that all of them share."""

from collections import Counter
from collections.abc import Callable, Mapping, Sequence
from typing import NamedTuple

import pandas as pd
from matplotlib.figure import Figure

from ....sim.support.files import SEAL_FIELD
from ...outputs import blank_seal, sealed
from ...paper.cases import ClaimEvidence, PaperCase, PublishedCase, published_cases
from ...paper.theory_data import EQUAL_SPEEDUP, PAPER_SPEEDUP
from ...prediction.ranking import AS_THE_PAPER_COUNTS, ON_EQUAL_HARDWARE
from ..gpu_results import is_on_gpu
from ..stored import shipped_reports
from ..tables import Row, as_csv
from .rendering import rendered

SUFFIXES = (".svg", ".pdf", ".csv")
SPEEDUP_NAMES = {PAPER_SPEEDUP: AS_THE_PAPER_COUNTS, EQUAL_SPEEDUP: ON_EQUAL_HARDWARE}


class ExhibitCases(NamedTuple):
    published: list[PublishedCase]
    ours: list[ClaimEvidence]

    @property
    def both(self) -> list[PaperCase]:
        return [*self.published, *self.ours]


class Exhibit(NamedTuple):
    title: str
    caption: str
    table: pd.DataFrame  # all that is drawn
    draw: Callable[[], Figure]
    tables: Mapping[str, Sequence[Row]] = {}  # for the index, by caption

    @property
    def files(self) -> dict[str, bytes]:
        """By suffix."""
        rows = self.table.map(_cell).assign(**{SEAL_FIELD: blank_seal("paper")}).to_dict("records")
        contents = [*rendered(self.draw, SUFFIXES[:2], "paper"), sealed("paper", as_csv(rows))]
        return dict(zip(SUFFIXES, contents, strict=True))


def _cell(value: object) -> str:
    if pd.isna(value):
        return ""
    return f"{value:z.6f}".rstrip("0").rstrip(".") if isinstance(value, float) else str(value)


def all_cases() -> ExhibitCases:
    ours = [ClaimEvidence(one) for one in shipped_reports() if not is_on_gpu(one.measurement.setup)]
    seen: Counter[str] = Counter()
    for case in ours:  # a task may have been timed more than once
        seen[case.label] += 1
        case.label += f" (run {seen[case.label]})" if seen[case.label] > 1 else ""
    return ExhibitCases(published_cases(), ours)


def span(values: pd.Series, form: str) -> str:
    """Such as "4% to 9%"."""
    return " to ".join(
        dict.fromkeys(form.format(one).replace("-", "−") for one in (values.min(), values.max()))
    )
