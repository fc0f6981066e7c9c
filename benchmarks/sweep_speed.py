"""Time a sweep in turns with another revision's, compare their rows, and time one of ten times the size.

    git worktree add ../older 286f7f6
    python benchmarks/sweep_speed.py ../older

It writes sweep_speed.json. Each time is that of the whole command, once its code is compiled.
"""

import argparse
import json
import os
import subprocess
import sys
import time
from pathlib import Path
from tempfile import TemporaryDirectory
from typing import Any

HERE = Path(__file__).resolve().parents[1]
METHODS = "ar,sps,adaedl,lookahead,pearl,specbranch,hedged"  # all that 286f7f6 has
GRID = {"method": METHODS, "alpha": "0.4:0.95:0.05", "latency-ratio": "1:20", "gamma": "1:10"}
TENFOLD = {
    "ten times the α": {"alpha": "0.38:0.975:0.005"},
    "ten times the c": {"latency-ratio": "1:20.9:0.1"},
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
        self.folder, self.environment = folder, os.environ | {"PYTHONPATH": str(folder)}
        self.environment.pop("PYTHONDONTWRITEBYTECODE", None)  # an installed package has its bytecode
        asked = [sys.executable, "-c", "import specbranch.sim as sim; print(sim.__file__)"]
        found = subprocess.check_output(asked, cwd=folder, env=self.environment, text=True).strip()
        if not Path(found).is_relative_to(folder):
            sys.exit(f"{checkout} is not a checkout of specbranch: Python ran {found}.")
        described = ["git", "-C", checkout, "describe", "--always", "--dirty"]
        self.name = subprocess.run(described, capture_output=True, text=True).stdout.strip() or checkout.name

    def sweep(self, options: dict[str, str], out: str = "other.csv") -> dict[str, float]:
        """The memory is that of its largest process."""
        command = [sys.executable, "-c", "from specbranch.app.cli import main; main()", "sweep"]
        command += [f"--{name}={value}" for name, value in options.items()]
        start = time.perf_counter()
        with subprocess.Popen(
            [*command, "--out", out, "--overwrite", "--json"],
            cwd=self.folder,
            env=self.environment,
            stdout=subprocess.PIPE,
            stderr=subprocess.DEVNULL,
        ) as process:
            _, status, usage = os.wait4(process.pid, 0)
            seconds = time.perf_counter() - start
            if status:
                sys.exit(f"{self.name} failed at: specbranch {' '.join(command[3:])}")
            assert process.stdout
            rows = json.load(process.stdout)["rows"]
        kib = usage.ru_maxrss / (1024 if sys.platform == "darwin" else 1)
        return {"rows": rows, "seconds": seconds, "peak_mib": kib / 1024}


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
    from specbranch.analysis.sweeps.workers import all_cores
    from specbranch.engine.loading.devices import Device

    record = {"hardware": Device("cpu").hardware(), "cores": all_cores(), "other": theirs.name, "grid": grid}
    record |= {"turns": turns, "larger": others, "rows": rows}
    given.out.write_text(json.dumps(record, ensure_ascii=False, indent=1) + "\n")
    if rows["different_rows"]:
        sys.exit(f"{rows['different_rows']:,} rows differ from those of {theirs.name}.")


if __name__ == "__main__":
    main()
