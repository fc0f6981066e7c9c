"""Fill the generated parts of docs/ and the README from the shipped data.

    python -m benchmarks.write_docs

A part stands between `<!-- NAME -->` and `<!-- end -->`, on lines of its own or within a line.
"""

import re
from collections.abc import Iterator
from pathlib import Path

from benchmarks.manual import (
    as_asked,
    cases,
    commands,
    fleets,
    gpu,
    gpu_costs,
    gpu_results,
    headlines,
    hedged_ceiling,
    loop,
    parallel_wins,
    speed,
    sweeps,
    throughput,
    trees,
    under_load,
)
from benchmarks.manual.tables import markdown, measured
from specbranch.analysis.paper import published
from specbranch.analysis.reports import claims, paper, tables
from specbranch.analysis.reports.accuracy import coverage_sentence, error_table, report_table, source_table
from specbranch.analysis.reports.gpu_results import is_on_gpu, shipped_gpu_results
from specbranch.analysis.reports.stored import shipped_reports
from specbranch.analysis.reports.tables import ABSENT, Row
from specbranch.analysis.validation import accuracy
from specbranch.data import SHIPPED
from specbranch.sim import Choices, Costs, PairProfile, best_settings, load_pair, simulate
from specbranch.sim.acceptance.statistics import trace_alpha

ROOT = Path(__file__).parents[1]
_PART = re.compile(r"<!-- ([a-z -]+) -->(\n?).*?<!-- end -->", re.DOTALL)


def claim_sections(found: list[claims.Claim], gpu_sections: list[str]) -> Iterator[str]:
    if gpu_sections:
        yield from gpu_sections
        yield "## On CPUs"
    yield claims.claims_sentence(found, claims.ON_CPUS if gpu_sections else "")
    yield cases.verdict_table(found)
    yield claims.SCOPE


def papers_pairs() -> Iterator[str]:
    quoted = published.load_paper()
    found = {pair.label: published.reproduce(pair) for pair in quoted.pairs}
    yield paper.reproduction_sentence([one for group in found.values() for one in group])
    yield markdown(
        [{"pair": label} | row for label in found for row in paper.reproduction_table(found[label])]
    )
    yield f"{paper.ASSUMPTIONS} The published figures are for {quoted.hardware}: {quoted.source}."


def hrad_gain(profile: PairProfile, costs: Costs) -> str:
    traces = profile.workloads[0].traces
    with_hrad, without = (
        simulate(best_settings(method, Choices(), costs, traces), costs, traces, executor="compiled").speedup
        for method in ("specbranch", "specbranch-no-hrad")
    )
    return f"{with_hrad / without - 1:+z.1%}"


def hrad_row(profile: PairProfile) -> Row:
    assert profile.hrad
    return {
        "pair": profile.setup.short_label,
        "held-out accuracy": f"{profile.hrad.accuracy:.2f}",
        "majority class": f"{profile.hrad.majority_accuracy:.2f}",
        "gain, measured costs": hrad_gain(profile, profile.costs),
        "gain, unit costs": hrad_gain(profile, Costs.unit(profile.costs.latency_ratio())),
    }


def hrad_study() -> list[Row]:
    study = measured("hrad_study")
    names = list(study["variants"][0]["gains"])
    rows = [
        {"inputs": one["inputs"], "accuracy": f"{one['accuracy']:.2f}"}
        | {name: f"{one['gains'][name]:+z.1%}" if name in one["gains"] else ABSENT for name in names}
        for one in study["variants"]
    ]
    majority = {"inputs": "none: the majority class", "accuracy": f"{study['majority_accuracy']:.2f}"}
    return [majority | dict.fromkeys(names, ABSENT), *rows]


def workloads(profiles: list[PairProfile]) -> Iterator[str]:
    for profile in profiles:
        tasks = (f"{one.task.label} ({trace_alpha(one.traces):.2f})" for one in profile.workloads)
        yield f"- **{profile.setup.short_label}:** {'; '.join(tasks)}."


def scripted_against_real() -> Iterator[str]:
    real = measured("scripted_against_real")
    (report,) = (one for one in shipped_reports(scripted=True) if not is_on_gpu(one.measurement.setup))
    measurement, rows = report.measurement, []
    for one, scripted in zip(real["results"][1:], report.results[1:], strict=True):
        rows.append(
            {
                "method": scripted.method,
                "settings": scripted.describe(),
                "measured, real weights": tables.with_interval(
                    one["measured_speedup"], one["measured_interval"]
                ),
                "measured, scripted acceptance": tables.with_interval(
                    scripted.measured_speedup, scripted.measured_interval
                ),
                "difference": f"{scripted.measured_speedup / one['measured_speedup'] - 1:+z.1%}",
                "its replay's error": f"{scripted.replay_speedup / scripted.measured_speedup - 1:+z.1%}",
            }
        )
    errors = accuracy.errors_of(accuracy.timed_cells([report]), "replay_speedup")
    yield (
        f"`python benchmarks/scripted_against_real.py mt_bench.jsonl` times {measurement.setup.short_label} "
        f"both ways with the same settings, on {len(measurement.traces)} prompts and a core of an "
        f"{real['hardware']} for each model. The script has the real prompts' α, "
        f"{measurement.scripted_alpha}. Its median replay error is {errors.median:.1%}."
    )
    yield markdown(rows)


def parts() -> dict[str, str]:
    reports = shipped_reports(with_partial=True)
    names = dict.fromkeys(report.measurement.pair for report in reports)
    profiles = [load_pair(SHIPPED / "pairs" / f"{name}.json").profile for name in names]
    found = claims.check_claims(shipped_reports())
    gpus = shipped_gpu_results()
    gpu_claims = {one.hardware: paper.gpu_claims(one) for one in gpus}
    return {
        **gpu_results.sentences(gpus),
        "errors on gpus": "\n\n".join(gpu_results.error_sections(gpus)),
        "cases on gpus": "\n\n".join(gpu_results.appendix(gpus, gpu_claims)),
        "opening": headlines.opening(),
        "first page": speed.first_page(),
        "headlines": markdown(headlines.headlines(reports, list(gpu_results.headline_rows(gpus)))),
        "interval share": headlines.interval_share(reports),
        "tail error": headlines.tail_error(),
        "serving errors": markdown(headlines.serving_errors()),
        "as asked": markdown(as_asked.error_table()),
        "as asked flagged": markdown(as_asked.error_table("flagged")),
        "as asked by drafter": markdown(as_asked.table_by("drafter")),
        "as asked by publisher": markdown(as_asked.table_by("publisher")),
        "speedup doubts": markdown(as_asked.speedup_doubts()),
        "every model": as_asked.every_model(),
        "gpu errors": markdown(gpu_costs.error_table()),
        "gpu intervals": markdown(gpu_costs.interval_table()),
        "kernel errors": markdown(gpu_costs.kernel_table()),
        "memory errors": markdown(gpu_costs.memory_table()),
        "gpu peer": markdown(gpu_costs.peer_table()),
        "layout errors": "\n\n".join(fleets.errors()),
        "batch job": fleets.batch_job(),
        "fleet plans": "\n\n".join(fleets.plans()),
        **trees.parts(),
        **commands.parts(),
        "model sizes": gpu_costs.model_sizes(),
        "plan robustness": headlines.plan_robustness(),
        "trace plans": headlines.trace_plans(),
        **{f"walk {step}": loop.transcript(step) for step in ("import", "suggest", "plan")},
        "suggested runs": markdown(loop.published()),
        "served loop": markdown(loop.served()),
        "rising load": markdown(loop.rising_load()),
        "logged acceptance": markdown(loop.logged()),
        "pick loss": f"{measured('serving_accuracy')['pick_loss']:.1%}",
        "speed conditions": speed.conditions(),
        "ratios": markdown(speed.ratios()),
        "overheads": speed.overheads(),
        "decoders": markdown(speed.decoders()),
        **parallel_wins.parts(),
        "hedged ceiling": markdown(hedged_ceiling.rows()),
        "passes": markdown(speed.passes()),
        "products": markdown(speed.products()),
        "executors": markdown(speed.executors()),
        "sweeps": sweeps.sweep_speed(),
        "throughput conditions": throughput.conditions(),
        "throughputs": markdown(throughput.rates()),
        "throughput trials": markdown(throughput.trials()),
        "guidellm": markdown(speed.guidellm()),
        "same text": speed.same_text(),
        "pass neighbours": markdown(speed.pass_neighbours()),
        "load errors": markdown(under_load.error_table(reports)),
        "break even": markdown(under_load.break_evens(reports)),
        "load cases": "\n\n".join(under_load.cases(reports)),
        "errors": markdown(error_table(reports)),
        "coverage": coverage_sentence(reports),
        "cases": markdown(report_table(reports)),
        "sources": markdown(source_table(reports)),
        "results": "\n\n".join(cases.results(reports)),
        "workloads": "\n".join(workloads(profiles)),
        "hrad": markdown([hrad_row(profile) for profile in profiles]),
        "study": markdown(hrad_study()),
        "claims": "\n\n".join(claim_sections(found, list(gpu_results.claim_sections(gpus, gpu_claims)))),
        "tree memory": markdown(next(one.rows for one in found if one.title == claims.TREE_MEMORY)),
        "claim rules": cases.claim_rules(found),
        "published": "\n\n".join(papers_pairs()),
        "scripted": "\n\n".join(scripted_against_real()),
        "gpu runs": "\n\n".join(gpu.runs()),
        "gpu status": gpu.status(),
        "gpu pairs": markdown(gpu.pairs()),
        "operations": "\n\n".join(gpu.operations()),
    }


def filled_pages() -> dict[Path, str]:
    filled = parts()

    def fill(part: re.Match[str]) -> str:
        gap, text = 2 * part[2], filled[part[1]]
        return f"<!-- {part[1]} -->{f'{gap}{text}{gap}' if text else part[2]}<!-- end -->"

    pages = {page: page.read_text(encoding="utf-8") for page in (ROOT / "README.md", *ROOT.glob("docs/*.md"))}
    return {page: _PART.sub(fill, text) for page, text in pages.items() if _PART.search(text)}


if __name__ == "__main__":
    for page, text in filled_pages().items():
        page.write_text(text, encoding="utf-8")
