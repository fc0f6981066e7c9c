"""The walkthrough's transcripts and some of the appendix's tables, from the scripts in benchmarks/loop."""

import textwrap

from benchmarks.manual.tables import measured
from specbranch.analysis.reports.tables import ABSENT, Row
from specbranch.sim.costs.model_catalog import short_name
from specbranch.sim.serving import DraftLengths

_WIDTH = 110
_RESULTS = {"output_throughput": "output tokens/s", "mean_tpot_ms": "mean TPOT, ms"}


def transcript(step: str) -> str:
    command, output = measured("loop/walkthrough")[step]
    wrapped = " \\\n    ".join(textwrap.wrap(command, _WIDTH, break_on_hyphens=False))
    lines = [
        textwrap.fill(line, _WIDTH, break_on_hyphens=False, break_long_words=False)
        for line in output.splitlines()
    ]
    return f"```sh\n{wrapped}\n```\n\n```text\n" + "\n".join(lines) + "\n```"


def published() -> list[Row]:
    found = measured("loop/published")
    rows = [
        {
            "draft": short_name(one["draft"]),
            "suggested: γ at concurrency": ", ".join(f"{gamma} at {load}" for gamma, load in one["runs"]),
            "throughput error: median, worst": _errors(one),
            "planned draft lengths": DraftLengths.checked(one["gamma_by_batch"]).describe(),
            "largest losses, at concurrency": ", ".join(
                f"{one['loss'][load]:.1%} at {load}"
                for load in sorted(one["loss"], key=one["loss"].get)[:-4:-1]
            ),
            "no draft from": str(one["no_draft_from"] or ABSENT),
        }
        for one in found["pairs"]
    ]
    return [
        *rows,
        dict.fromkeys(rows[0], "")
        | {"draft": f"all {found['rows']} other rows", "throughput error: median, worst": _errors(found)},
    ]


def _errors(found: dict) -> str:
    return ", ".join(f"{found['errors']['output_throughput'][name]:.1%}" for name in ("median", "worst"))


def served() -> list[Row]:
    found = measured("loop/served")
    return [
        {"figure": label}
        | {side: f"{found[side][name]:.1f}" for side in ("forecast", "measured")}
        | {"error": f"{found['forecast'][name] / found['measured'][name] - 1:+z.1%}"}
        for name, label in _RESULTS.items()
    ]


def rising_load() -> list[Row]:
    found, rows = measured("loop/rising_load"), []
    names = {"table": DraftLengths.checked(found["gamma_by_batch"]).describe(), "0": "no speculation"}
    for name, stages in found["tokens_and_seconds"].items():
        stages = stages | {"overall": [sum(column) for column in zip(*stages.values(), strict=True)]}
        speeds = {load: f"{tokens / seconds:.1f}" for load, (tokens, seconds) in stages.items()}
        rows.append({"tokens/s, by requests in flight": names.get(name, f"γ={name}")} | speeds)
    return rows


def logged() -> list[Row]:
    return [
        {"drafter": drafter}
        | {
            f"{name.replace('_', ' ')}: log, engine": f"{ours:.3f}, {engines:.3f}"
            for name, (ours, engines) in figures.items()
        }
        for drafter, figures in measured("loop/logged").items()
    ]
