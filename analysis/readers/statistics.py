"""What a server or a benchmark says about itself."""

import re
from collections.abc import Sequence
from itertools import pairwise
from typing import Annotated, Any, Literal, Self

import numpy as np
from pydantic import BeforeValidator, Field, PositiveFloat, PositiveInt, field_validator, model_validator

from ...sim.methods.base import MAX_GAMMA, MAX_LANES
from ...sim.methods.table import BUILT_IN, METHODS
from ...sim.methods.tree import Tree, TreeShape
from ...sim.serving.deployment import OnMiss, Router
from ...sim.serving.draft_lengths import DraftLengths
from ...sim.serving.traffic import MAX_REQUESTS
from ...sim.support.notes import Note, remark, warning
from ...sim.support.validated import Record
from ..options import (
    ConversationOptions,
    HostCacheOptions,
    LayoutOptions,
    PrefixOptions,
    ServerOptions,
    TrafficOptions,
)
from .observed import ROUNDING, Observed, over_all_rounds, pooled, tree_shape

SSD = "ssd"  # Speculative Speculative Decoding, which is simulated as its nearest kin
_SSD_AS = "hedged"
# They stand for the name of a draft where the drafter is no model of its own.
MTP, LOOK_UP = "mtp", "ngram"
SUFFIX = "suffix"  # a look-up that also searches earlier answers, and sizes each draft to its match
CACHE_SIZES = ("kv_cache_tokens", "kv_cache_gib")
SAME_CACHE = 1.1  # a server's cache differs a little from one start, one GPU and one γ to the next
SYNTHETIC = "synthetic"  # the dataset of a run on random text
# With the names that vLLM's, SGLang's and GuideLLM's benchmarks have for such datasets.
_RANDOM_TEXT = re.compile(
    rf"{SYNTHETIC}(.text)?|random(.(ids|mm))?|prefix.repetition|generated.shared.prefix"
)
_ONLY_MATCHES = warning(
    "only_matches",
    "The server counts only the rounds in which look-up had a match, so over all rounds it gains less than "
    "these figures say. vLLM's whole log, with its lines of generation throughput, tells how much.",
)
_NO_ACCEPTANCE = warning(
    "no_acceptance",
    "Speculation is on, but the file has no figures of acceptance. Save it again after the server has "
    "answered some requests, with its statistics logged.",
)
_SWITCHES = dict.fromkeys(("true", "yes", "on"), True) | dict.fromkeys(("false", "no", "off", "0"), False)
EVEN_GAPS = 1e4  # the burstiness of a run at a constant rate


def is_random_text(dataset: str | None) -> bool:
    return bool(dataset and _RANDOM_TEXT.fullmatch(dataset.lower()))


class ServerSetup(PrefixOptions, ServerOptions):
    """A server's set-up, as far as a file tells it. Its cache's tokens are as the server counts them."""

    target: str | None = None
    tp: int | None = Field(default=None, ge=1, le=1024)
    gpu: str | None = None
    engine_version: str | None = None
    method: str | None = None  # the server's name for it, or ours
    draft: str | None = None
    kv_cache_gib: float | None = Field(default=None, gt=0, le=2**20)  # of one GPU
    other_parallelism: str | None = None  # than tensor and expert parallelism, which alone are read
    async_sched: bool | None = None
    max_num_seqs: int | None = Field(default=None, ge=1, le=65_536)
    max_num_batched_tokens: int | None = Field(default=None, ge=1, le=2**24)

    @field_validator("method")
    @classmethod
    def _in_lower_case(cls, method: str | None) -> str | None:
        return method and method.lower()

    @property
    def has_drafter(self) -> bool:
        return bool(self.draft or self.method)

    @property
    def looks_up(self) -> bool:
        return (self.method or "").startswith((LOOK_UP, SUFFIX)) or self.draft in (LOOK_UP, "[ngram]", SUFFIX)


class BenchmarkRun(ServerSetup, TrafficOptions, ConversationOptions, LayoutOptions, HostCacheOptions):
    """A row of a benchmark table. One that is yet to be forecast has no results."""

    k: int = Field(default=0, ge=0, le=MAX_GAMMA)
    k_is_assumed: bool = False  # its client does not record the server's speculation
    gamma_by_batch: DraftLengths | None = None  # k is then its longest
    alpha: float | None = Field(default=None, ge=0, le=1)
    dataset: str | None = None
    request_rate: float | None = Field(default=None, ge=1e-6, le=1e7)  # None sends all at once
    requests: int | None = Field(default=None, ge=1, le=MAX_REQUESTS)
    total_input_tokens: PositiveInt | None = None  # in place of the means
    total_output_tokens: PositiveInt | None = None
    draft_gpus: int | None = Field(default=None, ge=0, le=1024)
    draft_layers: int | None = Field(default=None, ge=1, le=64)
    lanes: int | None = Field(default=None, ge=1, le=MAX_LANES)
    fan_out: int | None = Field(default=None, ge=1, le=MAX_LANES)
    on_miss: Annotated[OnMiss | None, BeforeValidator(lambda given: given and str(given).lower())] = None
    router: Annotated[Router | None, BeforeValidator(lambda given: given and str(given).lower())] = None
    tree_topk: int | None = Field(default=None, ge=1, le=64)
    verified_tokens: int | None = Field(default=None, ge=1, le=4096)
    output_throughput: PositiveFloat | None = None
    mean_tpot_ms: PositiveFloat | None = None
    p99_tpot_ms: PositiveFloat | None = None
    mean_ttft_ms: PositiveFloat | None = None
    p99_ttft_ms: PositiveFloat | None = None
    acceptance_length: float | None = Field(default=None, ge=1)
    drafts: PositiveFloat | None = None  # the rounds that the server counted
    position_rates: tuple[Annotated[float, Field(ge=0, le=1)], ...] = ()

    @model_validator(mode="before")
    @classmethod
    def _counts_ranks(cls, fields: Any) -> Any:
        """Data-parallel attention that is only said to be on has a rank on each GPU."""
        for pool in ("", "prefill_") if isinstance(fields, dict) else ():
            if (given := str(fields.get(name := f"{pool}dp_attention")).lower()) in _SWITCHES:
                if _SWITCHES[given] and not fields.get(f"{pool}tp"):
                    raise ValueError(f"{name} is on, so give {pool}tp")
                fields = fields | {name: fields[f"{pool}tp"] if _SWITCHES[given] else 1}
        return fields

    @model_validator(mode="after")
    def _is_consistent(self) -> Self:
        takes_any_k = self.method in METHODS and BUILT_IN[self.method].replays_passes
        if self.method and not takes_any_k and (self.method in ("none", "ar")) != (self.k == 0):
            blank = "" if "k" in self.model_fields_set else ", which an empty k means. Give its draft length"
            raise ValueError(f"the method {self.method} cannot have k = {self.k}{blank}")
        if self.gamma_by_batch and self.k != self.gamma_by_batch.longest:
            raise ValueError(f"k should be the longest of gamma_by_batch, {self.gamma_by_batch.longest}")
        if self.gamma_by_batch:
            self.gamma_by_batch.require_suited(Tree if self.tree else BUILT_IN[self.our_method], self.k)
        if self.position_rates and len(self.position_rates) != self.k:
            raise ValueError(f"k is {self.k}, but there are {len(self.position_rates)} per-position rates")
        if any(later > earlier + ROUNDING for earlier, later in pairwise(self.position_rates)):
            raise ValueError("per-position rates are unconditional, so they cannot rise")
        if self.acceptance_length and self.acceptance_length > self.k + 1 + ROUNDING:
            raise ValueError(
                f"acceptance_length is at most k + 1 = {self.k + 1}, but is {self.acceptance_length}"
            )
        if (
            self.requests
            and min(self.total_input_tokens or np.inf, self.total_output_tokens or np.inf) < self.requests
        ):
            raise ValueError("there are fewer tokens than requests")
        return self

    @property
    def has_drafter(self) -> bool:
        return bool(self.k)

    @property
    def our_method(self) -> str:
        if self.method == SSD:
            return _SSD_AS
        return self.method if self.method in METHODS else "sps" if self.k else "ar"

    @property
    def tree(self) -> TreeShape | None:
        if self.our_method == Tree.name:
            lanes = self.tree_topk or self.lanes or int(Tree.assumed["lanes"])
            return tree_shape(self.k, lanes, self.verified_tokens)
        return tree_shape(self.k, self.tree_topk, self.verified_tokens) if self.our_method == "sps" else None

    @property
    def redrafts(self) -> bool:
        return self.on_miss == "redraft" or (self.on_miss is None and self.method == SSD)

    @property
    def observed(self) -> Observed | None:
        if (
            not self.k
            or not (self.position_rates or self.acceptance_length)
            or not (BUILT_IN[self.our_method].in_vllm or self.tree)
        ):
            return None
        length = 1 + sum(self.position_rates) if self.position_rates else self.acceptance_length or 1.0
        rounds = self.drafts or (self.total_output_tokens or self.output_tokens or 1) / length
        found = Observed.of(self.k, length, rounds, self.position_rates, self.draft)
        found = found.counted(bool(self.drafts or self.total_output_tokens)).of_tree(self.tree)
        if self.gamma_by_batch:
            # Later positions were not always drafted, and would read as rejected.
            rows = [row for row in self.gamma_by_batch.root if row[0] <= (self.max_concurrency or row[0])]
            return found.cut_to(min((gamma for _, _, gamma in rows if gamma), default=0))
        if self.looks_up and self.engine == "sglang":
            return found.with_misses()
        if self.looks_up and self.drafts and self.total_output_tokens:
            # A request's first token comes from its prefill.
            return over_all_rounds([found], self.total_output_tokens - (self.requests or 0))[0]
        return found


class Statistics(Record):
    """`gamma`, `alpha` and `tokens_per_round` are null without acceptance, and for several drafts."""

    kind: Literal["statistics"] = "statistics"
    format: str
    speculates: bool  # whether the file shows any speculation, with acceptance or without
    gamma: int | None
    alpha: float | None
    tokens_per_round: float | None
    draft_acceptance_rate: float | None
    acceptance: list[Observed]  # for each draft and γ
    server: ServerSetup
    gamma_by_batch: DraftLengths | None = None  # the server's
    runs: list[BenchmarkRun]
    failed_runs: int = 0  # that are left out of `runs`
    notes: list[Note]

    @property
    def is_of_a_server(self) -> bool:
        """As opposed to a benchmark's results."""
        return not (self.runs or self.failed_runs)

    @classmethod
    def of(
        cls,
        format: str,
        observed: Sequence[Observed] = (),
        runs: Sequence[BenchmarkRun] = (),
        server: ServerSetup | None = None,
        notes: Sequence[Note] = (),
        speculates: bool = False,
        **fields: Any,
    ) -> Self:
        """`observed` is all of the acceptance. Where there is none, that of the runs is taken."""
        server = server or ServerSetup()
        acceptance = pooled(observed or [one for run in runs if (one := run.observed)])
        drafts, notes = {one.draft for one in acceptance}, list(dict.fromkeys(notes))
        main = max(acceptance, key=lambda one: one.rounds) if len(drafts) == 1 else None
        if main and len(acceptance) > 1:
            text = f"The file has several γ. The headline figures are for γ = {main.gamma}."
            notes.append(remark("headline_gamma", text))
        speculates = any((speculates, acceptance, server.method, server.draft, *(run.k for run in runs)))
        if speculates and not acceptance and not runs:
            notes.append(_NO_ACCEPTANCE)
        looks_up = server.looks_up or any(run.looks_up for run in runs)
        if looks_up and not all(one.counts_misses for one in acceptance):
            notes.append(_ONLY_MATCHES)
        names = ("gamma", "alpha", "tokens_per_round", "draft_acceptance_rate")
        headline: dict[str, Any] = {name: getattr(main, name, None) for name in names}
        return cls(
            format=format,
            speculates=speculates,
            **headline,
            acceptance=acceptance,
            server=server,
            runs=list(runs),
            notes=notes,
            **fields,
        )
