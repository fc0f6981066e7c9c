"""The errors of answers that are asked as a user asks, with each figure's publisher left out of the fits.

    python -m benchmarks.acceptance.judge DATA

It prints them, and writes benchmarks/as_asked.json, the app's points in data/published/as_asked.json, and the
doubt about a speedup's costs in data/catalog/speedup_doubts.json.
"""

import json
import sys
from collections.abc import Collection, Iterable
from concurrent.futures import ProcessPoolExecutor
from functools import partial
from pathlib import Path
from typing import Any, NamedTuple

import pandas as pd

from benchmarks.acceptance import errors
from benchmarks.acceptance.fit import HeldOut, as_told
from benchmarks.acceptance.rows import read_acceptances
from benchmarks.acceptance.speedups import question_of, read_speedups
from benchmarks.gpu_costs.fit import Fitter
from benchmarks.gpu_costs.runs import AMD_POST, read_runs
from benchmarks.manual import as_asked
from benchmarks.manual.tables import markdown
from specbranch.analysis.estimate.outlook import outlook, round_seconds
from specbranch.analysis.estimate.sources import Sources
from specbranch.analysis.evidence.acceptance import modelled
from specbranch.analysis.evidence.acceptance_model import AcceptanceModel
from specbranch.analysis.evidence.intervals import SpeedupDoubts
from specbranch.analysis.evidence.tasks import MIXED
from specbranch.analysis.prediction.on_gpus import GpuPredictor
from specbranch.analysis.prediction.options import PredictOptions
from specbranch.data import SHIPPED
from specbranch.sim import Choices, InputError
from specbranch.sim.costs.constants import Fit


def judged_acceptances(rows: pd.DataFrame, held_out: HeldOut) -> pd.DataFrame:
    models = {one: held_out.without(one) for one in rows["publisher"].unique()}
    found = []
    for _, row in rows.iterrows():
        told = as_told(row["case"])
        for basis, case in (("told", told), ("untold", told._replace(kind=MIXED, temperature=None))):
            estimate = modelled(case, models[row["publisher"]])
            low, high = estimate.range_at(row["k"])
            ours = {"ours": estimate.acceptance.tokens_per_round(row["k"]), "low": low, "high": high}
            found.append({**row, "basis": basis, "published": row["acceptance_length"], **ours})
    return pd.DataFrame(found)


class Fold(NamedTuple):
    """One publisher's speedups, and the fits that have not seen them."""

    rows: pd.DataFrame
    model: AcceptanceModel
    fit: Fit
    doubts: SpeedupDoubts | None = None

    def judged(self, bases: Collection[str]) -> pd.DataFrame:
        sources, found = Sources(fit=self.fit, acceptance_model=self.model), []
        for _, row in self.rows.iterrows():
            known = {"told": {"task": row["task_kind"], "temperature": row["temperature"]}, "untold": {}}
            if pd.notna(row["acceptance_length"]):
                known["given"] = {"acceptance_length": row["acceptance_length"]}
            for basis in (one for one in bases if one in known):
                asked = question_of(row) | {name: one for name, one in known[basis].items() if pd.notna(one)}
                answer = self._answer(asked, round(row["k"]), sources)
                found.append({**row, "basis": basis, "published": row["speedup"], **answer})
        return pd.DataFrame(found)

    def _answer(self, asked: dict[str, Any], gamma: int, sources: Sources) -> dict[str, Any]:
        """By the code behind `predict`, for the run's drafter and draft length."""
        try:
            predictor = GpuPredictor(
                PredictOptions.split(asked)[0].with_length_as_alpha(gamma), sources, gamma
            )
            if not (placements := predictor.placements("sps", predictor.drafts[0])):
                raise InputError(predictor.misfits[0])
            result = predictor.result("sps", placements[0], Choices(gamma=gamma))
        except InputError as error:
            print(f"Refused: {asked}: {error}", file=sys.stderr)
            return {"answer": "refused"}
        compared = predictor.chosen[result], predictor.ar.resolved
        low, high, _, chance = outlook(*compared, predictor.concurrency, result.speedup, self.doubts)
        about = {
            "round_seconds": round_seconds(compared[0], predictor.concurrency),
            "is_mixture": compared[0].costs.step.target.experts > 0,
        }
        answer = result.model_copy(update={"speedup_high": high, "chance_it_pays": chance}).answer
        return {"ours": result.speedup, "low": low, "high": high, "answer": answer, **about}


def _judged(folds: Iterable[Fold], *bases: str) -> pd.DataFrame:
    with ProcessPoolExecutor() as pool:
        return pd.concat(pool.map(partial(Fold.judged, bases=bases), folds), ignore_index=True)


def main(data: Path) -> None:
    acceptances, runs = read_acceptances(data), read_runs(data)
    held_out, fitter = HeldOut.of(acceptances), Fitter(runs)
    folds = {
        name: Fold(rows, held_out.without(name), fitter.fit(runs["publisher"] != name))
        for name, rows in read_speedups(data, runs).groupby("publisher")
    }
    given = _judged(folds.values(), "given")
    # That publisher states no load, so it gives the doubt on AMD, and no error.
    on_amd, _ = given[given["publisher"] == AMD_POST], folds.pop(AMD_POST)
    doubts = errors.doubts(given, on_amd)
    (SHIPPED / "catalog" / "speedup_doubts.json").write_text(doubts.model_dump_json() + "\n")
    doubting = (
        fold._replace(doubts=errors.doubts(given[given["publisher"] != name], on_amd))
        for name, fold in folds.items()
    )
    speedups = _judged(doubting, "told", "untold", "given")
    summary = errors.summary(judged_acceptances(acceptances, held_out), speedups)
    (Path(__file__).parents[1] / "as_asked.json").write_text(json.dumps(summary, indent=1) + "\n")
    (SHIPPED / "published" / "as_asked.json").write_text(errors.points_for_the_app(speedups))
    print(markdown(as_asked.error_table()), "Flagged:", markdown(as_asked.error_table("flagged")), sep="\n\n")


if __name__ == "__main__":
    main(Path(sys.argv[1]))
