"""Pieces that the pages share."""

import re
from collections.abc import Iterable

import pandas as pd
import streamlit as st

from ...analysis.tables import Row

TIMELINE_HELP = (
    "In each round the target verifies the trunk while the draft works ahead. A bubble is time spent "
    "waiting. Rolled-back work drafted tokens that were never committed."
)


def plain(text: str) -> str:
    """Escape text that may come from a user's file, so that Markdown shows it as it is."""
    return re.sub(r"([\\`*_\[\]<>$~#|:])", r"\\\1", text)


def answer(sentence: str) -> None:
    st.markdown(f"#### {plain(sentence)}")


def table(rows: list[Row]) -> None:
    st.dataframe(pd.DataFrame(rows), hide_index=True, height="content")


def warnings(notes: Iterable[str]) -> None:
    for note in notes:
        st.warning(plain(note))
