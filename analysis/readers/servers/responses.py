"""Acceptance from saved answers to requests: llama.cpp's `timings` and SGLang's `meta_info`."""

from collections.abc import Collection, Mapping, Sequence
from math import inf
from typing import Any

from ....sim.support.errors import InputError
from ....sim.support.notes import Note
from ..observed import Observed
from ..statistics import Statistics
from ..table import column_name
from . import llama_cpp
from .counts import required


def is_response(names: Collection[str]) -> bool:
    return not {"timings", "draft_n", "meta_info"}.isdisjoint(names)


def read(responses: Sequence[Mapping[str, Any]], gamma: int | None) -> Statistics:
    if any("meta_info" in one for one in responses):
        counts = [_counts(one, "meta_info", "completion_tokens", "spec_verify_ct") for one in responses]
        observed = []
        for output, rounds in (one for one in counts if one[1]):
            gamma = required(gamma, "SGLang")
            # The first token comes from the prefill, which shows only where every draft was accepted.
            length = min(output / rounds, max((output - 1) / rounds, gamma + 1))
            observed.append(Observed.of(gamma, length, rounds, (), None))
        return Statistics.of("SGLang response", observed)
    counts = [_counts(one, "timings", "draft_n", "draft_n_accepted", "predicted_n") for one in responses]
    drafts = [
        llama_cpp.Drafts(drafted, accepted, llama_cpp.rounds_of(output, accepted))
        for drafted, accepted, output in counts
        if drafted
    ]
    observed = llama_cpp.observed_in(drafts, gamma, None, notes := list[Note]())
    return Statistics.of("llama.cpp response", observed, notes=notes)


def _counts(response: Mapping[str, Any], part: str, *names: str) -> list[float]:
    try:
        fields = {column_name(name): value for name, value in (response.get(part) or response).items()}
        counts = [float(fields.get(name) or 0) for name in names]
        if all(0 <= count < inf for count in counts):
            return counts
    except (AttributeError, TypeError, ValueError, OverflowError):
        pass
    raise InputError(f"its {part} should have {', '.join(names)} as counts")
