"""The pairs that the bundle times, and the sizes of their runs. It imports no package until it is asked."""

import json
from statistics import mean
from typing import Any, NamedTuple


class Size(NamedTuple):
    """In the words of `validate`."""

    limit: int
    prompt_tokens: int
    max_new_tokens: int
    profile_limit: int


# Fixed before any result was seen.
SIZE, TOY_SIZE = Size(6, 128, 128, 24), Size(2, 12, 12, 4)


class Pair(NamedTuple):
    draft: str
    target: str
    alpha: float | str  # assumed, or else the paper's name for the target, whose PEARL figures imply it


PAIRS = {
    "llama-8b": Pair("Llama-3.2-1B", "Llama-3.1-8B", 0.8),
    "llama-7b": Pair("llama-68m", "llama-7b", "LLaMA 7B"),
    "vicuna-13b": Pair("vicuna-68m", "vicuna-13b-v1.3", "Vicuna 13B"),
    "deepseek-33b": Pair("deepseek-coder-1.3b", "deepseek-coder-33b", "DeepSeek-Coder 33B"),
    "qwen3-32b": Pair("Qwen3-0.6B", "Qwen3-32B", 0.7),
}


def alpha_of(pair: Pair) -> float:
    """For a pair of the paper, the mean over its tasks."""
    if isinstance(pair.alpha, float):
        return pair.alpha
    from specbranch.analysis.paper.published import fit_alpha, load_paper

    (published,) = (one for one in load_paper().pairs if one.target == pair.alpha)
    return round(mean(fit_alpha(one, published.latency_ratio) for one in published.pearl.values()), 2)


def engine_options(pair: Pair, toy: bool) -> dict[str, Any]:
    models: dict[str, Any] = {"target": pair.target, "draft": pair.draft}
    if toy:
        # float32 takes the lean decoder on a CPU too, and threads save loading torch twice more.
        models = {role: _shrunk(name) for role, name in models.items()} | {
            "dtype": "float32",
            "workers": "threads",
        }
    return models | {"random_weights": True}


def first_device() -> str:
    import torch

    return "cuda:0" if torch.cuda.is_available() else "cpu"


def on_one_device() -> dict[str, str]:
    """Options of `Engine`, which would give the draft a second GPU if there is one."""
    return dict.fromkeys(("target_device", "draft_device"), first_device())


def show_progress(what: str, done: int, total: int) -> None:
    print(f"{what}: {done}/{total}")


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
