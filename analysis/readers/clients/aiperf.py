"""AIPerf's `profile_export_aiperf.json`. It follows the source of AIPerf 0.13, and of 0.4."""

from collections.abc import Collection, Mapping
from typing import Any

from ..servers.counts import gamma_of_counts
from ..statistics import EVEN_GAPS

NAME = "AIPerf"
HOW_TO_TELL = "If it speculated, import the server's log too, and give its draft length."
_MILLISECONDS = {"ns": 1e-6, "us": 1e-3, "ms": 1.0, "sec": 1e3, "s": 1e3}


def is_report(names: Collection[str]) -> bool:
    return "input_config" in names and not {"request_count", "error_request_count"}.isdisjoint(names)


def results(report: Mapping[str, Any]) -> list[dict[str, Any]]:
    def figure(name: str, statistic: str = "avg") -> Any:
        return (report.get(name) or {}).get(statistic)

    def in_ms(name: str, statistic: str) -> float | None:
        value = figure(name, statistic)
        return value and value * _MILLISECONDS[figure(name, "unit")]

    config, requests = report["input_config"], round(figure("request_count") or 0)
    phase, models = _older_setup(config) if _is_older(config) else _setup(config)
    result = {
        "model_id": models[0] if len(models) == 1 else None,
        "completed": requests,
        "failed": round(figure("error_request_count") or 0),
        "max_concurrency": phase.get("concurrency"),
        "request_rate": phase.get("rate"),
        "burstiness": EVEN_GAPS if phase["type"] == "constant" else phase.get("smoothness"),
        "total_input_tokens": round(requests * (figure("input_sequence_length") or 0)),
        "total_output_tokens": round(requests * (figure("output_sequence_length") or 0)),
        "output_throughput": figure("output_token_throughput"),
        "mean_ttft_ms": in_ms("time_to_first_token", "avg"),
        "p99_ttft_ms": in_ms("time_to_first_token", "p99"),
        "mean_tpot_ms": in_ms("inter_token_latency", "avg"),
        "p99_tpot_ms": in_ms("inter_token_latency", "p99"),
    }
    if rounds := figure("total_spec_decode_steps"):
        drafted = figure("total_draft_tokens") or 0
        accepted = {
            int(n): count for n, count in report.get("pooled_spec_decode_acceptance_histogram", {}).items()
        }
        positions = range(1, 1 + (gamma_of_counts(drafted, rounds) or 0)) if accepted else ()
        result |= {
            "spec_decode_num_drafts": rounds,
            "spec_decode_draft_tokens": drafted,
            "spec_decode_accepted_tokens": figure("total_accepted_draft_tokens"),
            "spec_decode_per_position_acceptance_rates": [
                sum(count for n, count in accepted.items() if n >= position) / rounds
                for position in positions
            ],
        }
    return [result]


def _setup(config: Mapping[str, Any]) -> tuple[Mapping[str, Any], list[str]]:
    """The phase that was measured, and the models."""
    phases = [one for one in config["phases"] if "warmup" not in (one.get("kind"), one.get("name"))]
    if len(phases) != 1:
        raise ValueError(f"it sums up {len(phases)} phases, which may differ in load")
    return phases[0], [one["name"] for one in config["models"]["items"]]


def _is_older(config: Mapping[str, Any]) -> bool:
    return "phases" not in config and "model_names" in config.get("endpoint", {})


def _older_setup(config: Mapping[str, Any]) -> tuple[Mapping[str, Any], list[str]]:
    """These reports leave out each option that the user did not set."""
    load = config.get("loadgen") or {}
    rate = load.get("request_rate") or load.get("user_centric_rate")
    if (config.get("input") or {}).get("fixed_schedule") or not (rate or load.get("concurrency")):
        raise ValueError(
            "its load is no fixed concurrency or rate. Run it again with --concurrency or --request-rate"
        )
    phase = {
        "type": load.get("arrival_pattern") or load.get("request_rate_mode"),
        "concurrency": load.get("concurrency"),
        "rate": rate,
        "smoothness": load.get("arrival_smoothness"),
    }
    return phase, config["endpoint"]["model_names"]
