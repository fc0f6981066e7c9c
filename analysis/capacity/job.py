"""A batch job, such as RL rollouts: all its requests are there at the start, and it ends with the last.

Each replica gets an equal share of them. Its batch drains towards the end, where a few long answers are left.
"""

from dataclasses import dataclass, replace
from functools import cached_property
from statistics import fmean
from typing import NamedTuple

import numpy as np

from ...sim.serving import Service, Traffic, serve
from ...sim.serving.steady_state import SteadyState
from ...sim.serving.traffic import MAX_SERVED_TOKENS
from ...sim.support.errors import InputError
from ...sim.support.notes import Note, remark
from ..estimate.context import Context
from ..estimate.resolved import Resolved
from ..estimate.sources import Sources
from ..estimate.workload import with_workload
from ..scenario.scenario import Scenario
from ..scenario.simulation import AnswerLengths, shape_of
from .question import Question

LONG_TAIL = 1.0  # the spread of a job's answers, unless it is given
_DRAWN = 100_000  # requests, which stand for those of a larger job
_SIMULATED, _TURNOVERS = 8000, 12  # of a larger job, at least so many requests, and so many full batches
_REPEATS, _MOST_REPEATS = 3, 8  # with the requests in another order
_FRESH_TOKENS = 100  # of the mean answer, that come from rounds drawn afresh
_SHORTER = np.append(np.linspace(0, 0.9, 19), 1 - np.geomspace(0.05, 1e-5, 24))  # shares of the answers


def job_requests(
    question: Question, asked: Scenario, sources: Sources, context: Context, notes: list[Note]
) -> Traffic:
    """The job's requests or a sample of them, with a trace's lengths or drawn ones."""
    count, limit = question.requests or 1, question.max_output_tokens
    if sources.files.trace and (question.input_tokens or question.output_tokens):
        raise InputError("The trace gives the lengths. Leave out --input-tokens and --output-tokens.")
    spread = question.length_spread
    scenario, trace = with_workload(
        asked.changed(max_concurrency=None, replays_trace=True, is_benchmark=True), sources, context, notes
    )
    mean = scenario.workload.output_tokens or 1
    count = min(count, _DRAWN, max(1, int(MAX_SERVED_TOKENS / 2 / mean)))
    if trace:
        rows = np.random.default_rng(asked.seed).permutation(max(count, len(trace)))[:count] % len(trace)
        traffic = trace.without_blocks.rows(rows, np.zeros(count))
        return replace(traffic, output_tokens=np.minimum(traffic.output_tokens, limit or context.limit))
    shape = shape_of(scenario.workload.model_copy(update={"is_benchmark": False}), AnswerLengths())
    traffic = shape.model_copy(update={"output_spread": LONG_TAIL if spread is None else spread}).draw(
        count, asked.seed
    )
    if limit:
        traffic = replace(traffic, output_tokens=_cut(traffic.output_tokens, mean, limit), output_limit=limit)
    traffic = traffic.within(context.limit)
    told = f"an assumed spread of {LONG_TAIL:g}" if spread is None else f"a spread of {spread:g}"
    text = f"At {told}, the longest answer has {traffic.output_tokens.max():,} tokens. The job waits for it."
    notes.append(remark("longest_answer", text, *(() if limit else ("max_output_tokens",)), "length_spread"))
    return traffic


def _cut(lengths: np.ndarray, mean: float, limit: int) -> np.ndarray:
    """At the limit, and stretched so that they keep their mean."""
    from scipy.optimize import brentq  # slow to import

    if mean > limit:
        raise InputError(
            f"The answers have {mean:,.0f} tokens on average, which is past --max-output-tokens {limit:,}."
        )
    if np.minimum(lengths, limit).mean() >= mean:
        return np.minimum(lengths, limit)
    stretch = brentq(lambda factor: np.minimum(factor * lengths, limit).mean() - mean, 1, limit)
    return np.minimum(np.rint(stretch * lengths), limit).astype(np.int64)


class JobRun(NamedTuple):
    seconds: float  # the mean over the repeats
    service: Service  # of a cell, in the repeat that is nearest to that
    skipped_seconds: float  # in which full batches answer the requests that were not simulated
    simulated_share: float  # of a replica's requests

    def unfinished(self, seconds: np.ndarray) -> np.ndarray:
        """The share of the job's requests, at these times."""
        finished = np.sort(self.service.requests["finished"])
        times = np.append([0, self.skipped_seconds], self.skipped_seconds + finished)
        shares = np.append(1, self.simulated_share * np.linspace(1, 0, len(finished) + 1))
        return np.interp(seconds, times * self.seconds / times[-1], shares)


@dataclass(frozen=True, eq=False)
class BatchJob:
    requests: int
    sample: Traffic
    seed: int

    @cached_property
    def _quantiles(self) -> np.ndarray:
        return np.append(0, np.quantile(self.sample.output_tokens, np.append(_SHORTER[1:], 1)))

    def rough_seconds(self, states: list[SteadyState], replicas: np.ndarray) -> np.ndarray:
        """For each of these counts, if all answers grew side by side, at the best of the draft lengths."""
        batch = np.maximum(1, np.outer(self.requests / replicas, 1 - _SHORTER))
        seconds = [
            np.interp(batch, one.batch, one.answer_seconds)
            / one.output_tokens
            * np.maximum(1, batch / one.batch[-1])
            for one in states
        ]
        reading = states[0].prefill_seconds * np.maximum(1, self.requests / replicas / states[0].ranks)
        return np.maximum(np.min(seconds, axis=0) @ np.diff(self._quantiles), reading)

    def run(self, option: Resolved, replicas: int, steady: SteadyState) -> JobRun:
        """A large job is simulated on a few replicas, which get its longest answers."""
        each = self.requests / replicas
        most = min(len(self.sample), max(_SIMULATED, round(_TURNOVERS * steady.batch[-1])))
        size = min(replicas, max(1, int(most / each + 1e-9)))
        count = min(most, round(size * each))
        stride = max(1, int(self.sample.output_tokens.mean() // _FRESH_TOKENS))
        runs = []
        for seed in range(self.seed, self.seed + min(_MOST_REPEATS, max(_REPEATS, _SIMULATED // count))):
            traffic = self._some(count, size, seed)
            service = serve(
                option.deployment.share(size), traffic, option.acceptance, seed=seed, stride=stride
            )
            skipped = (size * each - count) / service.saturated_rate if count == most < size * each else 0.0
            runs.append(JobRun(service.duration_s + skipped, service, skipped, min(1.0, count / size / each)))
        seconds = fmean(one.seconds for one in runs)
        return min(runs, key=lambda one: abs(one.seconds - seconds))._replace(seconds=seconds)

    def _some(self, count: int, replicas: int, seed: int) -> Traffic:
        """At even quantiles of the answers' lengths, but for the longest, in a random order."""
        by_length = np.argsort(self.sample.output_tokens, kind="stable")
        rows = by_length[(2 * np.arange(count) + 1) * len(by_length) // (2 * count)]
        longest = min(replicas, count)
        rows[-longest:] = by_length[-longest:]
        return self.sample.rows(np.random.default_rng([seed, 2]).permutation(rows))
