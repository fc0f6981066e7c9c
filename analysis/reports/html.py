"""A validation report as one HTML file, which needs no network and no specbranch to open."""

from collections.abc import Iterator
from html import escape

import plotly.graph_objects as go
from plotly.offline import get_plotlyjs

from ..outputs import blank_seal, sealed
from ..validation.comparison import replay_of
from ..validation.report import ValidationReport
from . import figures, in_browser, marks, tables, under_load
from .accuracy import answer_of
from .glossary import PAPER, with_terms
from .tables import Row

_ROUNDS_SHOWN = 14
_STYLE = """
body { font: 16px/1.5 system-ui, sans-serif; max-width: 80rem; margin: 2rem auto; padding: 0 1rem }
table { border-collapse: collapse; display: block; overflow-x: auto; font-size: 14px }
th, td { border-bottom: 1px solid #ddd; padding: .3rem .6rem; text-align: left }
figure { margin: 1rem 0 }
pre { white-space: pre-wrap; overflow-wrap: anywhere; background: #f4f4f4; padding: .8rem }
.note { background: #fff6d6; padding: .5rem .8rem }
figure .download-svg { text-decoration: underline }
@media (max-width: 640px) {
    h1 { font-size: 1.5rem }
    h2 { font-size: 1.15rem }
    th, td { padding: .3rem; font-size: 12px }
    td { white-space: nowrap }
}
"""
# The page runs its own scripts and loads nothing.
_POLICY = (
    "default-src 'none'; script-src 'unsafe-inline' 'unsafe-eval'; style-src 'unsafe-inline'; img-src "
    "data: blob:"
)


def html_report(report: ValidationReport) -> str:
    head = (
        '<meta charset="utf-8"><meta name="viewport" content="width=device-width, initial-scale=1">'
        f'<meta http-equiv="Content-Security-Policy" content="{_POLICY}">'
        f"<title>{escape(report.measurement.label)}</title><style>{_STYLE}{in_browser.STYLE}</style>"
        f"<script>{get_plotlyjs()}</script>"
    )
    content = "".join(_body(report))
    terms = tuple(sorted({term for _, term in with_terms(content) if term}))
    body = f"{content}{in_browser.script(terms)}<!-- {blank_seal('report')} -->"
    page = f'<!doctype html><html lang="en"><head>{head}</head><body>{body}</body></html>\n'
    return sealed("report", page.encode(errors="xmlcharrefreplace")).decode()


def _body(report: ValidationReport) -> Iterator[str]:
    measurement = report.measurement

    def chart(figure: go.Figure, title: str) -> str:
        return _chart(in_browser.for_download(figure, f"{title}: {measurement.label}", measurement.command))

    yield f"<h1>{escape(measurement.label)}</h1>"
    headline, rest = answer_of(report)
    yield _element("h2", headline)
    yield _element("p", f"{rest} {tables.conditions_sentence(report)}")
    yield from (f'<p class="note">{escape(note)}</p>' for note in report.notes)
    yield chart(marks.comparison_figure(report), "Speedups")
    yield _table(tables.outcome_table(report))
    yield _element("p", tables.noise_sentence(report))
    comparisons = tables.comparison_tables(report)
    yield from (_element("h3", caption) + _table(rows) for caption, rows in comparisons.items())
    if report.under_load:
        yield _element("h3", under_load.UNDER_LOAD)
        yield _element("p", f"{under_load.load_sentence(report)} {under_load.CAPTION}")
        yield chart(under_load.load_figure(report), "Throughput under load")
        for make in (under_load.break_even_table, under_load.load_table, under_load.latency_table):
            yield from map(_table, filter(None, [make(report)]))
    for result in report.results:
        if result.method != "ar":
            runs = {
                "simulated (replay)": replay_of(measurement, result.method).runs[0],
                measurement.evidence: measurement.runs(result.method)[0],
            }
            yield f"<h3>{escape(f'{result.plain_name} ({result.describe()})')}</h3>"
            yield chart(figures.timeline_figure(runs, _ROUNDS_SHOWN, "s"), f"Timeline of {result.plain_name}")
            yield _table(tables.metrics_table(result, measurement.is_scripted))
    yield _element("h3", "Measured costs, and how to repeat this")
    yield chart(figures.cost_figure(measurement.costs), "Measured costs")
    yield f"<pre>{escape(measurement.command)}</pre>"
    yield _element("p", tables.provenance_sentence(report))
    yield f'<p>SpecBranch is from <a href="{PAPER}">arXiv 2506.01979</a>.</p>'


def _element(tag: str, text: str, explained: set[str] | None = None) -> str:
    link = '<a href="{href}">{words}</a>'
    return (
        f"<{tag}>{in_browser.linked(text, escape, link, set() if explained is None else explained)}</{tag}>"
    )


def _chart(figure: go.Figure) -> str:
    figure.update_layout(template="plotly_white")
    drawn = figure.to_html(full_html=False, include_plotlyjs=False, config={"displayModeBar": False})
    return f"<figure>{drawn}{in_browser.SVG_BUTTON}</figure>"


def _table(rows: list[Row]) -> str:
    names, explained = (
        [name for name in rows[0] if any(row[name] != tables.ABSENT for row in rows)],
        set[str](),
    )
    head = "".join(_element("th", name) for name in names)
    body = "".join(
        f"<tr>{''.join(_element('td', row[name], explained) for name in names)}</tr>" for row in rows
    )
    return f"<table><tr>{head}</tr>{body}</table>"
