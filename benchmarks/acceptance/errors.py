"""From answers beside published figures to the sizes of their errors."""

import json
from typing import Any

import numpy as np
import pandas as pd

from specbranch.analysis.evidence.intervals import SpeedupDoubt, SpeedupDoubts
from specbranch.analysis.scenario.drafters import DRAFTER_NAMES
from specbranch.sim.costs.model_catalog import short_name

LARGE_GAIN = 1.5


def summary(acceptances: pd.DataFrame, speedups: pd.DataFrame) -> dict[str, Any]:
    """Each frame has a row for each figure and basis, with "ours", "low" and "high" beside "published"."""
    return {"tokens a round": _groups(acceptances), "speedup": _groups(speedups)}


def doubts(given: pd.DataFrame, on_amd: pd.DataFrame) -> SpeedupDoubts:
    """From the speedups that were told the acceptance."""
    rows = given[given["flag"] == ""]
    kinds = np.select([rows["drafter"] == "ngram", rows["is_mixture"] == 1], ["look_up", "mixture"], "dense")
    return SpeedupDoubts(**{kind: _doubt(own) for kind, own in rows.groupby(kinds)}, amd=_doubt(on_amd))


def _doubt(rows: pd.DataFrame) -> SpeedupDoubt:
    """The host's time shows only where rounds are quick. One such run in twenty took more."""
    slowness, seconds = rows["ours"] / rows["published"], rows["round_seconds"]
    extra = ((slowness - 1) * seconds)[seconds <= seconds.median()]
    factor = np.exp(np.log(slowness).abs().quantile(0.9))
    return SpeedupDoubt(factor=round(factor, 3), host_seconds=round(max(0.0, extra.quantile(0.95)), 4))


def points_for_the_app(speedups: pd.DataFrame) -> str:
    rows = speedups.query("basis == 'told' and flag == ''").dropna(subset="ours")
    return '{"runs": [\n' + ",\n".join(json.dumps(_point(row)) for _, row in rows.iterrows()) + "\n]}\n"


def _point(row: pd.Series) -> dict[str, Any]:
    about = [
        f"{short_name(row['target'])} with {DRAFTER_NAMES[row['drafter']]}, on {row['gpu']}",
        f"{row['task_kind']}, draft length {row['k']:.0f}, {row['concurrency']:.0f} at once",
        f"published by {row['publisher']}",
    ]
    return {"predicted": round(row["ours"], 2), "published": round(row["published"], 2), "about": about}


def _groups(rows: pd.DataFrame) -> dict[str, Any]:
    plain = rows[rows["flag"] == ""]
    told = plain[plain["basis"] == "told"]
    return {
        "unflagged": _by(plain, "basis"),
        "flagged": _by(rows[rows["flag"] != ""], "basis"),
        "by publisher": _by(told, "publisher"),
        "by drafter": _by(told, "drafter"),
    }


def _by(rows: pd.DataFrame, column: str) -> dict[str, dict[str, float]]:
    return {name: _sizes(own) for name, own in rows.groupby(column)}


def _sizes(rows: pd.DataFrame) -> dict[str, float]:
    """A refused question counts as an error of 100%, outside its interval."""
    published = rows["published"]
    errors = (rows["ours"] / published - 1).fillna(1.0)
    found = {
        "median": errors.abs().median(),
        "90th percentile": errors.abs().quantile(0.9),
        "bias": errors.median(),
        "outside": 1 - published.between(rows["low"], rows["high"]).mean(),
        "width": (rows["high"] / rows["low"]).median(),
    }
    counts = {"figures": len(rows)}
    if "answer" in rows:
        is_yes, is_slow, is_large = rows["answer"] == "yes", published < 1, published >= LARGE_GAIN
        kinds = {"yes": is_yes, "slowdowns": is_slow, "large gains": is_large}
        kinds |= {"slowdowns with yes": is_slow & is_yes, "large gains without yes": is_large & ~is_yes}
        counts |= {name: int(chosen.sum()) for name, chosen in kinds.items()}
    return counts | {name: round(float(value), 4) for name, value in found.items()}
