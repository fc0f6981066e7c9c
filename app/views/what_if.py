"""Every method at an acceptance and a draft speed that the user makes up."""

from typing import Any

import streamlit as st

from ...analysis.commands.predicting import Prediction, predict
from ...analysis.jobs.command_line import command_line
from ...analysis.prediction import what_if
from ...analysis.prediction.method_map import SERVERS, MapCell, MethodMap
from ...analysis.prediction.ranking import AS_THE_PAPER_COUNTS, BREAK_EVEN, ON_EQUAL_HARDWARE, recommended_of
from ...analysis.reports import figures, marks, tables
from ...analysis.reports.glossary import TERMS, capitalized
from ...sim.costs.tables import Costs
from ...sim.methods.base import MAX_GAMMA, Method, Setting
from ...sim.methods.keywords import explanation, split_settings
from ...sim.methods.lookup import method_argument, method_named, plain_name
from ...sim.methods.settings import Choices
from ...sim.methods.table import SETTINGS
from .parts import display
from .parts.controls import ask
from .parts.page import page
from .parts.wording import plain

_INTRODUCTION = """
Two numbers decide most of the gain: how often your model (the **target**) accepts a token that the small
model (the **draft**) has guessed, and how much faster the draft is. Make them up, and compare the methods.
"""
_LONGEST_DRAWN = 24
_CLEAR_GAIN = 1.05
_TRACE_SECONDS_PER_STEP = 0.001
_SERVERS = {str(server): server for server in SERVERS}


def show() -> None:
    with page("What if?", _INTRODUCTION, ("target",)):
        with st.sidebar:
            options, on_map = _ask()
        with st.spinner("Simulating"):  # the first call compiles
            prediction, at_best = _predicted(options), _predicted(options | {"gamma": None})
        alpha, c = options["alpha"], options["latency_ratio"]
        _answer(prediction, at_best, options["gamma"], on_map)
        display.notes(prediction.notes)
        methods = [method_argument(method_named(name)) for name in options["method"]]
        brief = {"method": methods, "round_overhead": options["round_overhead"] or None}
        command = command_line("predict", options | brief)
        display.carry(command)
        display.chart(marks.prediction_figure(prediction), "Each method at unit costs")
        display.table(tables.ranking_table(prediction), "ranking")
        display.repeat_with(command)

        display.section(f"What wins on {on_map['server']}")
        place = st.container()
        _show_curves(prediction, options)
        with st.expander("Every figure"):
            display.table(tables.transposed(tables.prediction_table(prediction)), "prediction")
        # It is drawn last because it is the slowest part, when it has to be worked out again.
        with place, st.spinner("Simulating the map"):
            _show_map(on_map, alpha, c, command)


def _show_map(on_map: dict[str, Any], alpha: float, c: float, command: str) -> None:
    first, other = ON_EQUAL_HARDWARE, AS_THE_PAPER_COUNTS
    if not (on_map["per_gpu"] or on_map["shared"]):
        first, other = other, first
    cells = _cells(on_map)
    below = f", and in brackets {other}" if any(one.has_two_speedups for one in cells) else ""
    about = (
        f"Each cell has the best method at its best draft length, with its speedup {first}{below}. It is "
        "simulated for one request at a time, at the costs that we estimate for these GPUs. A lead of under "
        "3% goes to the simpler method."
    )
    display.carry(f"{about} The methods, and the α and c of the framed cell, are those of: {command}")
    display.chart(figures.map_figure(cells, alpha, c), f"What wins on {on_map['server']}")
    display.caption(f"{about} The frame marks the cell nearest to your two numbers.")


def _ask() -> tuple[dict[str, Any], dict[str, Any]]:
    """`predict`'s arguments, and the map's."""
    alpha = ask.number("Acceptance (α)", "alpha", 0.8, 0, 1, 0.05, help=TERMS["α"])
    c = ask.number(
        "Times as fast, the draft (c)", "c", 8, 0.1, 1000, 1.0, help=TERMS["c"], flag="--latency-ratio"
    )
    is_open = ask.toggle("Find the best draft length", "best_gamma")
    gamma = ask.number(
        "Draft length (γ)", "gamma", 6, 1, MAX_GAMMA, help=TERMS["draft length"], disabled=is_open
    )
    # A method without a draft depends on none of these.
    offered = [name for name in display.offered_methods() if method_named(name).uses_draft]
    chosen = ask.several("Methods", "methods", offered, "all", shown=plain_name, flag="--method")
    methods = ["ar", *(name for name in offered if name in (chosen or offered))]
    with st.expander("The methods' own settings"):
        settings, _ = split_settings(_ask_for_settings(offered), methods)
    with st.expander("Hardware", expanded=True):
        server = ask.choice("GPUs of the map", "server", list(_SERVERS))
        shared = ask.toggle("The models share one device", "shared", help="Then they take turns.")
        per_gpu = ask.toggle(
            f"Rank the map {ON_EQUAL_HARDWARE}",
            "per_device",
            True,
            disabled=shared,
            help=f"A parallel method needs one more GPU. Off, that GPU is free, {AS_THE_PAPER_COUNTS}.",
        )
        overhead = ask.number("Cost of a round, in draft steps", "overhead", 0, 0, 1000, 0.5)
    options = {"alpha": alpha, "latency_ratio": c, "gamma": None if is_open else gamma, "method": methods}
    options |= settings | {"round_overhead": overhead, "shared_device": shared}
    on_map = {"server": server, "overhead": overhead, "shared": shared, "per_gpu": per_gpu}
    return options, on_map | {"methods": methods, "settings": settings}


def _ask_for_settings(methods: list[str]) -> dict[str, Any]:
    """A control for each setting but γ, under the methods that read it."""
    declared: dict[str, Setting] = {}
    readers: dict[str, list[type[Method]]] = {}
    for method in map(method_named, methods):
        for name, one in (method.settings | ({"hrad": method.hrad} if method.takes_hrad() else {})).items():
            if name != "gamma":
                declared.setdefault(name, one)
                readers.setdefault(name, []).append(method)
    values: dict[str, Any] = {}
    for group in dict.fromkeys(map(tuple, readers.values())):
        display.caption(f"For {', '.join(one.plain_name for one in group)}")
        values |= {name: _control(name, declared[name]) for name in declared if tuple(readers[name]) == group}
    return values


def _control(name: str, setting: Setting) -> Any:
    symbol = setting.symbol or name
    label = plain(f"{capitalized(setting.title)} ({symbol})" if setting.title else capitalized(symbol))
    key, about = name if name in SETTINGS else f"own_{name}", plain(explanation(name, setting))
    if setting.kind is bool:
        return ask.toggle(label, key, True, help=about)
    step = 1 if setting.kind is int else float(setting.high - setting.low) / 20
    empty = "the best" if setting.default is None else f"{setting.default:g}"
    return ask.number(label, key, setting.slider, setting.low, setting.high, step, empty, help=about)


@st.cache_resource(max_entries=128, show_spinner=False)
def _predicted(options: dict[str, Any]) -> Prediction:
    return predict(**options)


def _answer(prediction: Prediction, at_best: Prediction, gamma: int | None, on_map: dict[str, Any]) -> None:
    """Neither a poor draft length nor a small server must pass for a verdict on speculation."""
    (mapped,) = MethodMap(**_map_arguments(on_map)).best(prediction.alpha, [prediction.latency_ratio])
    ours, best = (recommended_of(one.ranking) for one in (prediction, at_best))
    better = f"{best.in_words} gives at most {best.equal_hardware_speedup:.2f}× {ON_EQUAL_HARDWARE}"
    if ours.equal_hardware_speedup < BREAK_EVEN <= best.equal_hardware_speedup:
        display.answer(f"A draft length of {gamma} loses here, but another pays: {better}.", "")
    elif ours.equal_hardware_speedup < BREAK_EVEN and mapped.settings.method != "ar":
        display.answer(
            "It depends on your GPUs.", f"At unit costs, and {ON_EQUAL_HARDWARE}, no draft length pays."
        )
    else:
        display.answer(prediction.verdict)
        if best.equal_hardware_speedup > _CLEAR_GAIN * ours.equal_hardware_speedup:
            display.say(f"Another draft length does better: {better}.")
    display.say(_on_real_gpus(mapped, on_map))


def _on_real_gpus(best: MapCell, on_map: dict[str, Any]) -> str:
    opening = f"That is for a target on one device. For {on_map['server']}, as in the map below,"
    if best.settings.method == "ar":
        return f"{opening} no method gains 3% or more."
    more = ", with one more GPU for the draft" if best.has_two_speedups else ""
    return f"{opening} {best.settings.in_words} would give about {figures.cell_speedups(best)}{more}."


def _show_curves(prediction: Prediction, options: dict[str, Any]) -> None:
    alpha, c = options["alpha"], options["latency_ratio"]
    costs = Costs.unit(c, options["round_overhead"], options["shared_device"])
    gamma = options["gamma"] or recommended_of(prediction.ranking).gamma or 1
    left, right = st.columns(2)
    with left:
        display.section("At another acceptance")
        speedups = what_if.speedups_by_alpha(prediction.results, costs)
        display.chart(figures.alpha_figure(speedups, alpha, costs.device_ratio), "Speedup by acceptance")
    with right:
        display.section("At another length, in theory")
        display.chart(
            figures.gamma_figure(alpha, c, gamma, max(gamma, _LONGEST_DRAWN)),
            "Speedup by draft length, in theory",
        )
    display.section(f"Writing the same {what_if.TIMELINE_TOKENS} tokens")
    free = "" if options["shared_device"] else f" The draft's device is free here, {AS_THE_PAPER_COUNTS}."
    display.caption(
        f"The shortest is the fastest, in this one simulated sample. A last round may give a few more.{free}"
    )
    runs = what_if.short_runs(prediction.results, costs, alpha)
    display.chart(
        figures.timeline_figure(runs, what_if.TIMELINE_TOKENS, "draft steps"),
        f"Timelines of {what_if.TIMELINE_TOKENS} tokens",
    )
    display.offer_chrome_trace(runs, _TRACE_SECONDS_PER_STEP)


def _map_arguments(on_map: dict[str, Any]) -> dict[str, Any]:
    return {
        "methods": on_map["methods"],
        "choices": Choices.checked(**on_map["settings"]),
        "server": _SERVERS[on_map["server"]],
        "round_overhead": on_map["overhead"],
        "shared_device": on_map["shared"],
        "per_gpu": on_map["per_gpu"],
    }


@st.cache_resource(max_entries=64, show_spinner=False)
def _cells(on_map: dict[str, Any]) -> list[MapCell]:
    return MethodMap(**_map_arguments(on_map)).cells()
