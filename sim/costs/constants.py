"""What timed kernels leave open. benchmarks/gpu_costs/fit.py fits it to public runs of whole servers."""

import json
from functools import cache
from typing import Literal, NamedTuple

from pydantic import Field

from ...data import SHIPPED
from ..support.validated import Record
from .gpus import Generation, Gpu
from .kernels import Kernels, shipped_kernels

ServingEngine = Literal["vllm", "sglang", "trtllm"]
ENGINE_NAMES: dict[str, str] = {"vllm": "vLLM", "sglang": "SGLang", "trtllm": "TensorRT-LLM"}


class Constants(NamedTuple):
    """Of one engine on one generation of GPUs. The defaults are where the fit starts."""

    # Factors on the kernels' times. A kernel that is timed alone pays for its own launch, so floors shrink.
    floors: float = 0.65
    quantized_floors: float = 0.9  # whose inputs are quantized first
    expert_floors: float = 0.65
    link_floors: float = 1.0
    reading: float = 1.0
    computing: float = 1.0
    expert_reading: float = 1.0
    expert_computing: float = 1.0
    cache_reading: float = 1.0
    latent_reading: float = 1.0
    sending: float = 1.0
    knee: float = 1.2
    # What no kernel was timed for, in seconds.
    step_seconds: float = 3e-4
    block_seconds: float = 4e-6  # norms, residuals and activations
    expert_layer_seconds: float = 8e-6  # more, for the router
    latent_layer_seconds: float = 15e-6  # more, for folding the queries into the latents
    sparse_layer_seconds: float = 40e-6  # more, for choosing the tokens to attend to
    ramp_seconds: float = 3e-6  # more for a block once the batch is past a few tokens
    output_seconds: float = 5e-6  # for each request
    activation_trips: float = 8.0  # of a token's hidden state to memory, in a block
    prompt_trips: float = 5.0  # more for a prompt's token
    # The host's, in seconds.
    eager_block_seconds: float = 2e-4  # for Python to launch a block without a graph
    eager_layer_seconds: float = 3e-4  # more for a layer with experts, a state or latent attention
    waiting_step_seconds: float = 1e-3  # more without async scheduling, where the GPU waits for the host
    waiting_output_seconds: float = 20e-6  # and for each request
    front_end_seconds: float = 0.04
    # Routing.
    expert_skew: float = 1.2
    imbalance: float = 1.0
    # Speculation.
    expert_spread: float = 0.8
    round_seconds: float = 5e-4
    draft_step_seconds: float = 1e-4
    verified_seconds: float = 3e-6  # more for each position that is tested
    look_up_seconds: float = 15e-6  # for each request


class LayoutFactors(NamedTuple):
    """Of one engine on one generation of GPUs. benchmarks/gpu_costs/fit_layouts.py fits them."""

    # With data-parallel attention.
    exchange_floors: float = 1.0
    exchanging: float = 1.0
    reading: float = 1.0
    computing: float = 1.0
    expert_reading: float = 1.0
    expert_computing: float = 1.0
    latent_reading: float = 1.0  # with all heads on one GPU, latent attention waits for arithmetic
    prompt_attention: float = 1.0
    # In a pool that only reads prompts, or only decodes, and is tuned for that.
    prefill_pool: float = 1.0
    decode_pool: float = 1.0


class Power(NamedTuple):
    """A working GPU's draw, as shares of its rated watts: a base, and more while it reads or computes."""

    base: float = 0.3
    reading: float = 0.5
    computing: float = 0.5


class Fit(Record):
    constants: dict[ServingEngine, dict[Generation, Constants]]
    power: dict[Generation, Power]
    models: list[str]  # whose runs it mostly rests on
    gpus: list[str]  # and on which
    layouts: dict[ServingEngine, dict[Generation, LayoutFactors]] = Field(default_factory=dict)

    def platform(self, gpu: Gpu, engine: ServingEngine = "vllm") -> "Platform":
        power = self.power.get(gpu.kin, self.power["hopper"])  # few generations have public watts
        constants, layout = self.constants[engine][gpu.kin], self.layouts.get(engine, {}).get(gpu.kin)
        return Platform(
            gpu, shipped_kernels().of(gpu.kin), engine, constants, power, layout or LayoutFactors()
        )


class Platform(NamedTuple):
    """An engine on a GPU."""

    gpu: Gpu
    kernels: Kernels
    engine: ServingEngine
    constants: Constants
    power: Power
    layout: LayoutFactors


@cache
def shipped_fit() -> Fit:
    fields, layouts = (
        json.loads((SHIPPED / "catalog" / name).read_bytes())
        for name in ("gpu_costs.json", "layout_costs.json")
    )
    return Fit.model_validate(fields | {"layouts": layouts})
