"""The manual's figures of our server against its peers, from the runs of peers/throughput.py."""

from typing import Any

from benchmarks.manual.tables import measured
from specbranch.analysis.reports.tables import Row

Runs = list[dict[str, Any]]
_PEERS = ("vLLM", "llama.cpp")
_CORES = {"znver4": "Zen 4", "znver5": "Zen 5"}


def conditions() -> str:
    record = measured("peers/throughput")
    versions = " and ".join(f"{name} {version}" for name, version in record["versions"].items())
    return f"two {_processor()} cores of a shared {record['hardware']}, against {versions}"


def rates() -> list[Row]:
    """Each server's tokens a second, and then ours over each peer's, with its range over the rounds."""
    loads = _by_load("runs")
    rows = [
        {"requests at once": engine} | {load: f"{_rate(runs, engine):.1f}" for load, runs in loads.items()}
        for engine in ("ours", "ours, by default", *_PEERS)
    ]
    for peer in _PEERS:
        rows.append({"requests at once": f"**ours ÷ {peer}**"})
        for load, runs in loads.items():
            rounds = [[run for run in runs if run["round"] == at] for at in {run["round"] for run in runs}]
            leads = [_lead(own, peer) for own in rounds]
            rows[-1][load] = f"**{_lead(runs, peer):.2f}×** ({min(leads):.2f}–{max(leads):.2f})"
    return rows


def trials() -> list[Row]:
    loads, rows = _by_load("trials"), dict[tuple[str, str], Row]()
    for load, runs in loads.items():
        for run in runs:
            empty = {"server": run["engine"], "settings": run["settings"]} | dict.fromkeys(loads, "")
            rate = run["tokens"] / run["seconds"]
            is_best = rate == max(one["tokens"] / one["seconds"] for one in _of(runs, run["engine"]))
            row = rows.setdefault((run["engine"], run["settings"]), empty)
            row[load] = f"**{rate:.1f}**" if is_best else f"{rate:.1f}"
    return [rows[key] for key in sorted(rows)]


def headline() -> dict[str, str]:
    loads = {load: runs for load, runs in _by_load("runs").items() if not runs[0]["long_prompts"]}
    *others, last = loads
    leads = ", and ".join(
        f"{' / '.join(f'{_lead(runs, peer):.1f}' for runs in loads.values())}× as fast as {peer}"
        for peer in _PEERS
    )
    what = (
        f"[Our server against its peers](docs/performance.md), measured for that pair on two {_processor()} "
        f"cores, with {', '.join(others)} and {last} requests at once"
    )
    return {what: f"{leads}, each with its best settings"}


def _processor() -> str:
    name = measured("peers/throughput")["processor"]
    return _CORES.get(name, name)


def _by_load(stage: str) -> dict[str, Runs]:
    loads: dict[str, Runs] = {}
    runs = measured("peers/throughput")[stage]
    for run in sorted(runs, key=lambda one: (one["long_prompts"], one["concurrency"])):
        kind = ", long prompts" if run["long_prompts"] else ""
        loads.setdefault(f"{run['concurrency']}{kind}", []).append(run)
    return loads


def _of(runs: Runs, engine: str) -> Runs:
    return [run for run in runs if run["engine"] == engine]


def _rate(runs: Runs, engine: str) -> float:
    own = _of(runs, engine)
    return sum(run["tokens"] for run in own) / sum(run["seconds"] for run in own)


def _lead(runs: Runs, peer: str) -> float:
    return _rate(runs, "ours") / _rate(runs, peer)
