"""What the app and the HTML report share in a browser: terms that explain themselves, and charts as SVG."""

import json
from collections.abc import Callable
from functools import cache
from importlib.resources import files
from urllib.parse import quote

import plotly.graph_objects as go

from ...sim.support.files import slug
from .glossary import TERMS, term_pattern, with_terms

# A term is a link, because Streamlit's tables take Markdown and no HTML, and a link takes the focus.
TERM_PREFIX = "#term="
SVG_BUTTON = '<button type="button" class="download-svg">Download SVG</button>'
STYLE = f"""
a[href^="{TERM_PREFIX}"] {{
    color: inherit !important; cursor: help; text-decoration: underline dotted #8C8C8C 1px !important;
    text-underline-offset: .2em
}}
#term-tip {{
    position: fixed; z-index: 2000000; width: max-content; max-width: min(22rem, 100vw - 12px);
    box-sizing: border-box; padding: .5rem .7rem; border: 1px solid #8C8C8C; border-radius: .4rem;
    background: #262730; color: white; font: 14px/1.4 system-ui, sans-serif
}}
#term-tip div + div {{ margin-top: .4rem }}
.download-svg {{
    border: 0; padding: .3rem 0; background: none; color: inherit; cursor: pointer; font-size: 14px
}}
.download-svg:hover {{ text-decoration: underline }}
@media print {{ .download-svg, #term-tip {{ display: none }} }}
"""


@cache
def script(terms: tuple[str, ...] = tuple(TERMS)) -> str:
    meanings = {term: TERMS[term] for term in terms}
    settings = json.dumps({"terms": meanings, "pattern": term_pattern(terms).pattern, "prefix": TERM_PREFIX})
    source = files(__package__).joinpath("in_browser.js").read_text(encoding="utf-8")
    # No text may look like a tag.
    settings = settings.replace("<", "\\u003c")
    return f"<script>({source})({settings})</script>"


def linked(text: str, escaped: Callable[[str], str], link: str, explained: set[str]) -> str:
    """Each term that is not yet `explained` becomes a `link`, a format with `words` and `href`."""
    parts = []
    for words, term in with_terms(text):
        if term and term not in explained:
            explained.add(term)
            parts.append(link.format(words=escaped(words), href=TERM_PREFIX + quote(term, safe="")))
        else:
            parts.append(escaped(words))
    return "".join(parts)


def for_download(figure: go.Figure, title: str | None, inputs: str) -> go.Figure:
    """With what its SVG file says of it. Without a `title`, it is named after its axes."""
    axes = (figure.layout.yaxis.title.text, figure.layout.xaxis.title.text)
    title = title or " by ".join(filter(None, axes)).replace("<br>", " ") or "chart"
    return figure.update_layout(meta={"title": title, "file": f"{slug(title)}.svg", "inputs": inputs})
