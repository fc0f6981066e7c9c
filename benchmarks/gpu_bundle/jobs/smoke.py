"""The first stage: every CUDA code path once, on tiny models, with a line for each that says how it went.

Each set-up has a process of its own, so that their imports and compilations run side by side. A crash or a
CUDA error spoils a process, so the paths that it had left each get another.
"""

import os
import subprocess
import sys
import time
from collections.abc import Callable, Sequence
from concurrent.futures import ThreadPoolExecutor

from benchmarks.gpu_bundle.stages import ON_SDPA, sdpa_is_forced

LOAD, PASSED, FAILED, MARK = "load", "passed", "FAILED", "smoke result:"
_METERS = ("events", "peak_memory", "energy")
# The functions of smoke_paths.py, by set-up. Where there is a load, the others need it.
PATHS = {
    "llama": (
        LOAD,
        "backend",
        "streams",
        "greedy",
        "sampled",
        "hrad",
        "lookahead",
        "growth",
        "turns",
        *_METERS,
    ),
    "llama-sdpa": (LOAD, "backend", "greedy", "sampled", "growth"),
    "gpt2": (LOAD, "backend", "greedy", "growth"),
    "gpt2-sdpa": (LOAD, "backend", "greedy"),
    "processes": (LOAD, "backend", "sampled"),
    "random-weights": (LOAD, "backend", "overlap_stage", "step_stage", "peers_stage"),
    "no-model": ("attention_stage",),
}
Attempt = Callable[[Sequence[str]], dict[str, str]]


def main(toy: bool) -> None:
    start, groups = time.monotonic(), [[f"{setup}/{path}" for path in own] for setup, own in PATHS.items()]
    if toy:  # which may run on few cores
        groups = [[name for group in groups for name in group]]
    results = outcomes(groups, _attempt)
    print(*(f"{name}: {outcome}" for name, outcome in results.items()), sep="\n")
    failed = [name for name, outcome in results.items() if not outcome.startswith(PASSED)]
    print(f"{len(results) - len(failed)} of {len(results)} paths passed in {time.monotonic() - start:.0f} s.")
    if toy:
        print("On a CPU they use no graph and no paged kernel, so that says nothing about a GPU.")
    if failed:
        sys.exit(advice(failed))


def outcomes(groups: Sequence[Sequence[str]], attempt: Attempt) -> dict[str, str]:
    """`attempt` runs paths in one process, and has no outcome for those that it did not reach."""
    names, found = [name for group in groups for name in group], dict[str, str]()

    with ThreadPoolExecutor(os.cpu_count()) as pool:
        while groups:
            for reached in pool.map(attempt, groups):
                found |= reached
            groups = [[name] for name in names if name not in found and not _cannot_load(name, found)]
    return {name: found.get(name, "not reached") for name in names}


def _cannot_load(name: str, found: dict[str, str]) -> bool:
    return not found.get(f"{name.partition('/')[0]}/{LOAD}", PASSED).startswith(PASSED)


def advice(failed: Sequence[str]) -> str:
    lines = [f"Not passed: {', '.join(failed)}. The log has their tracebacks."]
    setups = {name.partition("/")[0] for name in failed}
    only_without_sdpa = [one for one in setups if f"{one.removesuffix('-sdpa')}-sdpa" not in setups]
    if only_without_sdpa and "llama-sdpa" not in setups and not sdpa_is_forced():
        lines.append(
            f"llama-sdpa passed. If the paged kernel is the cause, put {ON_SDPA} before this "
            "call and the later ones, to go on without it. Their results will say so."
        )
    return "\n".join(lines)


def _attempt(names: Sequence[str]) -> dict[str, str]:
    return read_outcomes([sys.executable, "-m", "benchmarks.gpu_bundle.jobs.smoke_paths"], names)


def read_outcomes(command: Sequence[str], names: Sequence[str]) -> dict[str, str]:
    """A process that ends with an error died in the first path that it did not report."""
    found = {}
    with subprocess.Popen([*command, *names], stdout=subprocess.PIPE, text=True, errors="replace") as child:
        for line in child.stdout or ():
            print(line, end="")  # at once, for the log of a stage that is stopped
            if line.startswith(MARK):
                name, outcome = line.removeprefix(MARK).split(maxsplit=1)
                found[name] = outcome.strip()
    if child.returncode or not found:
        due = [name for name in names if name not in found and not _cannot_load(name, found)]
        last = due[0] if due else next(reversed(found))
        found[last] = f"{FAILED}: its process crashed or hung, and ended with status {child.returncode}"
    return found
