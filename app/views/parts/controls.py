"""Inputs whose values are in the page's address, so that a link, a reload and Back all show the same page.

Streamlit's own binding drops a bad value without a word, and puts an option's label in the address.
"""

from collections.abc import Callable, Mapping, Sequence
from math import isfinite
from typing import Any, TypeVar

import streamlit as st

from ....sim.support.numbers import rounded
from .page import current
from .wording import plain

_Value = TypeVar("_Value")
_UNSET = object()


def current_address() -> dict[str, list[str]]:
    return {key: st.query_params.get_all(key) for key in st.query_params}


def commit(*cleared: str, **changes: list[str]) -> None:
    """Write every control to the address, as one step of the browser's history."""
    writers = current().writers
    written = {key: writers[key](st.session_state[key]) for key in writers if key in st.session_state}
    go_to(current_address() | written | changes | dict.fromkeys(cleared))


def go_to(address: Mapping[str, list[str] | None]) -> None:
    """A key without values is left out."""
    st.query_params.from_dict({key: values for key, values in address.items() if values})


class Controls:
    """Those of a form write the address when it is submitted, and others at each change."""

    def __init__(self, in_form: bool = False) -> None:
        self.in_form = in_form

    def number(
        self,
        label: str,
        key: str,
        default: Any,
        low: float,
        high: float,
        step: float = 1,
        empty: str | None = None,
        **options: Any,
    ) -> Any:
        """It is whole if its `step` is. With a text for when it is `empty`, it may be None."""
        kind = type(step)

        def parse(texts: list[str]) -> float | None:
            if empty and not texts[-1]:
                return None
            value = float(texts[-1])
            if not (isfinite(value) and low <= value <= high and kind(value) == value):
                raise ValueError
            return kind(value)

        noun = "a whole number" if kind is int else "a number"
        allowed = f"{noun} from {rounded(low, 6)} to {rounded(high, 6)}"
        default = None if default is None else kind(default)
        shared = self._bound(label, key, default, parse, _as_texts, allowed, options)
        start: Any = None if empty else "min"
        form = "%d" if kind is int else "%g"
        return st.number_input(label, kind(low), kind(high), start, step, form, placeholder=empty, **shared)

    def text(self, label: str, key: str, default: str = "", lines: bool = False, **options: Any) -> str:
        shared = self._bound(label, key, default, lambda texts: texts[-1], _as_texts, "", options)
        return (st.text_area if lines else st.text_input)(label, **shared) or ""

    def toggle(self, label: str, key: str, default: bool = False, **options: Any) -> bool:
        def parse(texts: list[str]) -> bool:
            return bool(("false", "true").index(texts[-1].lower()))

        shared = self._bound(
            label, key, default, parse, lambda on: [str(on).lower()], "true or false", options
        )
        return st.toggle(label, **shared)

    def choice(
        self,
        label: str,
        key: str,
        values: Sequence[str],
        default: str | None = None,
        empty: str | None = None,
        shown: Callable[[str], str] = str,
        radio: bool = False,
        **options: Any,
    ) -> Any:
        """The first value is the default, unless there is a text for when it is `empty`."""
        default = default if default or empty else values[0]
        values, takes_any = (
            list(dict.fromkeys(filter(None, [*values, default]))),
            options.get("accept_new_options"),
        )

        def parse(texts: list[str]) -> str | None:
            if empty and not texts[-1]:
                return None
            return texts[-1] if takes_any and texts[-1].strip() else _among(values, texts[-1], shown)

        shared = self._bound(label, key, default, parse, _as_texts, "one of those in its list", options)
        _keep_labels_current(key, shown)
        if radio:
            return st.radio(
                label, values, format_func=lambda one: plain(shown(one)), horizontal=True, **shared
            )
        if st.session_state[key] not in (None, *values):
            values.append(st.session_state[key])
        return st.selectbox(label, values, None if empty else 0, shown, placeholder=empty, **shared)

    def several(
        self,
        label: str,
        key: str,
        values: Sequence[str],
        empty: str,
        default: Sequence[str] = (),
        shown: Callable[[str], str] = str,
        **options: Any,
    ) -> list[str]:
        values = list(dict.fromkeys([*values, *default]))

        def parse(texts: list[str]) -> list[str]:
            return list(dict.fromkeys(_among(values, text, shown) for text in texts if text))

        shared = self._bound(
            label, key, list(default), parse, lambda some: some or [""], "in its list", options
        )
        _keep_labels_current(key, shown)
        return st.multiselect(label, values, format_func=shown, placeholder=empty, **shared)

    def button(self, label: str, **options: Any) -> bool:
        """A click just after an edit may come before the browser has heard of the new address."""
        return (st.form_submit_button if self.in_form else st.button)(label, on_click=commit, **options)

    def _bound(
        self,
        label: str,
        key: str,
        default: _Value,
        parse: Callable[[list[str]], _Value],
        write: Callable[[_Value], list[str]],
        allowed: str,
        options: dict[str, Any],
    ) -> dict[str, Any]:
        """Give a widget the address's value, and return its arguments.

        Of the `options`, `flag` is the one that messages name it by, and a change `clears` other keys.
        """
        page, value, cleared = current(), default, options.pop("clears", ())
        if texts := st.query_params.get_all(key):
            try:
                value = parse(texts)
            except ValueError:
                asked = f"The address gives “{', '.join(texts)[:80]}” for “{label}”, which must be {allowed}."
                used = f"{default} is used" if default not in (None, "", []) else "It is left empty"
                page.notices.warning(plain(f"{asked} {used}. Set it here, or correct the address."))
        # Setting a value that it has already would undo what the user is typing. But a control whose code
        # has yet to reach the browser gets only the last run's message, and is empty unless that sets it.
        is_drawn = key in page.writers and key in page.loaded
        if not is_drawn or st.session_state.get(key, _UNSET) != value:
            st.session_state[key] = value
        page.writers[key] = lambda now: None if now == default else write(now)
        page.labels[options.pop("flag", f"--{key.replace('_', '-')}")] = label
        return options | {"key": key} | ({} if self.in_form else {"on_change": commit, "args": cleared})


def _keep_labels_current(key: str, shown: Callable[[str], str]) -> None:
    """The browser knows a choice by its label, so one that was renamed must be set again."""
    value = st.session_state[key]
    labels = {one: shown(one) for one in (value if isinstance(value, list) else [value]) if one is not None}
    if any(labels.get(one, label) != label for one, label in current().chosen.get(key, {}).items()):
        st.session_state[key] = value
    current().chosen[key] = labels


def _as_texts(value: Any) -> list[str]:
    return [
        "" if value is None else str(value).removesuffix(".0") if isinstance(value, float) else str(value)
    ]


def _among(values: Sequence[str], text: str, shown: Callable[[str], str]) -> str:
    """Earlier releases put the label in the address, and some as Markdown."""
    for value in values:
        if text in (value, shown(value), plain(value)):
            return value
    raise ValueError


ask = Controls()
