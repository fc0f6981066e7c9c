"""A few recorded rounds as steps of a diagram: what was drafted, verified, kept and rolled back."""

from collections.abc import Iterator, Sequence
from typing import Literal, NamedTuple

from ...sim.records.rounds import Round
from ..validation.report import ValidationReport

ROUNDS = 3
STAGES = ("draft", "verify", "keep or roll back")
SERIAL, PARALLEL = "sps", "specbranch"
State = Literal["written", "drafted", "verifying", "accepted", "the target's own", "rolled back"]


class DiagramToken(NamedTuple):
    lane: int  # 0 is the text's own line
    position: int
    state: State


class DiagramStep(NamedTuple):
    tokens: list[DiagramToken]
    sentence: str
    written: int  # so far
    seconds: float  # measured, up to the end of this step


def telling_rounds(report: ValidationReport) -> dict[str, list[DiagramStep]]:
    """Both methods from one place in one answer: the first where SpecBranch wins a bet and loses one."""
    measurement = report.measurement
    for serial, parallel in zip(*map(measurement.runs, (SERIAL, PARALLEL)), strict=True):
        starts = {one.plan.position: at for at, one in enumerate(serial.rounds[:-ROUNDS])}
        for at, first in enumerate(parallel.rounds[:-ROUNDS]):
            rounds = parallel.rounds[at : at + ROUNDS]
            is_fresh = not (at and parallel.rounds[at - 1].outcome.hit)
            forks = any(one.plan.lanes > 1 and one.outcome.hit for one in rounds[:-1])
            if is_fresh and forks and rounds[-1].outcome.missed and first.plan.position in starts:
                beside = serial.rounds[starts[first.plan.position] :][:ROUNDS]
                return {SERIAL: list(steps_of(beside)), PARALLEL: list(steps_of(rounds))}
    return {}


def steps_of(rounds: Sequence[Round]) -> Iterator[DiagramStep]:
    """One for each stage of each round. The first round must inherit no lane."""
    origin, written, carried = rounds[0].times.whole.start, 0, 0
    for plan, outcome, times in rounds:
        fork, agreed = written + plan.trunk, min(outcome.committed - 1, plan.trunk)
        text = _run(0, 0, written, "written")
        if not plan.trunk:
            said = "The draft is unsure of the very next token, so it will fork there."
        elif carried:
            said = f"The lane that survived already holds {_tokens(plan.trunk)} to check."
        else:
            said = f"The draft guesses {_tokens(plan.trunk)}, while the target waits."
        yield DiagramStep(
            text + _run(0, written, plan.trunk, "drafted"), said, written, times.target.start - origin
        )

        lanes = [
            one for lane in range(plan.lanes) for one in _run(lane + 1, fork, plan.lane_length, "drafted")
        ]
        said = (
            f"The target checks {_tokens(plan.trunk)} in one pass" if plan.trunk else "The target decides it"
        )
        if plan.lanes > 1:
            said += f". Meanwhile the draft forks {plan.lanes} lanes, each a bet on another next token."
        else:
            said += ". Meanwhile the draft writes on, in one lane." if lanes else ", while the draft waits."
        verifying = _run(0, written, plan.trunk, "verifying")
        yield DiagramStep(text + verifying + lanes, said, written, times.target.end - origin)

        # The records tell only whether the lane that survived began with the draft's own choice.
        survivor = 1 + outcome.rejected if outcome.hit else 0
        tokens = text + _run(0, written, agreed, "accepted")
        tokens.append(DiagramToken(0, written + agreed, "accepted" if outcome.hit else "the target's own"))
        tokens += _run(0, written + agreed + 1, plan.trunk - agreed - 1, "rolled back")
        tokens += [one if one.lane == survivor else one._replace(state="rolled back") for one in lanes]
        written, carried = written + outcome.committed, outcome.hit
        yield DiagramStep(
            tokens, _result(plan.trunk, agreed, plan.lanes, outcome.hit), written, times.whole.end - origin
        )


def _result(trunk: int, agreed: int, lanes: int, hit: bool) -> str:
    if agreed < trunk:
        lost = "The rest is rolled back, and so is every lane." if lanes else "The rest is rolled back."
        return f"The target accepts {agreed} of {trunk}, and writes the next token itself. {lost}"
    said = f"The target accepts all {trunk}. " if trunk > 1 else "The target accepts 1. " if trunk else ""
    if hit:
        return (
            f"{said}A lane bet on the right next token, and is kept.{' The others go.' if lanes > 1 else ''}"
        )
    if lanes:
        return (
            f"{said}No lane bet on the right next token, so the target writes it, and they are rolled back."
        )
    return f"{said}The same pass gives one more token of its own."


def _run(lane: int, first: int, count: int, state: State) -> list[DiagramToken]:
    return [DiagramToken(lane, position, state) for position in range(first, first + count)]


def _tokens(count: int) -> str:
    return "1 token" if count == 1 else f"{count} tokens"
