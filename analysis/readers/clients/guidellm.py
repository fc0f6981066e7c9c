"""GuideLLM's JSON report. It follows the source of GuideLLM 0.8, and of 0.3 for older reports."""

from collections.abc import Collection, Mapping
from typing import Any

from ..statistics import EVEN_GAPS
from ..table import column_name

NAME = "GuideLLM"
HOW_TO_TELL = "If it speculated, run GuideLLM with the labels k=… and draft=…, or give the draft length."


def is_report(names: Collection[str]) -> bool:
    return "benchmarks" in names


def results(report: Mapping[str, Any]) -> list[dict[str, Any]]:
    """One for each of its benchmarks. A `--label` can add any column of a benchmark table."""
    labels = ((report.get("config") or {}).get("metadata") or {}).get("labels") or {}
    return [
        _result(one) | {column_name(name): labels[name] for name in labels} for one in report["benchmarks"]
    ]


def _result(benchmark: Mapping[str, Any]) -> dict[str, Any]:
    metrics = benchmark["metrics"]
    if "args" in benchmark:  # before GuideLLM 0.4
        strategy, counts = benchmark["args"]["strategy"], benchmark["request_totals"]
        model = benchmark["worker"].get("backend_model")
    else:
        strategy, counts = benchmark["config"]["strategy"], metrics["request_totals"]
        model = benchmark["config"]["backend"].get("model")
    prompts, answers, ttft, tpot = (
        metrics[name]["successful"]
        # Its own time per output token includes the first one.
        for name in (
            "prompt_token_count",
            "output_token_count",
            "time_to_first_token_ms",
            "inter_token_latency_ms",
        )
    )
    streams = 1 if strategy["type_"] == "synchronous" else strategy.get("streams")
    return {
        "model_id": model,
        "completed": counts["successful"],
        "failed": counts["errored"],
        "max_concurrency": streams or strategy.get("max_concurrency"),
        "request_rate": strategy.get("rate"),
        "burstiness": EVEN_GAPS if strategy["type_"] == "constant" else None,
        "total_input_tokens": round(prompts["total_sum"]),
        "total_output_tokens": round(answers["total_sum"]),
        # With those that a time limit cut off, whose tokens the server wrote too.
        "output_throughput": metrics["output_tokens_per_second"]["total"]["mean"],
        # Without streaming these are 0.
        "mean_ttft_ms": ttft["mean"] or None,
        "p99_ttft_ms": ttft["percentiles"]["p99"] or None,
        "mean_tpot_ms": tpot["mean"] or None,
        "p99_tpot_ms": tpot["percentiles"]["p99"] or None,
    }
