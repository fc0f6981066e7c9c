"""Toy archives of the GPU bundle: a CPU's scripted report, relabelled. They are added only to copies."""

import shutil
import sys
import tarfile
from functools import cache

from benchmarks.gpu_bundle.add import BundleRun, add
from specbranch.analysis import compare, load_report
from specbranch.data import SHIPPED
from specbranch.sim import PairProfile, Sampling
from specbranch.sim.costs.model_catalog import catalogued_name
from specbranch.sim.support.files import save

REAL = SHIPPED
FIRST, SECOND, THIRD = "Toy GPU 80GB HBM3", "Toy GPU B", "Toy GPU C"
LLAMA, OF_THE_PAPER = ("Llama-3.2-1B", "Llama-3.1-8B"), ("llama-68m", "llama-7b")
UNVALIDATED = ("vicuna-68m", "vicuna-13b-v1.3")
_PROMPTS = 5


@cache
def _measurement(task):
    name = f"smollm2-135m-instruct--smollm2-360m-instruct--{task}.json"
    return load_report(REAL / "reports" / name).measurement


def _loads():
    on_one_gpu, load = {"all_cores": None}, _measurement("mt_bench").loads[2]
    runs = [run.model_copy(update={"on_all_cores": False}) for run in load.runs]
    costs = {
        name: getattr(load, name).model_copy(update=on_one_gpu) for name in ("costs", "concurrent_costs")
    }
    return [load.model_copy(update=costs | {"runs": runs})]


def relabelled(models, gpu, draft_gpu=0, temperature=0, loaded=False, watts=None):
    """A measurement. With `watts`, it has the joules that an energy counter would give."""
    real = _measurement("scripted")
    draft, target = map(catalogued_name, models)
    setup = {"draft": draft, "target": target, "hardware": gpu}
    setup |= {"target_device": "cuda:0", "draft_device": f"cuda:{draft_gpu}"}
    timed = [
        {
            name: one.model_copy(update={"joules": watts and watts * one.run.duration})
            for name, one in runs.items()
            if not name.endswith("all_cores")
        }
        for runs in real.timed[:_PROMPTS]
    ]
    task = {"sampling": Sampling(temperature=temperature)}
    if loaded:  # as in the bundle, at another α
        task["name"] = "scripted acceptance at α = 0.75"
    changes = {
        "pair": f"{target}-{temperature}".replace("/", "-"),
        "setup": real.setup.model_copy(update=setup),
        "task": real.task.model_copy(update=task),
        "scripted_alpha": 0.75 if loaded else real.scripted_alpha,
        "costs": real.costs.model_copy(update={"devices": 1 + draft_gpu}),
        "timed": timed,
        "all_cores": None,
        "cost_sweeps": [],
        "loads": _loads() if loaded else [],
    }
    shorter = {
        name: getattr(real, name)[:_PROMPTS] for name in ("traces", "profile_traces", "concurrent_costs")
    }
    return real.model_copy(update=changes | shorter)


def archive(folder, validated=(), profiled=()):
    """As the bundle packs it, from measurements that get a report and ones that leave only their profile."""
    for one in (*validated, *profiled):
        fields = {name: getattr(one, name) for name in ("created", "command", "setup", "costs")}
        profile = PairProfile(name=one.pair, workloads=[], hrad=None, sampling=one.task.sampling, **fields)
        save(profile, folder / "pairs" / f"{one.pair}.json")
    for number, one in enumerate(validated):
        save(compare(one), folder / "reports" / f"{number}.json")
    setup = (*validated, *profiled)[0].setup
    gpus = [setup.hardware] * len({setup.target_device, setup.draft_device})
    host = {"gpus": gpus, "python": "3.12", "cuda": None, "torch": "toy", "transformers": "toy"}
    stages = {"profile-llama-8b": {"status": "passed", "seconds": 1, "date": "2000-01-01"}}
    save(BundleRun(bundle="toy", toy=True, host=host, stages=stages), folder / "run.json")
    with tarfile.open(folder.with_suffix(".tar"), "w") as packed:
        packed.add(folder, ".")
    return folder.with_suffix(".tar")


def cpu_data(folder):
    """A copy of the shipped data, without any real GPU's."""
    ignored = shutil.ignore_patterns("gpu_runs", "*--random-weights--*", "__pycache__")
    return shutil.copytree(REAL, folder / "data", ignore=ignored)


def toy_data(folder):
    """A copy with three hosts' archives: a full one, one of one pair on two GPUs, and one of a profile."""
    llama = [relabelled(LLAMA, FIRST, watts=300, **one) for one in ({}, {"temperature": 1}, {"loaded": True})]
    hosts = {
        "first": ([*llama, relabelled(OF_THE_PAPER, FIRST, watts=300)], [relabelled(UNVALIDATED, FIRST)]),
        "second": ([relabelled(LLAMA, SECOND, draft_gpu=1)], []),
        "third": ([], [relabelled(LLAMA, THIRD), relabelled(LLAMA, THIRD, temperature=1)]),
    }
    data = cpu_data(folder)
    for name, measurements in hosts.items():
        add(archive(folder / name, *measurements), data)
    return data


def ship(data, monkeypatch):
    """Make every module that is loaded take `data` for the shipped folder."""
    for name, module in list(sys.modules.items()):
        if name.startswith(("specbranch.", "benchmarks.")) and "SHIPPED" in vars(module):
            monkeypatch.setattr(module, "SHIPPED", data)
