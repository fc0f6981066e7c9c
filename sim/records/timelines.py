"""From round records to a timeline of what each model did, for simulated and measured runs alike."""

from collections.abc import Iterator
from typing import NamedTuple

from .rounds import Round, Run, Span


class Segment(NamedTuple):
    model: str  # "target" or "draft"
    activity: str  # "verify", "H-RAD", "draft", "rolled back", "cache upkeep" or "bubble"
    start: float
    end: float
    round_index: int


def timeline(run: Run) -> list[Segment]:
    """Segments that cover each model's time without gaps. A bubble is time spent waiting."""
    kept = _steps_kept(run)
    segments = []
    for index, round_ in enumerate(run.rounds):
        target_work = [("H-RAD", round_.times.hrad), ("verify", round_.times.target)]
        for model, work in (("target", target_work), ("draft", list(_draft_work(round_, *kept[index])))):
            clock = round_.times.whole.start
            for activity, span in work:
                if span.duration <= 0:
                    continue
                if span.start > clock:
                    segments.append(Segment(model, "bubble", clock, span.start, index))
                segments.append(Segment(model, activity, span.start, span.end, index))
                clock = span.end
            if round_.times.whole.end > clock:
                segments.append(Segment(model, "bubble", clock, round_.times.whole.end, index))
    return segments


def overlap_share(runs: list[Run]) -> float:
    """The share of decode time during which both models were running."""
    spans = [(round_.times.target, round_.times.lanes) for run in runs for round_ in run.rounds]
    both = sum(max(0.0, min(one.end, other.end) - max(one.start, other.start)) for one, other in spans)
    return both / sum(run.duration for run in runs)


def _steps_kept(run: Run) -> list[tuple[int, int]]:
    """For each round, how many of its steps alone and of its lane steps drafted a committed token."""
    useful = [
        outcome.accepted + outcome.siblings + (outcome.hit and outcome.rejected)
        for _, outcome, _ in run.rounds
    ]
    kept = []
    for index, (plan, outcome, _) in enumerate(run.rounds):
        in_lanes = 0
        if outcome.hit:
            in_lanes = int(plan.lane_steps == plan.lane_length)  # the step that found the branch point
            # The rest of a surviving lane is judged by the next round.
            in_lanes += sum(useful[index + 1 : index + 2])
        kept.append((min(useful[index], plan.alone_steps), min(in_lanes, plan.lane_steps)))
    return kept


def _draft_work(round_: Round, kept_alone: int, kept_in_lanes: int) -> Iterator[tuple[str, Span]]:
    plan, _, times = round_
    yield "cache upkeep", times.rollback
    for span, steps, kept in (
        (times.alone, plan.alone_steps, kept_alone),
        (times.lanes, plan.lane_steps, kept_in_lanes),
    ):
        # Steps are not timed one by one, so the span is split in proportion.
        split = span.end if kept == steps else span.start + span.duration * kept / steps
        yield "draft", Span(span.start, split)
        yield "rolled back", Span(split, span.end)
