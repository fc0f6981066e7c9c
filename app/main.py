"""The Streamlit app: `specbranch app`, or `streamlit run app/main.py`."""

import streamlit as st

# An emoji, because a Material icon here would be fetched from Google.
st.set_page_config(page_title="specbranch", page_icon="🌿", layout="wide")

try:
    # Streamlit runs this file as a script, so it cannot import relatively.
    from specbranch.app.views import capacity, claims, measure, pairs, parallel_wins, start, what_if
except ModuleNotFoundError as error:
    st.error(f"{error.name} is not installed here. In the clone, run `make run`, or `pip install -e .`")
    st.stop()

pages: dict[str, st.Page] = {
    "start": st.Page(lambda: start.show(pages), title="Start", url_path="start", default=True),
    "capacity": st.Page(capacity.show, title="Capacity", url_path="capacity"),
    "what-if": st.Page(what_if.show, title="What if", url_path="what-if"),
    "pairs": st.Page(pairs.show, title="Pairs", url_path="pairs"),
    "claims": st.Page(claims.show, title="The paper's claims", url_path="claims"),
    "wins": st.Page(parallel_wins.show, title="Where it wins", url_path="wins"),
    "measure": st.Page(measure.show, title="Measure", url_path="measure"),
}
st.navigation(list(pages.values()), position="top").run()
