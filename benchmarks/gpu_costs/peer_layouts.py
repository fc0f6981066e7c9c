"""Ask NVIDIA's aisimulate about public runs with data-parallel attention or separate prefill servers.

It is asked for the mean TPOT and the output throughput of the NVIDIA rows without speculation. Run this with
the Python of an environment that holds aisimulate:

    python benchmarks/gpu_costs/peer_layouts.py layouts.csv  # writes peer_layouts.json

Answers are kept under build/, so an interrupted run resumes. Engine versions, fallbacks, precision and
lengths are those of peer.py. These further choices were fixed before any error was computed:

- Predictor. The request-level replay behind `aisimulate predict`, in a closed loop at the row's concurrency.
  Its other predictor, `cli_estimate`, takes a fixed decoding batch, so it cannot leave clients waiting for a
  prefill server, and it refuses many layouts whose experts span nodes. That one answers only where the replay
  refuses. The errors of each alone are printed too.
- Parallelism. As in its InferenceX adapter: with data-parallel attention each GPU is one attention rank, and
  experts are split `ep` ways by `tp / ep`. Separate prefill servers are its disaggregated mode, with the
  row's numbers of prefill and decode workers.
- Requests. Ten a client, as in peer.py. To bound the time, the largest runs get as many as fit in 50 million
  output tokens, and at least two. Their start and end then weigh more, which lowers their throughput.
  `--tokens` raises that limit, and only the runs that it lengthens are replayed again.
- Scheduler. Every rank has room for its share of the clients, and for at least 256. That holds for prefill
  workers too, whose default of one prompt a step would starve the decoders when prompts are short. Prefix
  caching is off, since prompts are random. Token budgets, memory and the cache's transfer keep their
  defaults.
- Batches of `cli_estimate`. As in the adapter, one for prefill, and for decoding the clients of one attention
  rank. The adapter rejects a fraction; here it is rounded, to at least one, and the throughput is scaled back
  to the row's clients.
"""

from __future__ import annotations

import argparse
import math
from importlib import import_module
from pathlib import Path

import peer
from peer import Answer, Request, Row

METRICS = ("mean_tpot_ms", "output_throughput")
METHOD = (
    "aisimulate's closed-loop replay with the row's concurrency, attention ranks and prefill and decode "
    "workers, or its estimate (cli_estimate) where the replay refuses. Each client sends ten requests, or as "
    "few as two where a run would pass {tokens:,} output tokens; versions, precision and lengths are as for "
    "plain runs."
)
REPLAY_TOKENS = 50_000_000
FEWEST_REQUESTS_PER_CLIENT = 2


def is_asked(row: Row) -> bool:
    has_layout = int(row["dp_attention"]) > 1 or int(row["prefill_replicas"]) > 0
    return has_layout and row["method"] == "none" and not row["gpu"].startswith("MI")


def sizes_for(row: Row, prefix: str, replicas: str) -> dict[str, int]:
    """The parallel sizes of one role, from the columns that start with `prefix`."""
    ranks = int(row[f"{prefix}dp_attention"])
    return {
        "num_workers": int(row[replicas]),
        "tp_size": int(row[f"{prefix}tp"]) // ranks,
        "attention_dp_size": ranks,
        **peer.expert_split(row, prefix),
    }


def request_for(row: Row) -> Request:
    """The row's settings, with its parallel sizes by role. No measured value is among them."""
    decode = sizes_for(row, "", "decode_replicas")
    if int(row["prefill_replicas"]):
        roles = {"prefill": sizes_for(row, "prefill_", "prefill_replicas"), "decode": decode}
    else:
        roles = {"aggregated": decode}
    shared = {name: value for name, value in peer.request_for(row).items() if name not in decode}
    return shared | {"roles": roles}


def clients_per_rank(request: Request, sizes: dict[str, int]) -> float:
    return request["batch_size"] / (sizes["num_workers"] * sizes["attention_dp_size"])


def estimate_layout(request: Request, version: str, database: str) -> Answer:
    arguments = {name: value for name, value in request.items() if name != "roles"}
    for role, sizes in request["roles"].items():
        batch = 1 if role == "prefill" else max(1, round(clients_per_rank(request, sizes)))
        if role == "aggregated":
            arguments |= sizes | {"mode": "agg", "batch_size": batch}
            del arguments["num_workers"]  # It estimates one replica.
        else:
            arguments |= {f"{role}_{name}": size for name, size in sizes.items()}
            arguments |= {"mode": "disagg", f"{role}_batch_size": batch}
    api = import_module("aisimulate.legacy_cli.api")
    result = api.cli_estimate(backend_version=version, database_mode=database, **arguments)
    return {
        "mean_tpot_ms": float(result.tpot),
        "output_throughput": float(result.tokens_per_second * request["batch_size"] / result.concurrency),
    }


def with_length(request: Request, tokens: int) -> Request:
    """The request with the number of requests to replay, given a limit on their output tokens."""
    clients = request["batch_size"]
    each = min(peer.REQUESTS_PER_CLIENT, tokens // (clients * request["osl"]))
    return request | {"requests": clients * max(FEWEST_REQUESTS_PER_CLIENT, each)}


def replay_layout(request: Request, version: str, database: str) -> Answer:
    workers = {}
    for role, sizes in request["roles"].items():
        room = max(peer.MAX_SEQUENCES, math.ceil(clients_per_rank(request, sizes)))
        settings = {"scheduler": {"max_sequences": room}, "kv_cache": {"prefix_caching": False}}
        workers[role] = peer.replay_worker(sizes) | settings
    summary = peer.replay_summary(request, version, database, workers, request["requests"])
    return {
        "mean_tpot_ms": float(summary["mean_tpot_ms"]),
        "output_throughput": float(summary["output_throughput_tok_s"]),
    }


def report(title: str, rows: list[Row], answers: list[Answer]) -> None:
    """Errors by kind of layout. The median TPOT stands in where a row has no mean."""
    measured = [row | {"mean_tpot_ms": row["mean_tpot_ms"] or row["median_tpot_ms"]} for row in rows]
    for kind, separate in (("data-parallel attention alone", False), ("separate prefill", True)):
        chosen = [i for i, row in enumerate(rows) if (int(row["prefill_replicas"]) > 0) == separate]
        peer.report(f"{title}, {kind}", [measured[i] for i in chosen], [answers[i] for i in chosen], METRICS)


def main() -> None:
    parser = argparse.ArgumentParser(description="Report aisimulate's error on other layouts of GPUs.")
    parser.add_argument("runs", type=Path, help="layouts.csv")
    parser.add_argument("--tokens", type=int, default=REPLAY_TOKENS, help="output tokens of one replay")
    args = parser.parse_args()
    version, rows = peer.prepare(parser, args.runs)
    asked = {line: row for line, row in enumerate(rows) if is_asked(row)}
    requests = [request_for(row) for row in asked.values()]
    # The estimates go first: they leave its databases loaded, which saves each replay seconds.
    estimated = peer.answers_for(estimate_layout, requests, version)
    replays = [with_length(request, args.tokens) for request in requests]
    replayed = peer.answers_for(replay_layout, replays, version)
    answers = [
        second if "refused" in first else first for first, second in zip(replayed, estimated, strict=True)
    ]

    by_line = dict(zip(asked, answers, strict=True))
    in_file_order = [by_line.get(line, {}) for line in range(len(rows))]
    result = {
        "version": version,
        "method": METHOD.format(tokens=args.tokens),
        "rows": len(asked),
        "refused": peer.refusals(answers),
        **{metric: peer.rounded(in_file_order, metric) for metric in METRICS},
    }
    peer.write("peer_layouts.json", result)
    ways = {f"aisimulate {version}": answers, "replay alone": replayed, "estimate alone": estimated}
    for title, found in ways.items():
        report(title, list(asked.values()), found)


if __name__ == "__main__":
    main()
