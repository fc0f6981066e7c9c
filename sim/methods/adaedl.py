"""AdaEDL (Agrawal et al., arXiv 2410.18351)."""

import math
from collections.abc import Sequence
from typing import ClassVar

from .base import KEEP_DRAFTING, Method, Setting

_ENTROPY_FACTOR = 0.2


class AdaEdl(Method):
    """As plain speculation, but the draft stops early, before a token that is unlikely to pass."""

    name, plain_name, colour = "adaedl", "AdaEDL", "#D55E00"
    assumed: ClassVar = {"stop_threshold": 0.4}

    stop_threshold = Setting(
        float,
        0,
        1,
        "The bound on acceptance at which drafting stops.",
        candidates=(0.0, 0.1, 0.2, 0.3, 0.4, 0.5, 0.6, 0.7, 0.8, 0.9),
        starts=(0.0, 0.5),
        symbol="λ",
        title="entropy stop",
        flag="--lambda",
    )

    def trunk_length(self, confidences: Sequence[float], entropies: Sequence[float], signal: int) -> int:
        for index in range(len(entropies)):
            if 1 - math.sqrt(_ENTROPY_FACTOR * entropies[index]) < self.stop_threshold:
                return index
        return KEEP_DRAFTING
