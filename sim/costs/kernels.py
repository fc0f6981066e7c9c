"""What kernels take, given what a data sheet allows. benchmarks/gpu_costs/kernels.py fits them to timed ones.

Each has a floor, reading and arithmetic. A `bandwidth` or `flops` is the share of the data sheet's that it
reaches, and a shard that is `narrow` wide reaches half of that. The methods take the data sheet's seconds,
and work on arrays too. The defaults are where the fit starts.
"""

from functools import cache
from typing import Literal, NamedTuple

from ...data import SHIPPED
from ..support.validated import Record
from .gpus import Generation, Gpu, Link
from .models.architecture import CacheType

# What matrices are computed in. Weights whose arithmetic the GPU lacks are widened to 16 bits.
Arithmetic = Literal["bf16", "fp8", "fp8_block", "fp4", "widened"]
# The nearest kin of the generations on which no kernel was timed.
_KIN: dict[Generation, Generation] = {"gb10": "blackwell-rtx", "cdna3": "hopper", "cdna4": "blackwell"}
# Assumed for InfiniBand, with a card for each GPU: what an all-reduce takes longer, and its share of NVLink.
_NETWORK_SECONDS, _NETWORK_SHARE = 25e-6, 0.5
COPY_SHARE = 0.8  # of its link's speed, that a large copy is assumed to reach


class Matrices(NamedTuple):
    """One dense matrix, or one layer's experts. They wait for the slower of reading and arithmetic."""

    floor: float = 5e-6
    bandwidth: float = 0.85
    flops: float = 0.7
    narrow_reading: float = 30.0
    narrow_flops: float = 200.0
    knee: float = 3.0
    # Of a token's hidden state to memory, for each expert that it chooses, and more if this GPU holds that.
    trips: float = 2.0
    local_trips: float = 2.0

    def reading(self, seconds: float, width: float) -> float:
        return seconds / self.bandwidth * (1 + self.narrow_reading / width)

    def computing(self, seconds: float, width: float) -> float:
        return seconds / self.flops * (1 + self.narrow_flops / width)

    def routing(self, trip_seconds: float, ep: float) -> float:
        return trip_seconds * (self.trips + self.local_trips / ep)


class AttentionKernel(NamedTuple):
    floor: float = 1e-5
    bandwidth: float = 0.85
    decoding_flops: float = 0.5  # of the queries that share one read of the cache
    flops: float = 0.6  # of a prompt
    narrow_flops: float = 30.0  # a head's size
    diagonal: float = 200.0  # the surplus pairs of each token of a prompt, as tiles are computed whole

    def decoding(self, read_seconds: float, query_seconds: float) -> float:
        return read_seconds / self.bandwidth + query_seconds / self.decoding_flops

    def computing(self, seconds: float, head_size: float) -> float:
        return seconds / self.flops * (1 + self.narrow_flops / head_size)


class Recurrence(NamedTuple):
    """A layer with a state: its convolution and its update."""

    floor: float = 1e-5
    bandwidth: float = 0.6
    prompt_trips: float = 0.1  # of a whole state to memory, that take as long as a prompt's token


class AllReduce(NamedTuple):
    floor: float = 3e-6  # for each doubling of the GPUs
    link: float = 0.7
    crowding: float = 0.1  # the power of the GPUs' number by which that share falls
    # Small messages have a quicker algorithm. A message of `ramp_bytes` has lost half of this.
    ramp: float = 1e-5  # for each doubling
    ramp_bytes: float = 4e6

    def sending(self, seconds: float, tp: float) -> float:
        return seconds / self.link * (tp / 2) ** self.crowding


class AllToAll(NamedTuple):
    """Sending a layer's tokens to their experts, or back."""

    floor: float = 1.5e-5
    link: float = 0.6


class Kernels(Record):
    """Of one generation of GPUs."""

    dense: dict[Arithmetic, Matrices]
    experts: dict[Arithmetic, Matrices]
    attention: dict[CacheType, AttentionKernel]
    latent: dict[CacheType, AttentionKernel]
    recurrence: Recurrence
    all_reduce: dict[Literal["direct", "pcie"], AllReduce]
    all_to_all: AllToAll = AllToAll()

    def exchange_seconds(self, gpu: Gpu, gpus: int, sent: float) -> tuple[float, float]:
        """An all-to-all's floor, and the time for each of so many GPUs to send these bytes to the others."""
        link, kernel = gpu.link(gpus), self.all_to_all
        share = self.all_reduce["pcie"].link if link.kind == "pcie" else kernel.link
        seconds = sent / (link.gb_s * 1e9 / 2 * share)
        if link.kind != "network":
            return kernel.floor, seconds
        far = (gpus - gpu.in_a_node) / (gpus - 1)
        across = far * sent / (gpu.network_gb_s * 1e9 * COPY_SHARE)
        return kernel.floor + _NETWORK_SECONDS, max((1 - far) * seconds, across)

    def all_reduce_over(self, link: Link, doublings: float) -> AllReduce:
        if link.kind != "network":
            return self.all_reduce[link.kind]
        near = self.all_reduce["direct"]
        return near._replace(floor=near.floor + _NETWORK_SECONDS / doublings, link=_NETWORK_SHARE * near.link)


class KernelFit(Record):
    generations: dict[Generation, Kernels]

    def of(self, generation: Generation) -> Kernels:
        return self.generations[_KIN.get(generation, generation)]


def sent_bytes(message: float, tp: float) -> float:
    """By each GPU of an all-reduce."""
    return message * 2 * (tp - 1) / tp


def other_holders(chosen: float, ep: float) -> float:
    """The other GPUs that hold any of the experts that a token has chosen."""
    return (ep - 1) * (1 - (1 - 1 / ep) ** chosen)


@cache
def shipped_kernels() -> KernelFit:
    return KernelFit.model_validate_json((SHIPPED / "catalog" / "kernels.json").read_bytes())
