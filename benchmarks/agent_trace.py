"""A made-up trace of coding agents, whose sessions grow turn by turn, in Mooncake's format."""

from itertools import count
from typing import Any

import numpy as np

from specbranch.analysis.readers.block_hashes import BLOCK_TOKENS

_SYSTEM_BLOCKS = 4
_SECONDS_PER_TOKEN, _MEAN_PAUSE_SECONDS = 0.03, 15.0
_EARLIEST = -1200.0  # seconds, by which time 0 is in a steady state


def agent_requests(agents: int, start: float, end: float, seed: int = 0) -> list[dict[str, Any]]:
    """What a capture from `start` to `end` sees. The sessions do not depend on `start`."""
    rng, hashes, rows = np.random.default_rng(seed), count(_SYSTEM_BLOCKS), []
    for _ in range(agents):
        at = _EARLIEST * (1 - rng.random() / 2)
        while at < end:
            blocks = list(range(_SYSTEM_BLOCKS))
            tokens = _SYSTEM_BLOCKS * BLOCK_TOKENS + int(rng.integers(500, 4000))
            for _ in range(rng.integers(10, 60)):
                blocks += [next(hashes) for _ in range(tokens // BLOCK_TOKENS - len(blocks))]
                own = [*blocks, next(hashes)] if tokens % BLOCK_TOKENS else [*blocks]
                answer = int(rng.lognormal(5, 0.7)) + 1
                if start <= at < end:
                    row = {"timestamp": round(1000 * (at - start)), "input_length": tokens}
                    rows.append(row | {"output_length": answer, "hash_ids": own})
                at += 1 + _SECONDS_PER_TOKEN * answer + rng.exponential(_MEAN_PAUSE_SECONDS)
                tokens += answer + int(rng.lognormal(6.5, 0.8))
    return sorted(rows, key=lambda row: row["timestamp"])
