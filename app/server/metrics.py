"""Prometheus metrics under vLLM's names, so that its dashboards and `specbranch import` read them."""

from typing import Any

from prometheus_client import CollectorRegistry, Counter, Gauge, Histogram

from ...engine.decoding.batch import Batch
from ...engine.decoding.sequence import Sequence
from ...engine.service import EngineService
from ...sim.records.rounds import Round
from ...sim.serving.admission import BLOCK_TOKENS
from .completions import FINISH_REASONS

_SECONDS = [step * 10.0**power for power in range(-3, 3) for step in (1, 1.5, 2.5, 4, 6)]


class PrometheusMetrics:
    """The service calls it after each step."""

    def __init__(self, service: EngineService, model: str) -> None:
        self.registry, self._labels = CollectorRegistry(), {"model_name": model, "engine": "0"}
        self._schedule, batch = service.choice.settings.schedule, service.batch
        replica, room = batch.replica, batch.batching.kv_cache_tokens
        for name, text, value in (
            ("num_requests_running", "Requests in the batch.", lambda: replica["running"]),
            (
                "num_requests_waiting",
                "Requests in the queue.",
                lambda: max(0, service.unanswered - replica["running"]),
            ),
            (
                "kv_cache_usage_perc",
                "The share of the KV cache in use, from 0 to 1.",
                lambda: replica["slots"] / room,
            ),
        ):
            self._add(Gauge, name, text).set_function(value)
        blocks = {"block_size": str(BLOCK_TOKENS), "num_gpu_blocks": str(room // BLOCK_TOKENS)}
        # vLLM has no such labels. They tell `import` whose figures these are, and how to read the drafts'.
        own = {"server": "specbranch", "gamma_by_batch": str(batch.batching.gamma_by_batch or "")}
        own["enable_prefix_caching"] = str(batch.prefixes is not None)
        self._add(Gauge, "cache_config_info", "The KV cache's size.", blocks | own).set(1)
        self._prompt_tokens = self._add(Counter, "prompt_tokens", "Prompts' tokens that were read.")
        self._queries = self._add(Counter, "prefix_cache_queries", "Prompts' tokens that were looked up.")
        self._hits = self._add(Counter, "prefix_cache_hits", "Those that the prefix cache held.")
        self._tokens = self._add(Counter, "generation_tokens", "Tokens that were written.")
        self._preemptions, self._preempted = (
            self._add(Counter, "num_preemptions", "Requests sent back to wait."),
            0,
        )
        self._finished = self._family(Counter, "request_success", "Requests that ended.", "finished_reason")
        self._ttft, self._itl, self._tpot, self._e2e = (
            self._add(Histogram, f"{name}_seconds", text, buckets=_SECONDS)
            for name, text in (
                ("time_to_first_token", "From a request's arrival to its first token."),
                ("inter_token_latency", "From one round's tokens to the next's."),
                ("request_time_per_output_token", "A request's time for each token after its first."),
                ("e2e_request_latency", "From a request's arrival to its last token."),
            )
        )
        if self._schedule.uses_draft:
            self._drafts = self._add(Counter, "spec_decode_num_drafts", "Drafts that were verified.")
            self._drafted = self._add(Counter, "spec_decode_num_draft_tokens", "Their tokens.")
            self._accepted = self._add(
                Counter, "spec_decode_num_accepted_tokens", "Those that were accepted."
            )
            self._accepted_at = self._by_position("spec_decode_num_accepted_tokens_per_pos")
            # No table tells `import` which lengths a server that tunes them has used.
            self._verified_at = (
                self._by_position("spec_decode_num_verified_tokens_per_pos") if batch.tuner else []
            )
        self._runs: dict[int, int] = {}  # by cache, the tokens accepted since its last counted draft

    def __call__(self, batch: Batch, changed: list[Sequence]) -> None:
        self._preemptions.inc(batch.replica["preemptions"] - self._preempted)
        self._preempted = batch.replica["preemptions"]
        for sequence in changed:
            if sequence.finish_reason != "cancelled":
                self._count_tokens(batch, sequence)
            if sequence.finish_reason:
                self._count_end(sequence, FINISH_REASONS[sequence.finish_reason])

    def _count_tokens(self, batch: Batch, sequence: Sequence) -> None:
        if not sequence.run.rounds:
            self._prompt_tokens.inc(len(sequence.request.prompt))
            if batch.prefixes:
                self._queries.inc(len(sequence.request.prompt))
                self._hits.inc(sequence.cached_tokens)
            self._tokens.inc()
            self._ttft.observe(sequence.ttft_s)
            return
        last = sequence.run.rounds[-1]
        self._tokens.inc(last.outcome.committed)
        self._itl.observe(last.times.whole.duration)
        # A tree counts as a draft of its depth, whose accepted tokens are those of the walk down it.
        accepted = last.outcome.accepted + last.outcome.siblings
        is_cut_short = last.outcome.committed == accepted < last.plan.trunk  # by the end
        if last.plan.lanes:
            self._count_lanes(sequence.cache, last)
        elif self._schedule.uses_draft and last.plan.trunk and not is_cut_short:
            self._count_draft(last.plan.trunk, accepted)

    def _count_lanes(self, cache: int, last: Round) -> None:
        """Such rounds test from 1 to γ tokens, which would read as poor acceptance at the later positions.

        So the tested tokens are regrouped into the drafts that `sps` would have: up to a rejection, or to γ.
        """
        gamma = self._schedule.gamma
        whole, run = divmod(self._runs.pop(cache, 0) + last.outcome.accepted, gamma)
        for _ in range(whole):
            self._count_draft(gamma, gamma)
        if last.outcome.rejected:
            self._count_draft(gamma, run)
        else:
            self._runs[cache] = run

    def _count_draft(self, tokens: int, accepted: int) -> None:
        self._drafts.inc()
        self._drafted.inc(tokens)
        self._accepted.inc(accepted)
        for counter in (*self._accepted_at[:accepted], *self._verified_at[:tokens]):
            counter.inc()

    def _count_end(self, sequence: Sequence, reason: str) -> None:
        self._runs.pop(sequence.cache, None)
        self._finished.labels(**self._labels, finished_reason=reason).inc()
        if sequence.finish_reason != "cancelled":
            self._e2e.observe(sequence.ttft_s + sequence.run.duration)
            if sequence.run.rounds:
                self._tpot.observe(sequence.run.duration / sequence.run.tokens)

    def _by_position(self, name: str) -> list[Any]:
        family = self._family(Counter, name, "By position.", "position")
        return [family.labels(**self._labels, position=at) for at in range(self._schedule.gamma)]

    def _add(
        self, kind: Any, name: str, text: str, more: dict[str, str] | None = None, **options: Any
    ) -> Any:
        return self._family(kind, name, text, *(more or ()), **options).labels(**self._labels, **more or {})

    def _family(self, kind: Any, name: str, text: str, *labels: str, **options: Any) -> Any:
        return kind(f"vllm:{name}", text, [*self._labels, *labels], registry=self.registry, **options)
