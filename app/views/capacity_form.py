"""The capacity page's inputs. They start from a scenario, and the address holds what differs from it."""

from collections.abc import Callable, Sequence
from functools import cache
from math import isfinite
from pathlib import Path
from typing import Any

import streamlit as st

from ...analysis.capacity.question import MAX_GPUS, Question
from ...analysis.evidence.tasks import MIXED, TASK_KINDS
from ...analysis.options import (
    ConversationOptions,
    Declaration,
    HostCacheOptions,
    PrefixOptions,
    ServingOptions,
    declared,
)
from ...analysis.reports.glossary import TERMS
from ...analysis.scenario.catalogs import find_gpu, full_name, load_architecture, load_gpus
from ...analysis.scenario.drafters import DRAFTER_NAMES
from ...sim.costs.constants import ENGINE_NAMES
from ...sim.costs.model_catalog import catalogued_models, short_name
from ...sim.profiles.store import pair_names
from ...sim.support.errors import InputError
from ...sim.support.numbers import rounded
from . import scenarios
from .capacity_files import Start, ask_for_files
from .parts.controls import Controls
from .parts.page import current
from .parts.wording import plain, without_folders

TARGET = "meta-llama/Llama-3.3-70B-Instruct"
MODEL_HELP = "Type to search the catalog, or enter any name on the Hugging Face hub."
_USUAL = Question(target=TARGET, rate=20, input_tokens=175, output_tokens=150, ttft_ms=500, tpot_ms=40)
_OWN_GPU = {
    "memory_gib": "Memory (GiB)",
    "bandwidth_gb_s": "Bandwidth (GB/s)",
    "tflops": "Dense bfloat16 TFLOPS",
    "watts": "Watts",
    "price": "$ an hour",
}
_LONGEST_MS, _SMALLEST = 1e9, 1e-3
_FROM_FILES = "as in your files"


@cache
def offered_targets() -> list[str]:
    """The catalog also has draft heads, which nobody serves alone."""
    names = [one for one in catalogued_models() if not load_architecture(one).reads_target_states]
    return sorted(names, key=lambda name: (name != TARGET, short_name(name).lower()))


def model_label(model: str) -> str:
    return short_name(model) if model in catalogued_models() else without_folders(model)


def ask_question(opened: Path | None) -> tuple[Question, bool]:
    """Also whether Plan was just pressed. A scenario's buttons act here, before any search."""
    with st.sidebar:
        files = ask_for_files(opened, _USUAL)
        with st.form("question", border=False):
            form = _Form(files)
            is_asked = form.controls.button("Plan", type="primary", width="stretch")
            form.ask()
            form.changes["name"], action = scenarios.ask_to_keep(form.controls, files.question.name, opened)
        if others := form.without_a_control():
            st.caption(plain(without_folders(f"The scenario also sets: {others}.")))
    question = form.question()
    if question.requests:
        st.sidebar.caption("This is a batch job, so the rate and the latency limits are set aside.")
    if action:
        scenarios.carry_out(action, question, opened)
    return question, is_asked


class _Form:
    """A field keeps the scenario's own value until its control changes, since not every value fits one."""

    def __init__(self, files: Start) -> None:
        self.files, self.start, self.trace = files, files.question, files.trace
        self.controls = Controls(in_form=True)
        self.changes: dict[str, Any] = {}
        self.shown = {"name", "imports", "log_gamma", "format_version"}

    def question(self) -> Question:
        fields = dict(self.start) | self.changes
        if fields["requests"]:  # these controls always hold something, and their help says so
            fields |= dict.fromkeys(("rate", "trough_rate", "ttft_ms", "tpot_ms", "e2e_ms"))
        if fields["trough_rate"]:
            fields["rate"] = self._peak(fields["trough_rate"], fields["rate"])
        if self.changes.get("pair"):
            fields |= {"target": fields["target"] if self.files.config else None, "draft": ()}
        return Question.checked(**fields)

    def _peak(self, trough: float, rate: float | None) -> float:
        """An empty “Requests/s” stands for the trace's own."""
        if rate is None and self.trace and isfinite(self.trace.traffic.rate):
            rate = float(f"{self.trace.traffic.rate:.6g}")
        if rate is None:
            raise InputError("“Requests/s in the quietest hour” needs the day's peak. Give “Requests/s”.")
        if trough > rate:
            raise InputError(
                f"“Requests/s in the quietest hour” cannot be more than the day's peak of {rounded(rate)}."
            )
        return rate

    def without_a_control(self) -> str:
        given = self.start.model_dump(mode="json", exclude_defaults=True, exclude=self.shown)
        return "; ".join(f"{name.replace('_', ' ')} {value}" for name, value in given.items())

    def ask(self) -> None:
        self._models()
        self._traffic()
        limit = {"low": _SMALLEST, "high": _LONGEST_MS, "empty": "no limit"}
        self._number("ttft_ms", "Limit on time to first token (ms)", "ttft", step=50.0, **limit)
        self._number("tpot_ms", "Limit on time per token (ms)", "tpot", step=5.0, **limit)
        with st.expander("Batch job"):
            self._job()
        with st.expander("Conversations and prefix cache"):
            self._options(*declared(ConversationOptions, PrefixOptions, HostCacheOptions), "router")
        with st.expander("Drafts"):
            self._drafts()
        with st.expander("Engine and precision"):
            self._serving()
        with st.expander("GPUs and prices"):
            self._hardware()
        with st.expander("More"):
            self._number("e2e_ms", "Limit on a whole request (ms)", "e2e", step=100.0, **limit)
            self._others()

    def _take(self, name: str, value: Any, default: Any, stored: Any = None) -> None:
        self.shown.add(name)
        if value != default:
            self.changes[name] = value if stored is None else stored

    def _number(self, name: str, label: str, key: str | None = None, **options: Any) -> None:
        default, flag = getattr(self.start, name), f"--{name.replace('_', '-')}"
        self._take(name, self.controls.number(label, key or name, default, flag=flag, **options), default)

    def _choice(
        self, name: str, label: str, values: Sequence[str], key: str | None = None, **options: Any
    ) -> None:
        default, flag = getattr(self.start, name), f"--{name.replace('_', '-')}"
        self._take(
            name, self.controls.choice(label, key or name, values, default, flag=flag, **options), default
        )

    def _several(
        self, name: str, label: str, values: Sequence[str], empty: str, shown: Callable[[Any], str] = str
    ) -> None:
        default = list(map(str, getattr(self.start, name)))
        self._take(name, self.controls.several(label, name, values, empty, default, shown), default)

    def _models(self) -> None:
        if config := self.files.config:
            self.shown.add("target")
            st.text_input("Model", config.name, disabled=True, help="Remove this file to choose another.")
            return
        self._choice(
            "target",
            "Model",
            [*map(full_name, self.files.models), *offered_targets()],
            empty=None if self.start.target else _FROM_FILES,
            shown=model_label,
            accept_new_options=True,
            help=MODEL_HELP,
        )

    def _drafts(self) -> None:
        self._several(
            "drafter", "Kinds of draft", list(DRAFTER_NAMES), "all that it has", DRAFTER_NAMES.__getitem__
        )
        drafts = ",".join(self.start.draft)
        about = "Draft models or heads, named as the model is, with commas between them."
        typed = self.controls.text("Drafts", "draft", drafts, placeholder="the usual ones", help=about)
        self._take("draft", typed, drafts)
        alpha = self.start.alpha.get("*")
        typed = self.controls.number(
            "Acceptance", "alpha", alpha, 0, 1, 0.05, "yours or published", help=TERMS["α"]
        )
        self._take("alpha", typed, alpha, {} if typed is None else {"*": typed})
        self.shown -= {"alpha"} if self.start.alpha.keys() - {"*"} else set()

    def _traffic(self) -> None:
        rate: dict[str, Any] = {"low": 1e-6, "high": 1e7, "step": 1.0}
        if self.trace:
            # The rate has a key of its own here, so that one which was typed before does not stretch it.
            own = rounded(self.trace.traffic.rate)
            about = "The trace gives the rate and the lengths. Type another rate to stretch it to that."
            self._number("rate", "Requests/s", "stretch_to", empty=f"the trace's {own}", help=about, **rate)
            st.caption(
                f"From the trace: {self.trace.mean_input_tokens:,.0f} tokens in a prompt, and "
                f"{self.trace.mean_output_tokens:,.0f} in an answer."
            )
        else:
            self._number("rate", "Requests/s", empty="none", **rate)
            length = {"low": 1, "high": 100_000, "step": 1.0, "empty": _FROM_FILES}
            self._number("input_tokens", "Tokens in a prompt, on average", "input", **length)
            self._number("output_tokens", "Tokens in an answer, on average", "output", **length)
        about = "With this, Requests/s is the day's peak, and each hour gets its own replicas."
        label = "Requests/s in the quietest hour"
        self._number("trough_rate", label, "trough", empty="the same all day", help=about, **rate)
        self._choice(
            "task",
            "Kind of traffic",
            list(TASK_KINDS),
            empty=TASK_KINDS[MIXED],
            shown=lambda one: TASK_KINDS.get(one, one),
            accept_new_options=True,
            help=f"{TERMS['kind of traffic']} You may also type a benchmark, such as gsm8k.",
        )
        self._declared("temperature", declared(ServingOptions)["temperature"])

    def _serving(self) -> None:
        self._several("tp", "GPUs in a replica", ["1", "2", "4", "8", "16"], "any")
        self._options("dp_attention", "separate_prefill", *declared(ServingOptions))
        only = self.controls.toggle("Only what the serving engine can run", "vllm_only", self.start.vllm_only)
        self._take("vllm_only", only, self.start.vllm_only)

    def _job(self) -> None:
        about = (
            "All are sent at once, as RL rollouts are. The rate and the latency limits are then set aside."
        )
        self._number("requests", "Requests in the job", low=1, high=10**10, empty="no job", help=about)
        about = "Without one, the job gets all of “GPUs, at most”."
        self._number(
            "deadline_hours", "Deadline (hours)", low=_SMALLEST, high=1e6, step=1.0, empty="none", help=about
        )
        self._number(
            "max_output_tokens", "Tokens in an answer, at most", low=1, high=10**7, empty="the context"
        )

    def _options(self, *names: str) -> None:
        """Those that have no control yet."""
        options = declared(Question)
        for name in names:
            if name not in self.shown:
                self._declared(name, options[name])

    def _declared(self, name: str, option: Declaration) -> None:
        shared: dict[str, Any] = {"empty": option.unset, "help": plain(option.about)}
        if option.kind is bool:
            default = {True: "on", False: "off"}.get(getattr(self.start, name))
            self._take(
                name, self.controls.choice(option.label, name, ["on", "off"], default, **shared), default
            )
        elif option.kind is str:
            self._choice(
                name, option.label, option.choices, shown=lambda one: ENGINE_NAMES.get(one, one), **shared
            )
        else:
            low = option.limits.get("ge", _SMALLEST)
            step = 1 if option.kind is int else 0.05 if option.limits["le"] <= 100 else 1.0
            self._number(name, option.label, low=low, high=option.limits["le"], step=step, **shared)

    def _hardware(self) -> None:
        start, gpus = self.start, load_gpus(self.start.hardware)
        self._several("gpu", "GPUs to try", list(gpus), "all")
        given = {find_gpu(name, gpus) or name: price for name, price in start.price.items()}
        before = {name: given.get(name, given.get("*", gpu.price)) for name, gpu in gpus.items()}
        prices = {
            name: self.controls.number(plain(f"{name} ($ an hour)"), f"price-{name}", price, 1e-6, 1e9, 0.1)
            for name, price in before.items()
        }
        self._take(
            "price",
            prices,
            before,
            given | {name: one for name, one in prices.items() if one != before[name]},
        )
        current().labels["--price"] = "GPUs and prices"
        st.caption("A GPU of your own")
        self._own_gpu()
        self._choice("measured_gpu", "GPU of your runs or profile", list(gpus), "measured", empty="not given")

    def _own_gpu(self) -> None:
        start = self.start
        before = {name: start.hardware.get("own", {}).get(name) for name in _OWN_GPU}
        own = {
            name: self.controls.number(label, name, before[name], 1e-6, 1e9, 1.0, "none", flag=f"own {name}")
            for name, label in _OWN_GPU.items()
        }
        typed = {
            name: value for name, value in (start.hardware.get("own", {}) | own).items() if value is not None
        }
        hardware = {name: one for name, one in (start.hardware | {"own": typed}).items() if one}
        self._take("hardware", own, before, hardware)
        self.shown -= {"hardware"} if start.hardware.keys() - {"own"} else set()
        chosen = self.changes.get("gpu", start.gpu)
        if typed and chosen and "own" not in start.hardware:
            self.changes["gpu"] = [*chosen, "own"]

    def _others(self) -> None:
        self._number("percentile", "Percentile of the limits", low=1, high=99.9, step=1.0)
        about = "The objective must also be met with this share more traffic."
        self._number("headroom", "Headroom", low=0, high=1, step=0.01, help=about)
        self._number("burstiness", "Burstiness", low=0.001, high=1e6, step=0.1, help=TERMS["burstiness"])
        self._number(
            "max_concurrency", "Requests in flight, at most", "concurrency", low=1, high=10**6, empty="any"
        )
        self._number("max_gpus", "GPUs, at most", low=1, high=MAX_GPUS)
        self._choice("pair", "Models and costs from a profile", pair_names(), empty="none")
