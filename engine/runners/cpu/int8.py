"""8-bit weights for a draft that the tuned path does not cover: its linear layers use the same kernel."""

from typing import Any

import numpy as np
import torch
from transformers.pytorch_utils import Conv1D

from .decoder import compile_decoder
from .packing import pack_int8


class _Int8Linear(torch.nn.Module):
    def __init__(self, weight: torch.Tensor, bias: torch.Tensor | None) -> None:
        super().__init__()
        self.packed, self.outputs, self.bias = pack_int8([[weight]]), len(weight), bias
        self.weight = weight.new_empty(0)  # some models ask a layer for its dtype and device
        # torch's threads would fight a second pool for the cores.
        _, self.multiply = compile_decoder(threaded=False)

    def forward(self, inputs: torch.Tensor) -> torch.Tensor:
        rows = inputs.flatten(0, -2) if inputs.dim() > 1 else inputs[None]
        padded = np.zeros((len(rows), self.packed.depth), np.float32)
        padded[:, : rows.shape[1]] = rows.float().numpy()
        result = torch.from_numpy(self.multiply(padded, self.packed, 1))[:, : self.outputs].to(inputs.dtype)
        result = result.contiguous() if self.bias is None else result + self.bias
        return result.view(*inputs.shape[:-1], self.outputs)


def round_to_int8(model: Any) -> None:
    """Replace the plain linear layers. A subclass may compute anything, so it stays."""
    for name, module in list(model.named_modules()):
        if type(module) in (torch.nn.Linear, Conv1D):
            weight = module.weight.T if isinstance(module, Conv1D) else module.weight
            model.set_submodule(name, _Int8Linear(weight, module.bias))
