"""Numbers as people read them."""

from math import floor, isfinite, log10


def rounded(value: float, digits: int = 3) -> str:
    """To so many significant digits, but with the whole of a large number, and never with an exponent."""
    decimals = max(0, digits - 1 - floor(log10(abs(value)))) if value and isfinite(value) else 0
    text = f"{value:z,.{decimals}f}"
    return text.rstrip("0").rstrip(".") if decimals else text


def counted(count: int, noun: str) -> str:
    """Such as "1 replica" or "1,200 replicas"."""
    return f"{count:,} {noun}{'' if count == 1 else 's'}"
