"""A stand-in for CUDA graphs, which lets the CUDA path run on a CPU, with Triton's interpreter."""

import threading
from contextlib import suppress
from functools import partial

import torch
from torch.utils._python_dispatch import TorchDispatchMode
from torch.utils._pytree import tree_leaves

from specbranch.engine.runners.attention import choosing
from specbranch.engine.runners.cuda import calls, graphs

# These read a tensor's values on the host, or send the host's. A CUDA graph can do neither.
NOT_CAPTURABLE = ("_local_scalar_dense", "is_nonzero", "nonzero", "item", "equal", "lift_fresh")
_thread = threading.local()
_interpreter = threading.Lock()  # which keeps its program's number in a global


class Recording(TorchDispatchMode):
    """Like a CUDA graph, it replays the same operations on the same tensors, and none of the Python."""

    def __init__(self):
        super().__init__()
        self.operations = []

    def __torch_dispatch__(self, operation, types, args=(), kwargs=None):
        assert operation.overloadpacket.__name__ not in NOT_CAPTURABLE, operation
        result = operation(*args, **(kwargs or {}))
        self.operations.append((partial(operation, *args, **(kwargs or {})), tree_leaves(result)))
        return result

    def capture_begin(self, pool, capture_error_mode):
        _thread.recording = self.__enter__()

    def capture_end(self):
        _thread.recording = self.__exit__(None, None, None)

    def pool(self):
        return None

    def replay(self):
        for operation, results in self.operations:
            for old, new in zip(results, tree_leaves(operation()), strict=True):
                if isinstance(old, torch.Tensor) and old.data_ptr() != new.data_ptr():
                    old.copy_(new)


def _interpret(kernel, grid, arguments):
    with _interpreter:
        kernel[grid](*arguments)


def _launch(kernel, grid, *arguments, **options):
    if recording := getattr(_thread, "recording", None):
        recording.operations.append((partial(_interpret, kernel, grid, arguments), [None]))
    else:
        _interpret(kernel, grid, arguments)


def stand_in_for_cuda(monkeypatch):
    monkeypatch.setattr(graphs, "DEVICE_TYPES", ("cpu",))
    monkeypatch.setattr(choosing, "DEVICE_TYPES", ("cpu",))
    monkeypatch.setattr(torch.cuda, "CUDAGraph", Recording)
    monkeypatch.setattr(calls, "_WARM_UP_PASSES", 0)
    with suppress(ImportError):  # the tests that need Triton skip without it
        monkeypatch.setattr("specbranch.engine.runners.attention.paged.launch", _launch)
