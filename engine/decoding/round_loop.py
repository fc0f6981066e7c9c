"""One step of a batch: a round for each decoding sequence, by the same functions that the simulator calls."""

from collections.abc import Iterable
from typing import Any, NamedTuple

from ...sim.methods.base import KEEP_DRAFTING
from ...sim.methods.rules import plan_round, settle
from ...sim.records.rounds import Outcome, RoundPlan
from ..drafters.base import Drafter
from ..hrad.inference import signals
from ..workers import mailbox
from ..workers.draft import Head, trunk_length
from ..workers.loaded_model import Reading
from ..workers.pair import WorkerPair
from ..workers.target import Check, PassSummary, Rejection, TargetModel
from ..workers.worker import Call, finish
from .lookahead_pass import LookaheadPass
from .sampling import certainties
from .sequence import Sequence, Turn
from .tree_pass import TreePass
from .verification import Proposal, accepted_run, accepts


class Calls(NamedTuple):
    """What a step had the models do, in the order of `Times`."""

    hrad: Call[Any] | None
    rollback: Call[Any] | None
    alone: Call[Any] | None
    lanes: Call[Any] | None
    target: Call[Any]

    @property
    def pass_seconds(self) -> float:
        """Inside the passes that the step waited for."""
        last = self.lanes if self.lanes and self.lanes.span.end > self.target.span.end else self.target
        return last.pass_seconds + (self.alone.pass_seconds if self.alone else 0.0)


def play_step(
    models: WorkerPair,
    drafter: Drafter,
    turns: list[Turn],
    chunks: list[tuple[Sequence, Reading]],
    draft_rests: bool = False,
) -> tuple[dict[Sequence, tuple[RoundPlan, Outcome]], Calls]:
    """Play the turns' rounds, and read chunks of other sequences' prompts in the same passes."""
    guessing = [LookaheadPass(turn.sequence) for turn in turns if turn.schedule.replays_passes]
    turns = [turn for turn in turns if not turn.schedule.replays_passes]
    drafting = [turn for turn in turns if turn.schedule.uses_draft]

    # Roll the draft back, while H-RAD reads the target's fresh features.
    asking = [turn for turn in turns if turn.asks_hrad]
    hrad = models.target.submit(signals, [turn.sequence.newest for turn in asking]) if asking else None
    rollback = drafter.roll_back(drafting) if drafting else None
    finish(hrad, rollback)
    for turn, signal in zip(asking, hrad.value if hrad else (), strict=True):
        script = turn.sequence.script
        turn.signal = script.signal(turn.sequence.position - 1) if script else signal

    # A surviving lane is cut to the next trunk. Without one, the draft may have to work alone.
    for turn in drafting:
        turn.trunk = trunk_length(turn.schedule, turn.signal, turn.sequence.ahead)
    unready = [turn for turn in drafting if turn.trunk == KEEP_DRAFTING]
    alone = drafter.draft(unready) if unready else None
    trees = [TreePass(turn.sequence, turn.tree) for turn in turns if turn.tree]
    turns = [turn for turn in turns if not turn.tree]

    # The target verifies the trunks while the draft grows lanes.
    forking = [turn for turn in drafting if turn.schedule.has_lanes]
    draft_chunks = [
        (sequence, reading)
        for sequence, reading in chunks
        if sequence.schedule.uses_draft and not draft_rests and sequence.draft_read == reading.kept
    ]
    lanes = drafter.branch(forking, draft_chunks) if forking or draft_chunks else None
    if not forking and models.shares_cores:
        finish(lanes)  # two pools of threads on the same cores would take longer than one after the other
    checks = [
        *map(_trunk_check, turns),
        *(one.check for one in trees),
        *(one.check for one in guessing),
        *map(_chunk_check, chunks),
    ]
    sequences = [*(turn.sequence for turn in turns), *(sequence for sequence, _ in chunks)]
    features = any(one.schedule.hrad or one.is_recorded for one in sequences)
    verify = models.target.submit(TargetModel.verify, checks, features)
    finish(verify, lanes if forking or not models.shares_cores else None)
    for turn, fork in zip(forking, lanes.value if lanes else (), strict=True):
        turn.fork = fork

    verdicts = iter(verify.value)
    own = [_as_scripted(turn.sequence, next(verdicts), _trunk(turn)) for turn in turns]
    played = {
        turn.sequence: _commit(turn, head, verdict)
        for turn, head, verdict in zip(turns, _emit(models, drafter, turns, own), own, strict=True)
    }
    walks = {one: _as_scripted(one.sequence, next(verdicts), one.proposals, one.depths) for one in trees}
    _walk(models, drafter, walks)
    played |= {one.sequence: one.commit(verdict) for one, verdict in walks.items()}
    played |= {one.sequence: one.commit(next(verdicts)) for one in guessing}
    for (sequence, _), verdict in zip(chunks, verdicts, strict=True):
        if verdict.tokens:
            sequence.commit([_as_scripted(sequence, verdict, []).tokens[0]], verdict.logit_gaps)
    return played, Calls(hrad, rollback, alone, lanes, verify)


def _trunk(turn: Turn) -> list[Proposal]:
    return turn.sequence.ahead[: turn.trunk]


def _trunk_check(turn: Turn) -> Check:
    sequence, tested = turn.sequence, [proposal.token for proposal in _trunk(turn)]
    reading = sequence.reading(len(sequence.text) - 1, [sequence.text[-1], *tested])
    # Its last pass may have been a tree, before a look-up, or before `ar` took over at the context's end.
    followed, sequence.followed = sequence.followed, None
    keys = [sequence.key.ahead(turn.trunk)]
    return Check(reading, sequence.request.sampling, tested, keys, followed=followed)


def _chunk_check(chunk: tuple[Sequence, Reading]) -> Check:
    sequence, reading = chunk
    draws = reading.kept + len(reading.tokens) == len(sequence.text)
    return Check(reading, sequence.request.sampling, keys=[sequence.key] * draws)


def _as_scripted(
    sequence: Sequence, verdict: PassSummary, tested: list[Proposal], depths: Iterable[int] = ()
) -> PassSummary:
    """`depths` are those of a tree's rows."""
    if sequence.script is None:
        return verdict
    positions = (sequence.position + depth for depth in depths or range(len(tested) + 1))
    tokens = dict(enumerate(map(sequence.script.answer, positions)))
    return verdict._replace(tokens=tokens, chances=certainties(tokens, [one.token for one in tested]))


def _emit(models: WorkerPair, drafter: Drafter, turns: list[Turn], verdicts: list[PassSummary]) -> list[Head]:
    """For each turn, the accepted part of its trunk and the token after it, by the one verification rule."""
    agreed, tokens = {}, {}
    untested: dict[Turn, Proposal] = {}  # sampled branch points, which the pass did not know yet
    for turn, verdict in zip(turns, verdicts, strict=True):
        agreed[turn] = accepted_run(verdict.chances, _trunk(turn), turn.sequence.key)
        if turn.sequence.request.sampling.greedy or (agreed[turn] == turn.trunk and not turn.fork):
            tokens[turn] = verdict.tokens[agreed[turn]]
        elif turn.fork and agreed[turn] == turn.trunk:
            untested[turn] = turn.fork.proposal

    asked = [(turn.sequence.cache, turn.trunk, proposal.token) for turn, proposal in untested.items()]
    chances = models.target.submit(TargetModel.chances, asked).result() if asked else []
    for (turn, proposal), chance in zip(untested.items(), chances, strict=True):
        key, script = turn.sequence.key.ahead(turn.trunk), turn.sequence.script
        if accepts(float(proposal.token == script.answer(key.position)) if script else chance, proposal, key):
            tokens[turn] = proposal.token

    rejected = [turn for turn in turns if turn not in tokens]
    rejections = {turn.sequence: _rejection(turn, agreed[turn]) for turn in rejected}
    tokens |= zip(rejected, _replacements(models, drafter, rejections), strict=True)
    return [Head(agreed[turn], tokens[turn]) for turn in turns]


def _walk(models: WorkerPair, drafter: Drafter, walks: dict[TreePass, PassSummary]) -> None:
    """Walk down all the trees. Their rejections are resampled together, until no walk goes on."""
    while waiting := {one: rejection for one, verdict in walks.items() if (rejection := one.walk(verdict))}:
        rejections = {one.sequence: rejection for one, rejection in waiting.items()}
        for one, token in zip(waiting, _replacements(models, drafter, rejections), strict=True):
            one.emit(token)


def _replacements(models: WorkerPair, drafter: Drafter, rejections: dict[Sequence, Rejection]) -> list[int]:
    tokens = resample(models, drafter, list(rejections.values()))
    return [
        sequence.script.answer(rejection.key.position) if sequence.script else token
        for (sequence, rejection), token in zip(rejections.items(), tokens, strict=True)
    ]


def _rejection(turn: Turn, row: int) -> Rejection:
    sequence = turn.sequence
    certain = sequence.ahead[row].token if turn.looked_up else None
    return Rejection(sequence.cache, row, sequence.key.ahead(row), certain)


def resample(models: WorkerPair, drafter: Drafter, rejections: list[Rejection]) -> list[int]:
    tokens = []
    for first in range(0, len(rejections), mailbox.ROWS):
        some = rejections[first : first + mailbox.ROWS]
        if sampled := [(one.cache, one.row) for one in some if one.certain is None]:
            drafter.post(sampled)
        tokens += models.target.submit(TargetModel.resample, some).result()
    return tokens


def _commit(turn: Turn, emitted: Head, verdict: PassSummary) -> tuple[RoundPlan, Outcome]:
    sequence, fork = turn.sequence, turn.fork
    heads = fork.heads if fork else []
    tested = [proposal.token for proposal in (*_trunk(turn), *([fork.proposal] if fork else []))]
    decided = [*tested[: emitted.agreed], emitted.token]
    drafted = len(sequence.ahead)
    plan = plan_round(
        turn.schedule, sequence.position, turn.signal, turn.carried, drafted, turn.trunk, len(heads)
    )
    outcome = settle(plan, emitted.agreed, decided == tested, emitted in heads, sequence.remaining(decided))
    sequence.surviving_lane, sequence.ahead = None, []
    if fork and outcome.hit:
        sequence.surviving_lane = heads.index(emitted)
        sequence.ahead = fork.lanes[sequence.surviving_lane]
    sequence.commit(decided[: outcome.committed], verdict.logit_gaps, fork)
    if turn.schedule.uses_draft:
        sequence.drafted_until = len(sequence.text)
    return plan, outcome
