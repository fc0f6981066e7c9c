"""The paths of the smoke stage. It starts this module with names such as `llama/greedy`.

A path raises if it fails, and may return a remark. On a CPU each does what it can without CUDA.
"""

import copy
import faulthandler
import os
import sys
import time
import traceback
from collections.abc import Callable, Sequence
from contextlib import closing
from functools import cached_property
from itertools import groupby
from pathlib import Path
from tempfile import TemporaryDirectory
from typing import Any
from unittest.mock import patch

import pynvml
import torch

from benchmarks.gpu_bundle.jobs import attention, overlap, peers, step
from benchmarks.gpu_bundle.jobs.smoke import FAILED, MARK, PASSED
from benchmarks.gpu_bundle.pairs import PAIRS, first_device, on_one_device
from benchmarks.gpu_bundle.stages import ATTENTION_VARIABLE, sdpa_is_forced
from specbranch.engine import Engine, Generation
from specbranch.engine.decoding import sequence
from specbranch.engine.measure.energy import joules_since, joules_used
from specbranch.engine.measure.profiling import untrained_hrad
from specbranch.engine.measure.timing import Bench, grid_up_to
from specbranch.sim import Sampling, Settings
from tests.runner_checks import in_turns
from tests.tiny_models import PROMPT, SETTINGS, TinyModels, build, perturbed

ON_GPU = first_device() != "cpu"
_HUNG_SECONDS = 60
_TOKENS, _TOP_K = 16, 4
_PROMPTS = [[(5 * length + 7 * at) % 64 for at in range(length)] for length in (19, 1, 41, 6)]
_LONG_PROMPT = 700  # wider than any graph
_COUNTER_SECONDS = 0.3  # in which an energy counter moves several times


class Setup:
    """A tiny pair with heads of size 64, in the dtype that serves."""

    def __init__(self, name: str) -> None:
        self.name, self.is_gpt2, self.folder = name, name.startswith("gpt2"), TemporaryDirectory()
        self.on_sdpa = name.endswith("-sdpa") or sdpa_is_forced()
        # On a CPU, bfloat16 would compile the tuned kernels, which no GPU runs.
        self.dtype = torch.bfloat16 if ON_GPU else torch.float32

    @cached_property
    def target(self) -> Any:
        shape = {"hidden_size": 128, "num_attention_heads": 2} if self.is_gpt2 else {"head_dim": 64}
        return build("gpt2" if self.is_gpt2 else "llama", context=1024, initializer_range=0.15, **shape)

    @cached_property
    def engine(self) -> Engine:
        options = on_one_device() | {"dtype": self.dtype, "random_weights": self.name == "random-weights"}
        options["workers"] = "processes" if self.name == "processes" else "threads"
        tiny = TinyModels(Path(self.folder.name))
        with patch.dict(os.environ, {ATTENTION_VARIABLE: "sdpa"} if self.on_sdpa else {}):
            return tiny.engine(self.target, perturbed(self.target, 0.02), **options)

    def close(self) -> None:
        """The next path loads the engine again."""
        if engine := vars(self).pop("engine", None):
            engine.close()

    def decode(self, prompts: Sequence[list[int]], method: str, **sampling: Any) -> list[Generation]:
        answers = self.engine.generate_many(prompts, method, _TOKENS, **sampling, **SETTINGS)
        for prompt, answer in zip(prompts, answers, strict=True):
            self.require_likely(prompt, answer.token_ids, sampling.get("top_k", 1))
        return answers

    def require_likely(self, prompt: list[int], answer: list[int], top_k: int = 1) -> None:
        """Each token must be among the target's `top_k` in float64, up to what rounding can swap."""
        text = torch.tensor([prompt + answer[:-1]])
        exact, stock = (
            model(text).logits[0, len(prompt) - 1 :].double()
            for model in (self.target, _with_weights_in(self.target, self.dtype))
        )
        # Two logits may each be off by three times the stock model's own error, as in tests/gpu.
        tolerance = 6 * float((stock - exact).abs().max()) + 1e-4
        behind = float((exact.topk(top_k).values[:, -1] - exact[range(len(answer)), answer]).max())
        assert len(answer) == _TOKENS, f"the answer has {len(answer)} tokens"
        assert behind <= tolerance, (
            f"a token's logit is {behind:.2g} too low, past rounding's {tolerance:.2g}"
        )


def _with_weights_in(model: Any, dtype: torch.dtype) -> Any:
    """As a checkpoint loads: the rotary frequencies keep their width."""
    rounded = copy.deepcopy(model)
    for weight in rounded.parameters():
        weight.data = weight.to(dtype)
    return rounded


def load(setup: Setup) -> str:
    return setup.engine.models.setup.describe()


def backend(setup: Setup) -> str:
    models = setup.engine.models
    expected = f"{'sdpa' if setup.on_sdpa else 'paged'} graphs"
    for found in (models.setup.draft_backend, models.setup.target_backend):
        assert not ON_GPU or found.endswith(expected), f"{found}, not {expected}. {' '.join(models.notes)}"
    return found


def streams(setup: Setup) -> str | None:
    if not ON_GPU:
        return "a CPU has none"
    (target, urgency), (draft, priority) = (call.value for call in setup.engine.models.call_both(_stream))
    assert len({target, draft, torch.cuda.default_stream().cuda_stream}) == 3, "the models share a stream"
    assert urgency < priority, "the target's stream does not go first"
    return None


def _stream(model: object) -> tuple[int, int]:
    stream = torch.cuda.current_stream()
    return stream.cuda_stream, stream.priority


def greedy(setup: Setup) -> None:
    for method in ("ar", "adaedl", "tree", "hedged"):
        setup.decode([PROMPT], method)
        answers = setup.decode(_PROMPTS, method)
    _require_lanes_and_rejections(answers)


def sampled(setup: Setup) -> None:
    for method in ("ar", "sps", "tree", "hedged"):
        answers = setup.decode(_PROMPTS, method, temperature=1.0, top_k=_TOP_K, top_p=0.95)
    _require_lanes_and_rejections(answers)


def _require_lanes_and_rejections(answers: Sequence[Generation]) -> None:
    rounds = [one for answer in answers for one in answer.run.rounds]
    assert any(one.plan.lanes > 1 for one in rounds), "no round had several lanes"
    assert any(one.outcome.hit for one in rounds), "no lane survived"
    assert any(one.outcome.rejected for one in rounds), "no token was rejected"


def hrad(setup: Setup) -> None:
    models = setup.engine.models
    models.set_hrad(untrained_hrad(models))
    (answer,) = setup.decode([PROMPT], "specbranch")
    assert any(one.times.hrad.duration for one in answer.run.rounds), "H-RAD did not run"


def lookahead(setup: Setup) -> None:
    setup.decode(_PROMPTS[:2], "lookahead")


def growth(setup: Setup) -> None:
    prompts = [[(at * at + first) % 61 for at in range(_LONG_PROMPT)] for first in range(2)]
    with setup.engine.models.undisturbed() as stalls:
        setup.decode(prompts, "hedged")
    assert stalls["cache_growths"], "the cache did not grow"
    assert not stalls["captures"], "graphs were captured after the load"


def turns(setup: Setup) -> None:
    """As `validate` times: methods and the cost bench share a prompt, and make way for each other."""
    models, request = setup.engine.models, sequence.Request(_PROMPTS[2], _TOKENS, Sampling(), 0)
    chosen = Settings(method="ar"), Settings(method="pearl", gamma=3)
    sequences = {one.method: sequence.Sequence(models, request, one.schedule) for one in chosen}
    in_turns(models, sequences, Bench(models, [len(request.prompt) + 7], Sampling(), grid_up_to(2, 2, 1)))
    for one in sequences.values():
        setup.require_likely(request.prompt, one.tokens)


def events(setup: Setup) -> None:
    (answer,) = setup.decode([PROMPT], "sps")
    inside, whole = answer.pass_seconds, answer.run.duration
    assert 0 < inside <= whole, f"passes took {inside:.3g} s of {whole:.3g} s"


def peak_memory(setup: Setup) -> None:
    (answer,) = setup.decode([PROMPT], "sps")
    assert bool(answer.peak_memory_bytes) == ON_GPU, f"the peak is {answer.peak_memory_bytes}"


def energy(setup: Setup) -> str | None:
    gpus = setup.engine.models.gpu_uuids(with_draft=True)
    start = joules_used(gpus)
    if not ON_GPU:
        return "a CPU has no counter"
    if start is None:  # the engine hides the cause, which this raises
        pynvml.nvmlInit()
        try:
            pynvml.nvmlDeviceGetTotalEnergyConsumption(pynvml.nvmlDeviceGetHandleByUUID(gpus[0]))
        except pynvml.NVMLError_NotSupported:
            return "this GPU has no counter"
    (answer,) = setup.decode([PROMPT], "sps")
    time.sleep(_COUNTER_SECONDS)
    assert answer.joules is not None, "an answer has no energy"
    assert joules_since(start, gpus), "the counter did not move"
    return None


def overlap_stage(setup: Setup) -> None:
    overlap.measure(setup.engine.models, overlap.TOY_GRID)


def step_stage(setup: Setup) -> None:
    step.measure(setup.engine.models, step.TOY_GRID)


def peers_stage(setup: Setup) -> None:
    """Without the search for our settings and transformers' compilation, which take a minute each."""
    peers.rehearse(setup.engine.models, PROMPT, _TOKENS)


def attention_stage(setup: Setup) -> None:
    _, reason = attention.measure(PAIRS["llama-8b"].target, attention.TOY_GRID)
    assert setup.on_sdpa or not reason, f"the paged kernel {reason}"


def report(name: str, path: Callable[[Setup], str | None], setup: Setup) -> bool:
    """Whether it passed."""
    start = time.monotonic()
    if ON_GPU:
        faulthandler.dump_traceback_later(_HUNG_SECONDS, exit=True)
    try:
        remark = path(setup)
        if ON_GPU:
            torch.cuda.synchronize()  # so that a kernel's error is laid to this path
    except Exception as error:
        traceback.print_exc()
        print(
            f"{MARK} {name} {FAILED}: {type(error).__name__}: {' '.join(str(error).split()):.300}", flush=True
        )
        return False
    seconds = time.monotonic() - start
    print(f"{MARK} {name} {PASSED} in {seconds:.1f} s{f' ({remark})' if remark else ''}", flush=True)
    return True


def _is_spoilt() -> bool:
    """After an error such as a bad address, every CUDA call of the process fails."""
    try:
        return ON_GPU and not torch.ones(1, device=first_device()).item()
    except RuntimeError:
        return True


def main(names: Sequence[str]) -> None:
    faulthandler.enable()
    for setup_name, own in groupby(names, lambda name: name.partition("/")[0]):
        with closing(Setup(setup_name)) as setup:
            for name in own:
                path = globals()[name.partition("/")[2]]
                if report(name, path, setup):
                    continue
                if _is_spoilt():
                    os._exit(0)  # the failure is reported, and closing would only fail again
                if path is load:
                    break
                setup.close()


if __name__ == "__main__":
    main(sys.argv[1:])
