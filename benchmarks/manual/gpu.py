"""The generated parts of docs/gpu.md."""

from collections.abc import Iterator, Sequence

from benchmarks.gpu_bundle.add import BundleRun, shipped_runs
from benchmarks.gpu_bundle.figures import Figures
from benchmarks.gpu_bundle.pairs import PAIRS, alpha_of
from benchmarks.gpu_bundle.stages import WORK
from benchmarks.gpu_bundle.summary import figure_tables, summary_table
from benchmarks.manual.tables import markdown, measured
from specbranch.analysis.reports.stored import shipped_reports
from specbranch.analysis.reports.tables import Row


def status() -> str:
    """It completes "Our CUDA path …"."""
    gpus = sorted({run.hardware for run in shipped_runs()})
    return f"has run on {' and '.join(gpus)}" if gpus else "has not run on a GPU yet"


def runs() -> Iterator[str]:
    shipped = shipped_runs()
    if not shipped:
        yield "**Nothing yet.** The CUDA path has not run on a GPU. All our engine's timings are from CPUs."
    yield markdown(work(shipped))
    for hardware in sorted({run.hardware for run in shipped}):
        own = [run for run in shipped if run.hardware == hardware]
        versions = {
            f"torch {run.host.torch}, CUDA {run.host.cuda} and transformers {run.host.transformers}"
            for run in own
        }
        yield (
            f"**{hardware}**, {max(stage.date for run in own for stage in run.stages.values())}: measured by "
            f"the bundle with random weights, on {', or '.join(sorted(versions))}."
        )
        figures = Figures.newest(run.figures for run in own)
        for caption, rows in figure_tables(figures, hardware.rpartition(" × ")[2]):
            yield from (caption, markdown(rows))
    reports = shipped_reports(scripted=True)
    if on_gpus := [one for one in reports if one.measurement.setup.target_device.startswith("cuda")]:
        yield from ("The validations, measured with scripted acceptance:", markdown(summary_table(on_gpus)))


def work(shipped: Sequence[BundleRun]) -> list[Row]:
    rows = []
    for title, stages in WORK.items():
        by_outcome = dict[str, list[str]]()
        for name in stages:
            by_outcome.setdefault(_outcome(name, shipped), []).append(f"`{name}`")
        outcomes = (f"**{word}**: {', '.join(names)}" for word, names in by_outcome.items())
        rows.append({"work": title, "its stages on a GPU": "; ".join(outcomes)})
    return rows


def _outcome(name: str, shipped: Sequence[BundleRun]) -> str:
    """Of the last day on which the stage ran. Within a day a pass counts, as the mended try."""
    tries = [(run.stages[name], run.hardware) for run in shipped if name in run.stages]
    outcomes = {}
    for stage, hardware in sorted(
        tries, key=lambda one: (one[0].date, one[0].status == "passed", not one[0].sdpa)
    ):
        outcomes[hardware] = stage.status + " with SDPA forced" * stage.sdpa
    if len(set(outcomes.values())) > 1:
        return ", ".join(f"{outcome} on {hardware}" for hardware, outcome in sorted(outcomes.items()))
    return next(iter(outcomes.values()), "not run")


def pairs() -> list[Row]:
    implied = "fitted to the paper's PEARL speedups, as the mean over its tasks"
    return [
        {
            "NAME": f"`{name}`",
            "pair": f"{pair.draft} → {pair.target}",
            "α": f"{alpha_of(pair):.2f}, {'assumed' if isinstance(pair.alpha, float) else implied}",
        }
        for name, pair in PAIRS.items()
    ]


def operations() -> Iterator[str]:
    found = measured("operation_counts")
    yield markdown(
        [
            {"operations a layer": family} | {name: str(count) for name, count in counts.items()}
            for family, counts in found["counts"].items()
        ]
    )
    versions = " and ".join(f"{name} {version}" for name, version in found["versions"].items())
    yield (
        f"`python benchmarks/operation_counts.py` counted these on a CPU, with {versions}, with SDPA "
        "as the attention. Views are free. An operation may take more than one kernel, and a bias on the "
        "attention's or the MLP's output adds one operation."
    )
