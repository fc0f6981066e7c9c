"""`paper`: the SpecBranch paper's figures and tables, as we reproduce them."""

from pathlib import Path
from typing import TYPE_CHECKING, NamedTuple

from ...sim.support.progress import Progress, silent
from ..outputs import Output

if TYPE_CHECKING:
    import pandas as pd

_INDEX = "index.html"


class ReproducedPaper(NamedTuple):
    page: Path  # the index, which shows them all
    files: list[Path]  # all that were written
    tables: dict[str, "pd.DataFrame"]  # each figure's data, by its name


def reproduce_paper(
    out: str | Path, *, overwrite: bool = False, progress: Progress = silent
) -> ReproducedPaper:
    """Write each figure as SVG and PDF, its data as CSV, and index.html, into the folder `out`.

    The paper's pairs are simulated, and ours come from the shipped CPU reports. Other files in the folder are
    left alone, and one with a name that is needed is replaced only if it is an unedited earlier result.
    """
    from ..reports.printed import exhibit, index, result_exhibits, theory_exhibits  # slow to import

    makers, folder = theory_exhibits.EXHIBITS | result_exhibits.EXHIBITS, Path(out).expanduser()
    names = [*(f"{name}{suffix}" for name in makers for suffix in exhibit.SUFFIXES), _INDEX]
    outputs = {name: Output.checked(folder / name, "paper", overwrite, []) for name in names}
    cases, exhibits, contents = exhibit.all_cases(), {}, dict[str, bytes]()
    for done, (name, make) in enumerate(makers.items()):
        progress("Reproducing", done, len(makers))
        exhibits[name] = make(cases)
        contents |= {f"{name}{suffix}": content for suffix, content in exhibits[name].files.items()}
    contents[_INDEX] = index.index_page(exhibits, cases)
    for name, output in outputs.items():
        output.write(contents[name])
    progress("Reproducing", len(makers), len(makers))
    tables = {name: one.table for name, one in exhibits.items()}
    return ReproducedPaper(folder / _INDEX, [one.path for one in outputs.values()], tables)
