"""A plan or a forecast as rows of text and as figures, for the command line and the app alike."""

import textwrap
from collections.abc import Callable, Mapping, Sequence
from html import escape
from typing import TYPE_CHECKING

import plotly.graph_objects as go

from ...sim.costs.model_catalog import short_name
from ...sim.support.notes import Note, warning
from ...sim.support.numbers import counted, rounded
from ..capacity.answer import CurvePoint, Plan
from ..capacity.choice import Choice
from ..scenario.drafters import brief_label, draft_label
from ..scenario.simulation import UNLIMITED_CACHE
from .deployment_words import COST_SOURCES, availability, brief_hardware, decoding, dollars, hardware, starts
from .figures import GREY, METHOD_COLOURS, blank_figure
from .gpu_verdict import chance_in_words
from .job_words import duration, job_row
from .plan_words import LATENCY_NAMES, describe_objective
from .tables import ABSENT, Row

if TYPE_CHECKING:
    import pandas as pd

_LEGEND_WIDTH = 56  # characters
_NAMED_FILES = 4
_DASHES = ("solid", "dash", "dot")
_MEAN_TPOT = "mean time per token, ms (90% interval)"


def question_sentence(plan: Plan) -> str:
    return (
        f"Simulated for {plan.target} {_load(plan)}, with {plan.mean_input_tokens:,.0f} input "
        f"and {plan.mean_output_tokens:,.0f} output tokens on average, and {_aim(plan)}. "
        + " ".join([*_evidence_sentences(plan), "Prices and watts are assumed unless you set them."])
    )


def _load(plan: Plan) -> str:
    if plan.question.requests:
        return f"in a job of {counted(plan.question.requests, 'request')}"
    return f"at {'a peak of ' if plan.question.trough_rate else ''}{rounded(plan.load)} {plan.load_unit}"


def _aim(plan: Plan) -> str:
    question = plan.question
    if question.deadline_hours:
        return f"a deadline of {duration(question.deadline_hours)}"
    return (
        f"up to {counted(question.max_gpus, 'GPU')}"
        if question.requests
        else describe_objective(plan.objective)
    )


def _evidence_sentences(plan: Plan) -> list[str]:
    """Which of the user's files were used, and where the leading draft's acceptance then comes from."""
    if not (names := plan.files_used):
        return []
    more = f" and {len(names) - _NAMED_FILES:,} more" if len(names) > _NAMED_FILES else ""
    sentences = [f"It uses {', '.join(names[:_NAMED_FILES])}{more}."]
    for one in choices_of(plan).values():
        if one.draft and one.acceptance_source:
            return [*sentences, f"Acceptance of {draft_label(one.draft)}: {one.acceptance_source}."]
    return sentences


def choices_of(plan: Plan) -> dict[str, Choice]:
    """Every deployment that the plan names, once, by its role: the verdict's, and then by price."""
    roles = [
        ("recommended" if plan.feasible else "nearest", plan.leader),
        ("cheapest", plan.best),
        ("no speculation", plan.without_speculation),
        ("length by load", plan.by_load.deployment if plan.by_load else None),
        ("fixed length", plan.fixed_length),
        ("one pool", plan.separation and plan.separation.together),
        (f"best in {plan.best_in_vllm and plan.best_in_vllm.runs_in}", plan.best_in_vllm),
        *((f"runner-up {place}", one) for place, one in enumerate(plan.runners_up, 1)),
    ]
    found = dict[str, Choice]()
    for role, choice in roles:
        if choice and choice not in found.values():
            found[role] = choice
    first = list(found)[:1]
    return dict(sorted(found.items(), key=lambda named: (named[0] not in first, _cost(named[1], plan))))


def _cost(choice: Choice, plan: Plan) -> float:
    """What the plan keeps low."""
    of_job = choice.job_cost if plan.question.deadline_hours else choice.completion_hours
    return of_job or choice.price_per_hour


def summary_table(plan: Plan, all_methods: bool = True) -> list[Row]:
    """The few figures that decide, narrow enough for a terminal. It may keep to what the engine runs."""
    choices = [
        one for one in choices_of(plan).values() if all_methods or one.deployable or one == plan.leader
    ]
    if plan.question.requests:
        return list(map(job_row, choices, _gpu_cells(choices)))
    # Two heads of one maker need their whole names.
    drafts = {(one.draft, one.drafter) for one in choices if one.draft}
    is_brief = len({brief_label(*one) for one in drafts}) == len(drafts)
    return [
        {
            "decoding": decoding(one, is_brief) + ("" if one.deployable else "; only in specbranch"),
            "GPUs": gpus,
            "$ an hour": f"{one.price_per_hour:,.2f}",
        }
        | typical_and_tail(one, plan)
        for one, gpus in zip(choices, _gpu_cells(choices), strict=True)
    ]


def _gpu_cells(choices: Sequence[Choice]) -> list[str]:
    """With each one's replicas, if two of them would otherwise read the same."""
    if len({(decoding(one), brief_hardware(one)) for one in choices}) < len(choices):
        return [hardware(one) for one in choices]
    return list(map(brief_hardware, choices))


def typical_and_tail(choice: Choice, plan: Plan) -> Row:
    return {
        f"{LATENCY_NAMES[name]}, ms: typical / p{plan.objective.percentile:g}": (
            f"{rounded(getattr(choice.metrics, f'{name}_ms').p50)} / {rounded(choice.latencies_ms[name])}"
        )
        for name in dict.fromkeys(["ttft", "tpot", *plan.objective.limits])
    }


def detail_table(plan: Plan) -> list[Row]:
    return [
        {"deployment": role} | _choice_row(one) | _detail_row(one) for role, one in choices_of(plan).items()
    ]


def without_command(plan: Plan) -> list[str]:
    """Why a deployment that a serving engine can run comes with no command, if one does."""
    engines = {one.runs_in for one in choices_of(plan).values() if one.deployable and not one.command}
    return [f"specbranch writes no start command for {engine}." for engine in sorted(engines)]


def commands(plan: Plan, most: int = 2) -> dict[str, str]:
    """By what each starts: of the verdict's deployment, and of that with a length by load."""
    choices = {role: one for role, one in choices_of(plan).items() if one.command}
    roles = [*list(choices)[:1], *[role for role, one in choices.items() if one.gamma_by_batch][:1]]
    return {f"{what} ({role})": one for role in roles[:most] for what, one in starts(choices[role]).items()}


def separation_aside(plan: Plan) -> str:
    """What separate prefill servers would save, where the verdict does not lead with them."""
    is_told = plan.leader and plan.leader.prefill_replicas and not plan.day
    return plan.separation.sentence if plan.separation and not is_told else ""


def caveats(plan: Plan) -> list[Note]:
    """Where the deployments that the verdict compares rest on more than was measured."""
    leading = plan.leader
    told = ("public_costs", "typical_acceptance")  # by the verdict, and by a note
    reasons, plain = (
        [reason for reason in one.extrapolations if reason.code not in told] if one else []
        for one in (leading, plan.without_speculation)
    )
    named = {
        "Extrapolated": reasons,
        "Extrapolated without speculation": [one for one in plain if one not in reasons],
    }
    return [warning("extrapolated", f"{name}: {'; '.join(found)}.") for name, found in named.items() if found]


def sensitivity_table(plan: Plan) -> list[Row]:
    """Where nothing drafts, α changes nothing."""
    drafts = any(one and one.draft for one in (plan.best, *(one.cheapest for one in plan.sensitivity)))
    return [
        {"if": one.change, "the cheapest still meets the objective": "yes" if one.still_meets else "no"}
        | _latency_cells(one.latencies_ms, plan)
        | {
            "cheapest then": f"{decoding(one.cheapest)}; {hardware(one.cheapest)}"
            if one.cheapest
            else "none",
            "$ an hour": f"{one.cheapest.price_per_hour:,.2f}" if one.cheapest else ABSENT,
        }
        for one in plan.sensitivity
        if drafts or one.input != "α"
    ]


def scenario_table(plans: Mapping[str, Plan]) -> list[Row]:
    """The price comes first, and is that of the deployment which each verdict recommends."""
    rows = []
    for name, plan in plans.items():
        best, plain = plan.leader if plan.feasible else None, plan.without_speculation
        rows.append(
            {
                "scenario": name,
                "$ an hour": f"{best.price_per_hour:,.2f}" if best else ABSENT,
                "without speculation": f"{plain.price_per_hour:,.2f}" if plain else ABSENT,
                "$ a day": f"{plan.day.best.cost_per_day:,.2f}" if plan.day else ABSENT,
                "deployment": f"{decoding(best)} on {hardware(best)}"
                if best
                else "nothing meets the objective",
                "question": f"{short_name(plan.target)} {_load(plan)}, with {_aim(plan)}",
                "costs from": COST_SOURCES[best.cost_source] if best else ABSENT,
            }
        )
    return rows


def forecast_table(rows: "pd.DataFrame") -> list[Row]:
    """The results of `forecast` that have intervals. A row with an error has none."""
    shown = {"output_throughput": "output tokens/s, 90% interval", "mean_tpot_ms": _MEAN_TPOT}
    return [
        {"row": str(number)}
        | {
            heading: _with_interval(row[name], row[f"{name}_low"], row[f"{name}_high"])
            for name, heading in shown.items()
        }
        | {
            "time to first token, ms: mean / p99": " / ".join(
                rounded(row[f"{one}_ttft_ms"]) for one in ("mean", "p99")
            )
        }
        | {"source": row["source"], "extrapolated": "yes" if row["extrapolated"] else "no"}
        for number, (_, row) in enumerate(rows.iterrows(), 1)
        if not isinstance(row["error"], str)
    ]


def latency_figure(plan: Plan, latency: str) -> go.Figure:
    """A curve ends where its deployment can no longer carry the load."""
    title = f"p{plan.objective.percentile:g} {LATENCY_NAMES[latency]} (ms)"
    figure = _curves(plan, title, lambda point: point.latencies_ms and point.latencies_ms[latency])
    if limit := plan.objective.limits.get(latency):
        figure.add_hline(limit, line={"color": GREY, "dash": "dot", "width": 1}, annotation_text="limit")
        highest = max((point.latencies_ms[latency] for point in plan.curves if point.latencies_ms), default=0)
        figure.update_yaxes(range=[0, 1.1 * max(limit, min(highest, 2 * limit))])
    return figure


def price_figure(plan: Plan) -> go.Figure:
    return _curves(plan, "$ an hour", lambda point: point.price_per_hour)


def token_cost_figure(plan: Plan) -> go.Figure:
    return _curves(plan, "$ a million output tokens", lambda point: point.cost_per_million_tokens)


def _curves(
    plan: Plan, title: str, value: Callable[[CurvePoint], float | Mapping[str, float] | None]
) -> go.Figure:
    figure = blank_figure(f"load ({plan.load_unit})", title)
    for name, dash in zip(dict.fromkeys(point.deployment for point in plan.curves), _DASHES, strict=False):
        points = [point for point in plan.curves if point.deployment == name]
        line = {"color": METHOD_COLOURS[points[0].method], "dash": dash}
        figure.add_scatter(
            x=[point.load for point in points], y=list(map(value, points)), name=_wrapped(name), line=line
        )
    figure.add_vline(plan.load, line={"color": GREY, "width": 1})
    return (
        figure.update_xaxes(rangemode="tozero")
        .update_yaxes(hoverformat=",.3r")
        .update_layout(showlegend=True, height=400, legend_orientation="v", legend_x=0)
    )


def _wrapped(name: str) -> str:
    return "<br>".join(map(escape, textwrap.wrap(name, _LEGEND_WIDTH)))


def _choice_row(choice: Choice) -> Row:
    return {
        "decoding": decoding(choice),
        "GPUs": hardware(choice),
        "$ an hour": f"{choice.price_per_hour:,.2f}",
        _MEAN_TPOT: _with_interval(
            choice.metrics.tpot_ms.mean, choice.mean_tpot_ms_low, choice.mean_tpot_ms_high
        ),
        "margin": ABSENT if choice.completion_hours and not choice.margin else f"{choice.margin:.0%}",
        "runs": availability(choice),
        "costs from": COST_SOURCES[choice.cost_source],
        "extrapolated": "yes" if choice.extrapolations else "no",
    }


def _detail_row(choice: Choice) -> Row:
    metrics = choice.metrics
    percentiles = {
        f"{LATENCY_NAMES[name]}, ms: typical / p90 / p99": " / ".join(
            map(rounded, (one.p50, one.p90, one.p99))
        )
        for name, one in (("ttft", metrics.ttft_ms), ("tpot", metrics.tpot_ms), ("e2e", metrics.e2e_ms))
    }
    return percentiles | {
        "output tokens/s": f"{metrics.output_throughput:,.0f}",
        "goodput (requests/s)": rounded(metrics.goodput),
        "tokens per round": f"{metrics.tokens_per_round:.2f}",
        "likely tokens per round (90% interval)": _likely_tokens(choice),
        "chance that speculation pays": _chance(choice),
        "utilization: target, draft": f"{metrics.target_utilization:.0%}, {metrics.draft_utilization:.0%}",
        "weights (GiB)": f"{choice.weight_gib:,.1f}" if choice.weight_gib else ABSENT,
        "KV cache (tokens)": f"{choice.kv_cache_tokens:,}"
        if choice.kv_cache_tokens != UNLIMITED_CACHE
        else ABSENT,
        "KV cache used, at most": f"{metrics.peak_kv_usage:.0%}",
        "preempted": f"{metrics.preemptions / metrics.requests:.1%}",
        "J a token, modelled": rounded(metrics.joules_per_token) if metrics.joules_per_token else ABSENT,
        "prefix cache hits": f"{metrics.prefix_hit_rate:.0%}",
        "$ a million output tokens": dollars(metrics.cost_per_million_tokens),
        "$ a million of all tokens": dollars(metrics.cost_per_million_all_tokens),
        "acceptance": choice.acceptance_source or ABSENT,
    }


def _likely_tokens(choice: Choice) -> str:
    likely, low, high = (
        choice.tokens_per_round_likely,
        choice.tokens_per_round_low,
        choice.tokens_per_round_high,
    )
    return _with_interval(likely, low, high) if likely and low and high else ABSENT


def _chance(choice: Choice) -> str:
    return ABSENT if choice.chance_it_pays is None else chance_in_words(choice.chance_it_pays)


def _with_interval(value: float, low: float, high: float) -> str:
    return f"{value:,.1f} ({low:,.1f}–{high:,.1f})"


def _latency_cells(latencies: Mapping[str, float], plan: Plan) -> Row:
    shown = dict.fromkeys(["ttft", "tpot", *plan.objective.limits])
    return {
        f"p{plan.objective.percentile:g} {LATENCY_NAMES[name]} (ms)": f"{latencies[name]:,.1f}"
        for name in shown
    }
