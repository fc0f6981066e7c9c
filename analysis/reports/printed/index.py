"""The page that shows every figure of `specbranch paper`, with its caption and the assumptions."""

from collections.abc import Iterator, Mapping, Sequence
from html import escape

import pandas as pd

from ...outputs import blank_seal, sealed
from ...paper.published import ASSUMED_CONTEXT, load_paper
from ...prediction.ranking import AS_THE_PAPER_COUNTS, ON_EQUAL_HARDWARE
from ...scenario.catalogs import shipped_gpus
from .. import claims
from ..glossary import PAPER
from ..paper import ASSUMPTIONS
from ..tables import Row
from .exhibit import SUFFIXES, Exhibit, ExhibitCases

_TITLE = "The SpecBranch paper, reproduced"
_STYLE = """
body { font: 16px/1.5 system-ui, sans-serif; max-width: 62rem; margin: 2rem auto; padding: 0 1rem;
  color: #111; background: #fff }
h2 { margin-top: 2.5rem; font-size: 1.25rem } img { zoom: 1.4; max-width: 100% } dt { font-weight: 600 }
dd { margin: 0 0 .5rem } .wide { overflow-x: auto } table { border-collapse: collapse; font-size: 12px }
th, td { border-bottom: 1px solid #ddd; padding: .25rem .45rem; text-align: left; vertical-align: bottom }
h3 { font-size: 1rem; margin-bottom: .2rem } td:first-child { min-width: 16rem }
"""


def index_page(exhibits: Mapping[str, Exhibit], cases: ExhibitCases) -> bytes:
    head = (
        '<meta charset="utf-8"><meta name="viewport" content="width=device-width">'
        f"<title>{_TITLE}</title><style>{_STYLE}</style>"
    )
    body = "\n".join(_body(exhibits, cases))
    page = f'<!doctype html><html lang="en"><head>{head}</head><body>\n{body}\n</body></html>\n'
    return sealed("paper", f"{page}<!-- {blank_seal('paper')} -->\n".encode())


def _body(exhibits: Mapping[str, Exhibit], cases: ExhibitCases) -> Iterator[str]:
    yield f"<h1>{_TITLE}</h1>"
    yield (
        f'<p>In <a href="{PAPER}">SpecBranch</a>, a small model (the draft) forks several guesses, or lanes, '
        "while the large one (the target) checks the last ones. These are the paper's figures as specbranch "
        "reproduces them. <b>None of ours was measured on a GPU:</b> the paper's four pairs are simulated, "
        'and our smaller pairs were measured on two CPU cores. See the <a href="#assumptions">terms '
        "and assumptions</a>.</p>"
    )
    links = (f'<li><a href="#{name}">{escape(one.title)}</a></li>' for name, one in exhibits.items())
    yield f"<ol>{''.join(links)}</ol>"
    for number, (name, one) in enumerate(exhibits.items(), 1):
        files = " · ".join(f'<a href="{name}{suffix}">{suffix[1:].upper()}</a>' for suffix in SUFFIXES)
        yield f'<h2 id="{name}">{number}. {escape(one.title)}</h2>'
        yield f'<img src="{name}.svg" alt="{escape(one.title)}"><p>{escape(one.caption)} {files}</p>'
        yield from (f"<h3>{escape(caption)}</h3>{_table(rows)}" for caption, rows in one.tables.items())
    found = claims.check_claims([case.report for case in cases.ours])
    yield "<h2>The paper's claims, on our pairs</h2>"
    yield f"<p>{escape(claims.claims_sentence(found))} {escape(claims.SCOPE)}</p>"
    yield _table([{"claim": one.title, "verdict": one.verdict, "published": one.published} for one in found])
    yield '<h2 id="assumptions">Terms and assumptions</h2>'
    terms = (f"<dt>{escape(term)}</dt><dd>{escape(text)}</dd>" for term, text in _terms().items())
    yield f"<dl>{''.join(terms)}</dl>"


def _terms() -> dict[str, str]:
    paper = load_paper()
    gpu = shipped_gpus()[paper.gpu]
    return {
        AS_THE_PAPER_COUNTS: "Speed over no speculation on the target's own devices. The draft's is free.",
        ON_EQUAL_HARDWARE: (
            "Speed over no speculation with the same devices in all. PEARL and SpecBranch draft while the "
            "target verifies, so they need a second device. At unit costs each model is assumed to have one, "
            "which halves their speedup. A serial method's models take turns, and can share one."
        ),
        "α, γ and c": (
            "The chance that a draft token is accepted; the draft tokens in a round, at most; and the time "
            "of a target pass ÷ that of a draft step."
        ),
        "unit costs": (
            "A draft step takes 1 and a target pass c, however many tokens or lanes they hold. Nothing else "
            "takes time."
        ),
        "H-RAD": "SpecBranch's small trained network, which predicts how far a draft will be accepted.",
        "published": (
            f"For {paper.hardware}, from {paper.source}. The other values are from published summaries of "
            "the paper. We do not have its full text, so a figure shows only the values that those quote."
        ),
        "the paper's pairs, simulated": (
            f"{ASSUMPTIONS} A tree gets as many nodes a level as SpecBranch gets lanes. How often its "
            "lower-ranked tokens are right is fitted to the shipped traces, and rises with α. Memory is for "
            f"requests of {ASSUMED_CONTEXT} tokens, half of them prompt, with a 16-bit cache. Energy assumes "
            f"{gpu.watts:g} W for a busy GPU and {gpu.idle_watts:g} W for an idle one."
        ),
        "our pairs, measured": (
            "The validation reports that ship with specbranch: real weights, a CPU core for each model, and "
            "each method at the settings that were forecast to be fastest."
        ),
        "our pairs, simulated": "From those reports' recorded acceptance and measured costs.",
    }


def _table(rows: Sequence[Row]) -> str:
    return f'<div class="wide">{pd.DataFrame(rows).to_html(index=False, border=0)}</div>'
