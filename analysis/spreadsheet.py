"""Users' text in a spreadsheet."""

import re


def as_text(cell: str) -> str:
    """A user's text for a CSV cell, which a spreadsheet will not take for a formula."""
    is_formula = cell.startswith(("=", "+", "-", "@", "\t", "\r")) and not re.fullmatch(
        r"[-+]?[\d.,]*%?", cell
    )
    return f"'{cell}" if is_formula else cell


def from_text(cell: str) -> str:
    """The text that `as_text` was given."""
    return cell[1:] if as_text(cell[1:]) == cell else cell
