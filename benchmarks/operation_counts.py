"""Count the torch operations in a decoder layer, for the stock model and the lean one.

python benchmarks/operation_counts.py     # writes operation_counts.json beside this file
"""

import json
from importlib.metadata import version
from pathlib import Path
from typing import Any

import torch
import transformers
from torch.utils._python_dispatch import TorchDispatchMode
from torch.utils._pytree import tree_leaves

from specbranch.engine.runners.base import Feed
from specbranch.engine.runners.lean.runner import LeanRunner
from specbranch.engine.runners.stock import StockRunner

FAMILIES = ("llama", "mistral", "qwen2", "qwen3")
WIDTHS = (1, 8)
_SPAN = 512
_LAYERS = 4  # enough that one more adds no hidden state for H-RAD


class Work(TorchDispatchMode):
    """The operations that compute or copy, each with the size of the largest tensor that it made."""

    def __init__(self) -> None:
        super().__init__()
        self.operations: list[tuple[str, int]] = []

    def __torch_dispatch__(self, operation: Any, types: Any, args: Any = (), kwargs: Any = None) -> Any:
        result = operation(*args, **(kwargs or {}))
        inputs = {one.untyped_storage().data_ptr() for one in _tensors((args, kwargs))}
        made = [one.numel() for one in _tensors(result) if one.untyped_storage().data_ptr() not in inputs]
        if made or operation._schema.is_mutable:
            self.operations.append((operation.overloadpacket.__name__, max(made, default=0)))
        return result


def decoding_pass(family: str, lean: bool, width: int, layers: int = _LAYERS, **changes: Any) -> Work:
    """In bfloat16, with grouped heads and SDPA."""
    sizes = {
        "hidden_size": 64,
        "intermediate_size": 96,
        "vocab_size": 64,
        "head_dim": 16,
        "sliding_window": None,
    }
    heads = {"num_attention_heads": 4, "num_key_value_heads": 2}
    config = transformers.AutoConfig.for_model(family, num_hidden_layers=layers, **sizes, **heads, **changes)
    with torch.inference_mode():
        model = transformers.AutoModelForCausalLM.from_config(config, dtype=torch.bfloat16).eval()
        runner = LeanRunner(model, {"": "cpu"}) if lean else StockRunner(model, family)
        cache = runner.open()
        runner.store.hold(_SPAN)
        cache.resize_for_timing(_SPAN - width)
        with Work() as work:
            runner.forward([Feed(cache, range(width), outputs=width)])
    return work


def per_layer(family: str, lean: bool, width: int, **changes: Any) -> int:
    fewer, more = (decoding_pass(family, lean, width, layers, **changes) for layers in (_LAYERS, _LAYERS + 1))
    return len(more.operations) - len(fewer.operations)


def _tensors(values: Any) -> list[torch.Tensor]:
    return [one for one in tree_leaves(values) if isinstance(one, torch.Tensor)]


if __name__ == "__main__":
    counts = {
        family: {
            f"{'lean' if lean else 'stock'}, width {width}": per_layer(family, lean, width)
            for lean in (False, True)
            for width in WIDTHS
        }
        for family in FAMILIES
    }
    found = {"versions": {name: version(name) for name in ("torch", "transformers")}, "counts": counts}
    Path(__file__).with_suffix(".json").write_text(json.dumps(found, indent=1) + "\n")
    print(*counts.items(), sep="\n")
