"""The longest request that a server accepts, and what becomes of those that are longer."""

from math import log, log1p, sqrt
from statistics import NormalDist
from typing import NamedTuple, Self

import numpy as np

from ...sim.acceptance.recorded import UNLIMITED
from ...sim.costs.model_catalog import short_name
from ...sim.costs.models.architecture import Architecture
from ...sim.serving import Traffic
from ...sim.support.errors import InputError
from ...sim.support.notes import Note, warning
from ..options import DEFAULT_SPREAD
from ..scenario.rows import mean_tokens
from ..scenario.scenario import ServerConfig, Workload
from .sources import Sources

_NOTED_SHARE = 0.001  # of the requests. No cache is sized for fewer either


class Context(NamedTuple):
    """Limits on a prompt and its answer together, in tokens."""

    target: str
    of_model: int = UNLIMITED
    of_server: int | None = None

    @classmethod
    def of(cls, server: ServerConfig, model: Architecture | None, sources: Sources) -> Self:
        """A server may scale RoPE past the config's limit, so what the files show of it counts too."""
        target = server.target or ""
        shown = [one.max_model_len or 0 for one in sources.setups_of(target)]
        shown.append(round(longest_measured(target, sources)))
        context = cls(target, max(model.context_limit, *shown) if model else UNLIMITED, server.max_model_len)
        if (context.of_server or 0) > context.of_model:
            raise InputError(
                f"--max-model-len {context.of_server:,} is past {context._models_own}. Lower it, or "
                f"{_LONGER_MODEL}."
            )
        return context

    @property
    def limit(self) -> int:
        return self.of_server or self.of_model

    def require_accepted(self, workload: Workload, trace: Traffic | None, notes: list[Note]) -> None:
        """Drawn lengths have no end, so their tail gets only a note."""
        if trace and trace.longest > self.limit:
            count = int(np.sum(np.add(trace.input_tokens, trace.output_tokens) > self.limit))
            raise InputError(
                f"{count:,} of the trace's {len(trace):,} requests, with up to {trace.longest:,} tokens, "
                f"{self._passing(trace.longest, 'leave them out of the trace')}."
            )
        if (mean := mean_request(workload)) > self.limit:
            raise InputError(
                f"A mean request has {mean:,.0f} tokens, so requests "
                f"{self._passing(mean, 'shorten the prompts or the answers')}."
            )
        if (
            not (trace or workload.is_benchmark)
            and (share := _share_past(workload, self.limit)) >= _NOTED_SHARE
        ):
            text = (
                f"At this spread of lengths, about {share:.1%} of the requests pass {self._binding}. "
                "A server refuses those, or cuts their answers short."
            )
            may_raise = ("max_model_len",) if self.limit < self.of_model else ()
            notes.append(warning("tail_past_context", text, *may_raise, "length_spread"))

    @property
    def _models_own(self) -> str:
        return f"{short_name(self.target)}'s context of {self.of_model:,} tokens"

    @property
    def _binding(self) -> str:
        is_own = self.limit == self.of_model
        return self._models_own if is_own else f"the server's context of {self.limit:,} tokens"

    def _passing(self, tokens: float, shorter: str) -> str:
        longer = (
            _LONGER_MODEL if tokens > self.of_model else f"raise --max-model-len to {tokens:,.0f} or more"
        )
        return f"pass {self._binding}, and a server refuses them. Either {shorter}, or {longer}"


_LONGER_MODEL = "give a --target with a longer context, such as its config.json with RoPE scaling"


def mean_request(workload: Workload) -> float:
    return (workload.input_tokens or 0) + (workload.output_tokens or 0)


def longest_measured(target: str | None, sources: Sources) -> float:
    """The longest mean request of a run that was really served."""
    runs = sources.runs_of(target)
    return max((sum(mean_tokens(run, side) or 0 for side in ("input", "output")) for run in runs), default=0)


def _share_past(workload: Workload, limit: int) -> float:
    """A sum of log-normal lengths is nearly log-normal too."""
    spread = DEFAULT_SPREAD if workload.length_spread is None else workload.length_spread
    mean = mean_request(workload)
    deviation = spread * np.hypot(workload.input_tokens or 0, workload.output_tokens or 0)
    if not (variance := log1p((deviation / mean) ** 2)):
        return 0.0
    return 1 - NormalDist(log(mean) - variance / 2, sqrt(variance)).cdf(log(limit))
