"""A server, its speculation and its workload. What is None is left to `resolve`."""

import re
from functools import lru_cache
from typing import Any, NamedTuple, Self, get_args

from ...sim.costs.constants import ENGINE_NAMES, ServingEngine
from ...sim.costs.models.quantization import with_precision
from ...sim.costs.placement import STEPWISE_HEADS, Drafter, Placement
from ...sim.methods.base import Method
from ...sim.methods.lookup import method_named
from ...sim.methods.settings import Settings, in_order
from ...sim.methods.tree import TreeShape
from ...sim.serving import DraftLengths
from ...sim.serving.deployment import OnMiss, Role, Router
from ...sim.support.errors import InputError
from ...sim.support.validated import Record
from ..options import (
    OWN_ENGINE,
    BatchOptions,
    ConversationOptions,
    CostOptions,
    HostCacheOptions,
    LayoutOptions,
    ServerOptions,
    TrafficOptions,
)
from .catalogs import architecture_at_hand, load_target
from .drafters import draft_architecture

_stored_as = lru_cache(maxsize=256)(with_precision)


class ServerConfig(HostCacheOptions, LayoutOptions, BatchOptions, ServerOptions):
    """One replica. With data-parallel attention, its batch limits and its cache are those of each rank."""

    target: str | None = None
    gpu: str | None = None  # None is whatever the measurements ran on
    tp: int | None = None
    engine_version: str | None = None  # of a server that ran. None is today's
    kv_cache_gib: float | None = None  # of one GPU, in place of the tokens
    router: Router | None = None
    price_per_gpu_hour: float | None = None
    role: Role = "both"

    @property
    def ranks(self) -> int:
        return self.dp_attention or 1

    @property
    def is_own(self) -> bool:
        return self.engine == OWN_ENGINE

    @property
    def fitted_engine(self) -> ServingEngine:
        """Whose constants apply. vLLM stands in for an engine without public runs."""
        return next((name for name in get_args(ServingEngine) if name == self.engine), "vllm")

    @property
    def runs_in(self) -> str:
        return OWN_ENGINE if self.is_own else self.fitted_engine

    @property
    def vllm_release(self) -> tuple[int, int] | None:
        """None for a nightly build, or one that calls itself 0.1.dev."""
        found = re.match(r"v?(\d+)\.(\d+)(?!\d|\.dev)", self.engine_version or "")
        return (int(found[1]), int(found[2])) if found and self.engine in (None, "vllm") else None

    def is_vllm_before(self, *release: int) -> bool:
        return bool(self.vllm_release and self.vllm_release < release)

    @property
    def engine_label(self) -> str:
        return ENGINE_NAMES.get(self.runs_in, OWN_ENGINE)

    @property
    def set_up(self) -> dict[str, Any]:
        """What a step's costs depend on, beside the models and the GPU."""
        layout = {"dp_attention": self.ranks, "role": self.role}
        return {name: getattr(self, name) for name in ("tp", *CostOptions.model_fields)} | layout


class Speculation(Record):
    settings: Settings = Settings(method="ar")
    drafter: Drafter | None = None  # None where nothing drafts
    draft: str | None = None  # a model, or the drafter's own name where it is no model or none is named
    draft_gpus: int | None = None  # 0 shares the target's
    draft_layers: int | None = None  # of a block head that is derived from the target
    longest_draft: int | None = None  # that a block head was trained for
    server_method: str | None = None  # the engines' name for the drafter, where it is another: "dfly"
    is_loadable: bool = True  # False for a head in another engine's format
    is_assumed: bool = False  # an MTP layer that the target's checkpoint lacks
    on_miss: OnMiss = "skip"
    gamma_by_batch: DraftLengths | None = None
    alpha: float | None = None
    stated_length: tuple[int, float] | None = None  # a draft length, and the tokens a round at it

    @property
    def gamma(self) -> int:
        return self.settings.gamma or 0

    @property
    def tree(self) -> TreeShape | None:
        """Its shape, if it drafts a tree that has the same one in every round."""
        given = self.settings.keywords
        if not method_named(self.settings.method).is_sglangs_tree or given["epsilon"]:
            return None
        return TreeShape(
            self.gamma, given["lanes"], given["verified_tokens"] or 1 + self.gamma * given["lanes"]
        )

    @property
    def is_serial(self) -> bool:
        """No speculation, the plain kind or a tree of one shape. Serving engines run nothing else."""
        return method_named(self.settings.method).in_vllm or bool(self.tree)

    @property
    def is_hypothetical(self) -> bool:
        """A head reads the target's newest states, so it cannot draft while the target makes them."""
        return self.drafter in STEPWISE_HEADS and method_named(self.settings.method).has_lanes


class Workload(ConversationOptions, TrafficOptions):
    rate: float | None = None  # without one, each request in flight is a user who never pauses
    requests: int | None = None  # of a load test
    task: str | None = None  # the kind of prompts, or a benchmark's dataset
    replays_trace: bool = True  # if one is imported. Otherwise it only gives the mean lengths
    is_benchmark: bool = (
        False  # it describes one run, like those that were measured, and is taken at its word
    )
    has_totals: bool = False  # its lengths are a dataset's, and its throughput includes the run's stragglers

    @property
    def mean_context(self) -> float:
        return (self.input_tokens or 0) + (self.output_tokens or 0) / 2


class Scenario(NamedTuple):
    server: ServerConfig = ServerConfig()
    speculation: Speculation = Speculation()
    workload: Workload = Workload()
    seed: int = 0

    def changed(self, **values: Any) -> Self:
        """Each value goes to the part that has its name. They are not checked again."""
        parts: dict[str, dict[str, Any]] = {}
        for name, value in values.items():
            parts.setdefault(_PART_OF[name], {})[name] = value
        return self._replace(
            **{name: getattr(self, name).model_copy(update=one) for name, one in parts.items()}
        )

    def filled(self, **values: Any) -> Self:
        """As `changed`, but only where it has no value yet."""
        is_open = {name: getattr(getattr(self, _PART_OF[name]), name) is None for name in values}
        return self.changed(**{name: value for name, value in values.items() if is_open[name]})

    @property
    def alone(self) -> Self:
        return self._replace(speculation=_NO_SPECULATION)

    @property
    def pools(self) -> tuple[Self, Self | None]:
        """That of the replicas which decode, and that of those which only read prompts, if there are any."""
        server = self.server
        layout = {name: getattr(server, f"prefill_{name}") for name in ("tp", "ep", "dp_attention")}
        is_described = any(layout.values())
        if not (count := is_described if server.prefill_replicas is None else server.prefill_replicas):
            return self, None
        bare = self.changed(**{f"prefill_{name}": None for name in ("replicas", *layout)})
        # A pool's `decode_replicas` are its own. Prefixes are looked up where prompts are read.
        prefill = bare.changed(
            role="prefill", decode_replicas=int(count), kv_cache_tokens=None, kv_cache_gib=None
        )
        if is_described:
            prefill = prefill.changed(**layout).filled(tp=layout["dp_attention"] or server.tp)
        return bare.changed(role="decode", cpu_cache_gib=None), prefill

    @property
    def is_at_hand(self) -> bool:
        """Whether `placement` needs no network."""
        draft = self.speculation.draft if self.speculation.drafter == "model" else None
        return bool(architecture_at_hand(self.server.target) and (not draft or architecture_at_hand(draft)))

    @property
    def placement(self) -> Placement:
        server, speculation = self.server, self.speculation
        target = _stored_as(load_target(server.target or ""), server.quantization, server.kv_dtype)
        tp, ep, drafter = server.tp or 1, server.ep or 1, speculation.drafter or "model"
        if tp % ep:
            raise InputError(f"ep = {ep} should divide tp = {tp}: the experts are on the same GPUs.")
        if tp % server.ranks:
            raise InputError(
                f"dp_attention = {server.ranks} should divide tp = {tp}, which counts all its GPUs."
            )
        draft = draft_architecture(target, drafter, speculation.draft, speculation.draft_layers)
        draft = draft and _stored_as(draft, None, target.kv_dtype)
        return Placement(target, tp, draft, speculation.draft_gpus or 0, drafter, ep, server.ranks)


_NO_SPECULATION = Speculation(draft_gpus=0)
_PARTS: dict[str, type[Record]] = {"server": ServerConfig, "speculation": Speculation, "workload": Workload}
_PART_OF = {name: part for part, kind in _PARTS.items() for name in kind.model_fields}


def scenario_of(options: Record, seed: int = 0) -> Scenario:
    """With the shared options of a command or of a file."""
    shared = (ServerOptions, BatchOptions, HostCacheOptions, TrafficOptions, ConversationOptions)
    names = {"router", *(name for one in shared for name in one.model_fields)}
    return Scenario(seed=seed).changed(**{name: value for name, value in options if name in names})


def settings_for(method: str, gamma: int, on_miss: OnMiss = "skip", **chosen: float) -> Settings:
    """Those that are not chosen are as the method assumes. To redraft is to restart with a whole trunk."""
    return _settings_for(method_named(method), gamma, on_miss, **chosen)  # type: ignore[arg-type]


@lru_cache(maxsize=1024)
def _settings_for(method: type[Method], gamma: int, on_miss: OnMiss, /, **chosen: float) -> Settings:
    restart = {"restart": gamma - 1} if on_miss == "redraft" and "restart" in method.settings else {}
    values = {"gamma": gamma if method.uses_draft else None, **method.usual(), **restart, **chosen}
    given = dict.fromkeys(values) | chosen | {"gamma": gamma}
    if not any(one.below and name in chosen for name, one in method.settings.items()):
        values = in_order(method.settings, values, given)
    return Settings.checked(method=method.name, **values)
