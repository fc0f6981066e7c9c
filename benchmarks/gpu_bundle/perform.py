"""Do one stage's work. run.py starts this module for each, and to describe the host and the results."""

import json
import platform
import sys
from collections.abc import Callable
from importlib import import_module
from importlib.metadata import version
from typing import Any

from benchmarks.gpu_bundle.pairs import PAIRS, SIZE, TOY_SIZE, Pair, alpha_of, engine_options, show_progress
from benchmarks.gpu_bundle.stages import STAGES

# Fixed before any result was seen.
CONTEXT, LOADS, BATCHED_ALPHA = 1024, (4, 16, 32), 0.75
_TOY_CONTEXT, _TOY_LOADS = 32, (2,)


def host(toy: bool) -> None:
    import torch

    from specbranch import analysis, engine  # noqa: F401  (what is missing shows here, and not in every stage)

    gpus = [torch.cuda.get_device_name(index) for index in range(torch.cuda.device_count())]
    if not gpus and not toy:
        sys.exit("torch sees no CUDA GPU here. To try the bundle on a CPU, add --toy.")
    versions = {name: version(name) for name in ("torch", "transformers")}
    print(
        json.dumps({"gpus": gpus, "python": platform.python_version(), "cuda": torch.version.cuda} | versions)
    )


def summary(toy: bool) -> None:
    from benchmarks.gpu_bundle.summary import show

    show(toy)


def tests(toy: bool) -> None:
    import pytest
    import torch

    placements = "one_gpu or two_gpus" if torch.cuda.is_available() else "on_cpu"
    chosen = ["tests/gpu", "--ignore=tests/gpu/test_profile.py", "-k", placements]
    # A line for each test, so that the log of a stage that is stopped shows how far it came.
    shown = ["-v", "--tb=short", "--durations=5"]
    sys.exit(pytest.main([*chosen, *shown, "--rootdir=.", "-c", "/dev/null", "-p", "no:cacheprovider"]))


def profile(pair: Pair, toy: bool) -> None:
    from specbranch import analysis

    context, size = (_TOY_CONTEXT, TOY_SIZE) if toy else (CONTEXT, SIZE)
    options = engine_options(pair, toy) | {"context": context, "limit": size.profile_limit}
    profiled = analysis.profile(**options, progress=show_progress)
    print(*profiled.notes, profiled.path, sep="\n")


def validate(pair: Pair, toy: bool, **case: Any) -> None:
    """It takes the costs of the pair's profile stage, or times its own."""
    from specbranch import analysis

    options = engine_options(pair, toy) | (TOY_SIZE if toy else SIZE)._asdict() | case
    report = analysis.validate(**options, alpha=alpha_of(pair), progress=show_progress)
    print(report.verdict, *report.notes, report.path, sep="\n")


def sampled(pair: Pair, toy: bool) -> None:
    validate(pair, toy, temperature=1.0)


def batched(pair: Pair, toy: bool) -> None:
    """At another α than the pair's other stages, so that its report does not replace theirs."""
    validate(pair._replace(alpha=BATCHED_ALPHA), toy, concurrency=_TOY_LOADS if toy else LOADS)


def job_named(name: str) -> Callable[..., None]:
    """One of those above, or else the `main` of that module in jobs/."""
    own = {job.__name__: job for job in (host, summary, tests, profile, validate, sampled, batched)}
    return own.get(name) or import_module(f"benchmarks.gpu_bundle.jobs.{name}").main


if __name__ == "__main__":
    stage = STAGES.get(sys.argv[1])
    pairs = [PAIRS[stage.pair]] if stage and stage.pair else []
    job_named(stage.job if stage else sys.argv[1])(*pairs, toy="--toy" in sys.argv)
