"""A GPU's data sheet, and the link between the GPUs of a replica."""

from typing import Annotated, Literal, NamedTuple

from pydantic import BeforeValidator, Field, NonNegativeFloat, PositiveFloat

from ..support.validated import Record
from .models.architecture import Precision

# Blackwell's desktop and workstation chips run other kernels than its data-center ones. The GB10 runs
# those too, but shares its memory with its host.
Generation = Literal["ampere", "ada", "hopper", "blackwell", "blackwell-rtx", "gb10", "cdna3", "cdna4"]
AMD: tuple[Generation, ...] = ("cdna3", "cdna4")
PCIE_GB_S = 128.0  # of PCIe 5. A link that is no faster is taken to be PCIe
_HBM_GB_S = 1500  # Ada has less, and Hopper more
_SPEEDS = {"generation", "bandwidth_gb_s", "tflops", "fp8_tflops", "fp4_tflops", "link_gb_s"}
_IDLE_SHARE = 0.15


class Link(NamedTuple):
    kind: Literal["direct", "pcie", "network"]
    gb_s: float  # of one GPU, both ways together


class Gpu(Record):
    memory_gib: PositiveFloat
    bandwidth_gb_s: PositiveFloat
    tflops: PositiveFloat  # dense bfloat16
    link_gb_s: PositiveFloat = 64.0  # to the other GPUs, both ways together
    watts: NonNegativeFloat
    price: PositiveFloat  # for an hour
    max_tp: int = Field(default=8, ge=1, le=1024)  # the GPUs that its link joins
    network_gb_s: PositiveFloat = 50.0  # to other nodes, one way. Assumed: a card of 400 Gbit/s for each GPU
    node_gpus: int | None = Field(default=None, ge=1, le=1024)
    generation: Annotated[Generation | None, BeforeValidator(lambda name: name and str(name).lower())] = None
    searched: bool = True  # by a plan that names no GPU
    # Where it has no such arithmetic, these weights are widened to 16 bits.
    fp8_tflops: PositiveFloat | None = None
    fp4_tflops: PositiveFloat | None = None

    @property
    def idle_watts(self) -> float:
        return _IDLE_SHARE * self.watts

    @property
    def is_amd(self) -> bool:
        return self.generation in AMD

    @property
    def kin(self) -> Generation:
        """Its generation, or else the nearest by its arithmetic and its memory."""
        if self.generation:
            return self.generation
        if self.fp4_tflops:
            return "blackwell-rtx" if self.bandwidth_gb_s < 2 * _HBM_GB_S else "blackwell"
        if self.fp8_tflops:
            return "ada" if self.bandwidth_gb_s < _HBM_GB_S else "hopper"
        return "ampere"

    @property
    def in_a_node(self) -> int:
        return self.node_gpus or max(8, self.max_tp)

    @property
    def has_pcie_only(self) -> bool:
        return self.link_gb_s <= PCIE_GB_S

    def tflops_in(self, precision: Precision) -> float | None:
        return {"bf16": self.tflops, "fp8": self.fp8_tflops, "fp4": self.fp4_tflops}.get(precision)

    def is_as_fast_as(self, other: "Gpu") -> bool:
        """Whatever its name, its memory and its price."""
        return self.model_dump(include=_SPEEDS) == other.model_dump(include=_SPEEDS)

    @property
    def has_network(self) -> bool:
        """Only servers with a switch between their eight GPUs are taken to have a fast one."""
        return self.max_tp == 8 and not self.has_pcie_only

    @property
    def transfer_gb_s(self) -> float:
        """One way, to another replica. Only a rack's own links reach past a node."""
        return self.link_gb_s / 2 if self.max_tp > self.in_a_node else self.network_gb_s

    def link(self, tp: int) -> Link:
        """The slowest that an all-reduce among so many crosses."""
        if tp > max(self.max_tp, self.in_a_node):
            return Link("network", self.link_gb_s)
        if tp > self.max_tp or self.has_pcie_only:
            return Link("pcie", min(self.link_gb_s, PCIE_GB_S))
        # AMD's GPUs have no switch, but a link to each other one. A smaller group uses only some of those.
        share = (tp - 1) / (self.max_tp - 1) if self.is_amd and tp > 1 else 1.0
        return Link("direct", share * self.link_gb_s)
