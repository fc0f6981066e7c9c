"""The style of a printed page, and a figure as a file that has the same bytes every time."""

import io
from collections.abc import Callable, Sequence
from typing import Any

import matplotlib.style
from matplotlib.figure import Figure

from ...outputs import Kind, blank_seal, sealed

COLUMN, TWO_COLUMNS = 3.3, 6.75  # inches
_STYLE: dict[Any, Any] = {
    # STIX comes with matplotlib. An SVG viewer that lacks it takes another font of Times' widths.
    "font.family": "serif",
    "font.serif": ["STIXGeneral", "Times New Roman", "Times", "Liberation Serif"],
    "font.size": 8,
    "axes.titlesize": 8.5,
    "figure.titlesize": 8.5,
    "figure.labelsize": 8,
    "text.parse_math": False,  # a user's name may hold dollar signs
    "svg.fonttype": "none",
    "svg.hashsalt": "specbranch",
    "pdf.fonttype": 42,  # publishers refuse Type 3 fonts
    "savefig.dpi": 300,
    "figure.constrained_layout.use": True,
    "axes.spines.top": False,
    "axes.spines.right": False,
    "axes.linewidth": 0.6,
    "axes.axisbelow": True,
    "xtick.major.width": 0.6,
    "ytick.major.width": 0.6,
    "grid.color": "0.9",
    "grid.linewidth": 0.5,
    "lines.linewidth": 1.1,
    "lines.markersize": 4,
    "legend.frameon": False,
    "legend.columnspacing": 1.2,
    "legend.handletextpad": 0.5,
}


def rendered(draw: Callable[[], Figure], suffixes: Sequence[str], kind: Kind) -> list[bytes]:
    """A sealed file for each suffix. The user's own matplotlib settings have no part in it."""
    with matplotlib.style.context(["default", _STYLE]):
        figure = draw()
        return [sealed(kind, _saved(figure, suffix.lower(), blank_seal(kind))) for suffix in suffixes]


def _saved(figure: Figure, suffix: str, seal: str) -> bytes:
    metadata: dict[str, dict[str, Any]] = {
        ".svg": {"Date": None, "Identifier": seal},
        ".pdf": {"CreationDate": None, "Keywords": seal},
        ".png": {},
    }
    file = io.BytesIO()
    figure.savefig(file, format=suffix[1:], metadata=metadata[suffix])
    # Inside a PNG, filling in the seal would break a checksum. Readers stop at the end marker.
    return file.getvalue() + (seal.encode() if suffix == ".png" else b"")
