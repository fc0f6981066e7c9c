"""Time a sweep in turns with another revision's, compare their rows, and time one of ten times the size.

    git worktree add ../older 286f7f6
    python -m benchmarks.sweep_speed ../older

It writes sweep_speed.json. Each time is that of the whole command, once its code is compiled.
"""

import argparse
import json
import subprocess
import sys
from pathlib import Path
from tempfile import TemporaryDirectory
from typing import Any

from benchmarks.commands.processes import hardware, usage_of

HERE = Path(__file__).resolve().parents[1]
METHODS = "ar,sps,adaedl,lookahead,pearl,specbranch,hedged"  # all that 286f7f6 has
GRID = {"method": METHODS, "alpha": "0.4:0.95:0.05", "latency-ratio": "1:20", "gamma": "1:10"}
TENFOLD = {
    "ten times the α": {"alpha": "0.38:0.975:0.005"},
    "ten times the c": {"latency-ratio": "1:20.9:0.1"},
    "ten times the γ": {"gamma": "1:100"},
}
TINY_GRID = GRID | {"alpha": "0.7", "latency-ratio": "2,9", "gamma": "3"}
TINY_TENFOLD = {"ten times the α": {"alpha": "0.5:0.95:0.05"}}
# How the sweep is run, and in how many turns.
MODES = {"every core": ({}, 3), "one process": ({"workers": "1"}, 2)}
ROUNDING = 1e-9


class Revision:
    """A checkout, which this environment runs in place of the installed package."""

    def __init__(self, checkout: Path, folder: Path) -> None:
        folder.mkdir()
        (folder / "specbranch").symlink_to(checkout.resolve())
        self.folder, self.variables = folder, {"PYTHONPATH": str(folder)}
        asked = [sys.executable, "-c", "import specbranch.sim as sim; print(sim.__file__)"]
        found = usage_of(asked, self.variables).output.strip()
        if not Path(found).is_relative_to(folder):
            sys.exit(f"{checkout} is not a checkout of specbranch: Python ran {found}.")
        described = ["git", "-C", checkout, "describe", "--always", "--dirty"]
        self.name = subprocess.run(described, capture_output=True, text=True).stdout.strip() or checkout.name

    def sweep(self, options: dict[str, str], out: str = "other.csv") -> dict[str, float]:
        command = [sys.executable, "-c", "from specbranch.app.cli import main; main()", "sweep"]
        command += [f"--{name}={value}" for name, value in options.items()]
        used = usage_of([*command, f"--out={self.folder / out}", "--overwrite", "--json"], self.variables)
        return {"rows": json.loads(used.output)["rows"], "seconds": used.seconds, "peak_mib": used.peak_mib}


def compared(ours: Path, theirs: Path) -> dict[str, Any]:
    """In the columns that both have. A difference counts relative to a value above 1."""
    import pandas as pd

    new, old = (pd.read_csv(one).drop(columns="sweep_id") for one in (ours, theirs))
    shared = new.columns.intersection(old.columns)
    new, old = new[shared], old[shared]
    numbers = new.select_dtypes("number").columns
    errors = (new[numbers] - old[numbers]).abs() / old[numbers].abs().clip(lower=1)
    is_equal = (new == old) | (new.isna() & old.isna())
    is_equal[numbers] |= errors <= ROUNDING
    return {
        "columns": len(shared),
        "different_rows": int((~is_equal).any(axis=1).sum()),
        "largest_difference": float(errors.max().max()),
    }


def main() -> None:
    parser = argparse.ArgumentParser(description=__doc__, formatter_class=argparse.RawTextHelpFormatter)
    parser.add_argument("other", type=Path, help="a checkout of the other revision")
    parser.add_argument("--tiny", action="store_true", help="a few cells, to try this script")
    parser.add_argument("--out", type=Path, default=Path(__file__).with_suffix(".json"))
    given = parser.parse_args()
    grid, tenfold = (TINY_GRID, TINY_TENFOLD) if given.tiny else (GRID, TENFOLD)
    with TemporaryDirectory() as folder:
        ours, theirs = Revision(HERE, Path(folder, "ours")), Revision(given.other, Path(folder, "theirs"))
        for one in (ours, theirs):  # this compiles
            one.sweep(TINY_GRID)
        turns = {
            mode: [
                {
                    "ours": ours.sweep(grid | flags, "grid.csv"),
                    "other": theirs.sweep(grid | flags, "grid.csv"),
                }
                for _ in range(count)
            ]
            for mode, (flags, count) in MODES.items()
        }
        larger = tenfold | {"every method": {"method": "all"}}
        others = {name: ours.sweep(grid | changes) for name, changes in larger.items()}
        # Libraries are imported only now, because a child's peak memory starts from its parent's.
        rows = compared(ours.folder / "grid.csv", theirs.folder / "grid.csv")
    record = hardware() | {"other": theirs.name, "grid": grid, "turns": turns, "larger": others, "rows": rows}
    given.out.write_text(json.dumps(record, ensure_ascii=False, indent=1) + "\n")
    if rows["different_rows"]:
        sys.exit(f"{rows['different_rows']:,} rows differ from those of {theirs.name}.")


if __name__ == "__main__":
    main()
