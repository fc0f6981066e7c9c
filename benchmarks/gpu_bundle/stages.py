"""The bundle's stages. run.py starts this file for each, and imports it before any package is unpacked."""

import json
import platform
import sys
from collections.abc import Callable
from functools import partial
from importlib.metadata import version
from statistics import mean
from typing import Any, NamedTuple

# Fixed before any result was seen.
PROMPTS, PROMPT_TOKENS, NEW_TOKENS, CONTEXT, PROFILE_LIMIT = 6, 128, 128, 1024, 24
LOADS, BATCHED_ALPHA = (4, 16), 0.75
_TOY = {"limit": 2, "prompt_tokens": 12, "max_new_tokens": 12, "profile_limit": 4}
_TOY_CONTEXT, _TOY_LOADS = 32, (2,)


class Pair(NamedTuple):
    draft: str
    target: str
    alpha: float | str  # assumed, or else the paper's name for the target, whose PEARL figures imply it


PAIRS = {
    "llama-8b": Pair("Llama-3.2-1B", "Llama-3.1-8B", 0.8),
    "qwen3-32b": Pair("Qwen3-0.6B", "Qwen3-32B", 0.7),
    "llama-7b": Pair("llama-68m", "llama-7b", "LLaMA 7B"),
    "vicuna-13b": Pair("vicuna-68m", "vicuna-13b-v1.3", "Vicuna 13B"),
    "deepseek-33b": Pair("deepseek-coder-1.3b", "deepseek-coder-33b", "DeepSeek-Coder 33B"),
}


def alpha_of(pair: Pair) -> float:
    """For a pair of the paper, the mean over its tasks."""
    if isinstance(pair.alpha, float):
        return pair.alpha
    from specbranch.analysis.paper.published import fit_alpha, load_paper

    (published,) = (one for one in load_paper().pairs if one.target == pair.alpha)
    return round(mean(fit_alpha(one, published.assumed_latency_ratio) for one in published.pearl.values()), 2)


def losslessness(toy: bool) -> None:
    import pytest
    import torch

    placements = "one_gpu or two_gpus" if torch.cuda.is_available() else "on_cpu"
    tests = ["tests/gpu/test_lossless.py", "tests/gpu/test_validation.py"]
    sys.exit(
        pytest.main(
            [*tests, "-k", placements, "-q", "--rootdir=.", "-c", "/dev/null", "-p", "no:cacheprovider"]
        )
    )


def profile(pair: Pair, toy: bool) -> None:
    from specbranch import analysis

    context = _TOY_CONTEXT if toy else CONTEXT
    print(analysis.profile(**_options(pair, toy), context=context, limit=PROFILE_LIMIT).path)


def validation(pair: Pair, temperature: float, toy: bool, **load: Any) -> None:
    """It takes the costs of the pair's profile stage, or times its own."""
    from specbranch import analysis

    size = {
        "limit": PROMPTS,
        "prompt_tokens": PROMPT_TOKENS,
        "max_new_tokens": NEW_TOKENS,
        "profile_limit": PROFILE_LIMIT,
    }
    options = _options(pair, toy) | (_TOY if toy else size)
    report = analysis.validate(**options, alpha=alpha_of(pair), temperature=temperature, **load)
    print(report.verdict, *report.notes, report.path, sep="\n")


def batched(pair: Pair, toy: bool) -> None:
    """At another α than the pair's other stages, so that its report does not replace theirs."""
    loads = _TOY_LOADS if toy else LOADS
    validation(pair._replace(alpha=BATCHED_ALPHA), 0.0, toy, concurrency=loads)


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


def _options(pair: Pair, toy: bool) -> dict[str, Any]:
    models: dict[str, Any] = {"target": pair.target, "draft": pair.draft}
    if toy:
        # float32 takes the lean decoder on a CPU too, and threads save loading torch twice more.
        models = {role: _shrunk(name) for role, name in models.items()} | {
            "dtype": "float32",
            "workers": "threads",
        }
    return models | {"random_weights": True, "progress": lambda *step: print("{}: {}/{}".format(*step))}


def _shrunk(name: str) -> str:
    """The path of a tiny config with the catalogued model's family and grouping of heads."""
    from specbranch.sim.costs.model_catalog import catalogued_config
    from specbranch.sim.support.files import home, write_atomically

    config = catalogued_config(name)
    assert config, f"{name} is not in the catalog"
    sizes = {
        "hidden_size": 32,
        "intermediate_size": 48,
        "head_dim": 8,
        "vocab_size": 64,
        "num_hidden_layers": 1,
    }
    grouped = config["num_attention_heads"] > config["num_key_value_heads"]
    heads = {"num_attention_heads": 4, "num_key_value_heads": 2 if grouped else 4}
    path = home() / "configs" / f"toy-{name}" / "config.json"
    write_atomically(path, json.dumps(config | sizes | heads).encode())
    return str(path)


# In order of importance, since a slow host may run out of time.
STAGES: dict[str, Callable[[bool], None]] = {"losslessness": losslessness}
for name, pair in PAIRS.items():
    STAGES |= {f"profile-{name}": partial(profile, pair), f"validate-{name}": partial(validation, pair, 0.0)}
    if name == "llama-8b":
        STAGES[f"batched-{name}"] = partial(batched, pair)
STAGES["validate-llama-8b-sampled"] = partial(validation, PAIRS["llama-8b"], 1.0)


if __name__ == "__main__":
    (STAGES | {"host": host})[sys.argv[1]]("--toy" in sys.argv)
