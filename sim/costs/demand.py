"""What a model's kernels take on one GPU of a replica, summed over its layers."""

from math import log, log2, sqrt
from typing import NamedTuple

from .constants import Platform
from .gpus import Gpu
from .kernels import Arithmetic, Kernels, other_holders, sent_bytes
from .models.architecture import MXFP4_BITS, Architecture, Precision
from .placement import TYPICAL_BLOCK_DRAFTS

_USUAL_VOCABULARY = 150_000
_LATENT_SIZE = 576  # of the head that the latent kernels were timed with
# vLLM captures no CUDA graph for a wider pass. The other engines limit only prompts so.
_GRAPH_TOKENS, _BLACKWELL_GRAPH_TOKENS = 512, 1024


class Demand(NamedTuple):
    """Seconds, but for counts and shapes. Those that say "token" or "pair" are of one."""

    # Dense matrices: reading them all, and a token's arithmetic.
    read: float
    computed: float
    head_computed: float
    knee: float
    # The same for experts, and moving a token to its own.
    experts_read: float
    experts_computed: float
    expert_knee: float
    routed: float
    expert_share: float
    imbalance: float
    # Attention and states, as in `PassCost`.
    cached: float
    windowed: float
    window: float
    pair: float
    window_pair: float
    verified_pairs: float
    has_latents: float
    state: float
    prefilled: float  # what a prompt's token costs them, whatever its context
    # All-reduces, and with data-parallel attention the tokens' way to their experts.
    sent: float
    link_ramp: float
    link_ramp_tokens: float
    # Whatever the tokens.
    floors: float
    quantized_floors: float
    expert_floors: float
    link_floors: float
    activations: float  # one trip of a token's hidden state in each block
    blocks: float
    expert_layers: float
    latent_layers: float
    sparse_layers: float
    state_layers: float
    vocabulary: float  # ÷ a usual one
    graph_tokens: float
    graphs_decoding: float
    ranks: float


def demand_of(model: Architecture, platform: Platform, tp: int, ep: int = 1, ranks: int = 1) -> Demand:
    """With several `ranks`, each has all but the experts on its share of the GPUs."""
    gpu = platform.gpu
    whole, shard = (_Shard(model, gpu, platform.kernels, one, ep) for one in (tp, tp // ranks))
    dense, attention, experts, links = shard.dense(), shard.attention(), whole.experts(), shard.all_reduces()
    if ranks > 1:
        routed, floors, sent = whole.exchange(ranks)
        experts["routed"] = routed
        links |= {"link_floors": links["link_floors"] + floors, "sent": links["sent"] + sent}
    return Demand(
        **(dense | attention | {"floors": dense["floors"] + attention["floors"]}),
        **experts,
        **links,
        activations=shard.reading(model.blocks * 2 * model.hidden_size),
        blocks=model.blocks,
        expert_layers=model.expert_layers,
        latent_layers=model.latent_layers,
        sparse_layers=model.latent_layers if model.window_read_values else 0,
        state_layers=model.state_layers,
        vocabulary=model.head_parameters / model.hidden_size / _USUAL_VOCABULARY,
        graph_tokens=_BLACKWELL_GRAPH_TOKENS if gpu.kin == "blackwell" else _GRAPH_TOKENS,
        graphs_decoding=platform.engine != "vllm",
        ranks=ranks,
    )


class _Shard(NamedTuple):
    """One GPU's part of a model. Each kind of kernel gives its fields of `Demand`."""

    model: Architecture
    gpu: Gpu
    kernels: Kernels
    tp: int
    ep: int

    def reading(self, size: float) -> float:
        return size / (self.gpu.bandwidth_gb_s * 1e9)

    def computing(self, flops: float, precision: Precision = "bf16") -> float:
        """Of the whole replica."""
        return flops / (self.tp * (self.gpu.tflops_in(precision) or self.gpu.tflops) * 1e12)

    def arithmetic(self, precision: Precision) -> Arithmetic:
        if precision not in ("bf16", "fp8", "fp4") or not self.gpu.tflops_in(precision):
            return "widened"
        return "fp8_block" if precision == "fp8" and self.model.scales_blocks else precision

    def dense(self) -> dict[str, float]:
        model, tp, kind = self.model, self.tp, self.arithmetic(self.model.dense_precision)
        kernel, head = self.kernels.dense[kind], self.kernels.dense["bf16"]
        # A block has two matrices, in and out. Routed experts have a kernel of their own.
        blocks = model.blocks - model.expert_layers + model.shared_expert_layers
        count = 2 * (blocks + model.latent_layers) + model.state_layers
        width = min(model.hidden_size, model.dense_parameters / count / model.hidden_size / tp)
        read = kernel.reading(self.reading(model.dense_parameters * model.dense_bytes / tp), width)
        computed = kernel.computing(self.computing(2 * model.dense_parameters, model.dense_precision), width)
        # Half of DSpark's bias, at two bytes, is read again for each token of its block, whole on every GPU.
        block = model.longest_draft or TYPICAL_BLOCK_DRAFTS["dspark"]
        head_bytes = 2 * model.head_parameters / tp + (block - 1) * model.markov_parameters
        is_quantized = kind not in ("bf16", "widened")
        return {
            "read": read + head.reading(self.reading(head_bytes), model.hidden_size),
            "computed": computed,
            "head_computed": head.computing(self.computing(2 * model.head_parameters), model.hidden_size),
            "knee": kernel.knee,
            "floors": 0.0 if is_quantized else count * kernel.floor,
            "quantized_floors": count * kernel.floor if is_quantized else 0.0,
        }

    def experts(self) -> dict[str, float]:
        model, _, _, tp, ep = self
        kernel, precision = (
            self.kernels.experts[self.arithmetic(model.expert_precision)],
            model.expert_precision,
        )
        if model.expert_bytes == MXFP4_BITS / 8 and self.gpu.fp4_tflops:  # its activations have 8 bits
            precision = "fp8"
        parameters = model.expert_parameters * model.expert_padding(tp // ep)
        width = (
            parameters / max(1, model.expert_layers * model.experts) / (3 * model.hidden_size) * ep / tp
            or 1.0
        )
        choices = model.expert_layers * model.experts * model.expert_share
        return {
            "experts_read": kernel.reading(self.reading(parameters * model.expert_bytes / tp), width),
            "experts_computed": kernel.computing(
                self.computing(2 * parameters * model.expert_share, precision), width
            ),
            "expert_knee": kernel.knee,
            "routed": kernel.routing(self.reading(choices * 2 * model.hidden_size), ep),
            "expert_share": model.expert_share,
            # The largest of n normal draws lies about √(2 ln n) deviations above their mean.
            "imbalance": sqrt(2 * log(ep) * ep / max(1, model.experts)),
            "expert_floors": model.expert_layers * kernel.floor,
        }

    def exchange(self, ranks: int) -> tuple[float, float, float]:
        """What a rank's token costs to sort among the experts, the floors of its way there, and that way."""
        model, gpu, kernels, tp, ep = self
        chosen, kind = model.experts * model.expert_share, self.arithmetic(model.expert_precision)
        trip = self.reading(model.expert_layers * chosen * 2 * model.hidden_size)
        # Where experts are cut, every GPU gathers all tokens. Otherwise they go only to those they chose.
        copies, routed = tp - tp / ranks, ranks * kernels.experts[kind].routing(trip, ep)
        if ep == tp:
            copies, routed = other_holders(chosen, ep), kernels.experts[kind].routing(trip * ranks / tp, 1)
        # A token goes there in 8 bits if the experts compute in so few, and comes back in 16.
        size = model.hidden_size * (4 if kind in ("bf16", "widened") else 3)
        floor, sent = kernels.exchange_seconds(gpu, tp, copies * size * ranks / tp)
        return routed, 2 * model.expert_layers * floor, model.expert_layers * sent

    def attention(self) -> dict[str, float]:
        model, tp, state = self.model, self.tp, self.kernels.recurrence
        is_latent = model.latent_layers and model.kv_heads == 1
        kernel = (self.kernels.latent if is_latent else self.kernels.attention)[model.kv_dtype]
        value, size = (
            self.reading(model.value_bytes_per_gpu(tp)),
            _LATENT_SIZE if is_latent else model.head_size,
        )
        query, window_query = self.computing(model.pair_flops), self.computing(model.window_pair_flops)
        pair, window_pair = (
            kernel.computing(one, size) for one in (query * model.prompt_flops_share, window_query)
        )
        one_state = self.reading(model.state_bytes / tp)
        return {
            "cached": kernel.decoding(model.read_values * value, query),
            "windowed": kernel.decoding(model.window_read_values * value, window_query),
            "window": model.window,
            "pair": pair,
            "window_pair": window_pair,
            "verified_pairs": kernel.decoding(0.0, query) / pair if pair else 1.0,
            "has_latents": bool(is_latent),
            "state": 2 * one_state / state.bandwidth,  # read and written
            "prefilled": (pair + window_pair) * kernel.diagonal + one_state * state.prompt_trips,
            "floors": (model.layers - model.state_layers) * kernel.floor + model.state_layers * state.floor,
        }

    def all_reduces(self) -> dict[str, float]:
        """One ends each block."""
        model, tp, link = self.model, self.tp, self.gpu.link(self.tp)
        # A norm over all heads takes another, of a few bytes.
        count = model.blocks + model.shared_norms
        doublings, token_bytes = log2(tp), 2 * model.hidden_size
        kernel = self.kernels.all_reduce_over(link, doublings)
        return {
            "sent": model.blocks * kernel.sending(sent_bytes(token_bytes, tp) / (link.gb_s * 1e9 / 2), tp),
            "link_ramp": model.blocks * doublings * kernel.ramp,
            "link_ramp_tokens": kernel.ramp_bytes / token_bytes,
            "link_floors": count * doublings * kernel.floor,
        }
