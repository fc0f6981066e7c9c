"""How a pass is padded to fit a CUDA graph. The engine pads by these rules, and costs step with them."""

# A narrow pass waits for the weights, so its padding is nearly free. A wide one pays for it in arithmetic.
WIDTHS = (1, 2, 4, 8, 16, 32, 64, 96, 128, 160, 192, 256, 320, 384, 448, 512)
WIDEST = WIDTHS[-1]
_SPAN_MARGIN = 32


def padded_width(tokens: float) -> float:
    """The rows that a pass computes. A wider one than any graph is cut into nearly equal passes."""
    passes = -(-tokens // WIDEST)
    for width in WIDTHS:
        if passes * width >= tokens:
            return passes * width
    return tokens


def step_end(context: int, min_span: int) -> int:
    """For a stored table whose spans were powers of two: the longest context with the same span."""
    if not min_span:
        return context
    span = min_span
    while span < context - 1 + _SPAN_MARGIN:
        span *= 2
    return span - _SPAN_MARGIN + 1
