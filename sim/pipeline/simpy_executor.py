"""The two-stage pipeline in SimPy: the draft and the target are processes that hold devices."""

from collections.abc import Generator, Iterable
from typing import Any

import simpy

from ..costs.rounds import NOTHING, backlog_after, settling_of, settling_time, work_of
from ..costs.tables import Latency, Seconds
from ..records.rounds import IDLE, Outcome, Round, RoundPlan, Run, Span, Times, uses_draft

Job = Generator[simpy.Event, Any, Span]


class Pipeline:
    """Puts one request's rounds on the clock."""

    def __init__(self, seconds: Seconds, prompt_tokens: int, uses_hrad: bool) -> None:
        self.seconds = seconds
        self.prompt_tokens = prompt_tokens
        self.uses_hrad = uses_hrad
        self.env = simpy.Environment()
        self.target_device = simpy.Resource(self.env)
        self.draft_device = self.target_device if seconds.take_turns else simpy.Resource(self.env)
        self.contended = any(table.alone != table.side_by_side for table in (seconds.target, seconds.draft))
        self.running: list[simpy.Process] = []
        self.rounds: list[Round] = []

    def run(self, rounds: Iterable[tuple[RoundPlan, Outcome]]) -> Run:
        self.env.run(self.env.process(self._coordinate(rounds)))
        return Run(self.prompt_tokens, self.rounds)

    def _coordinate(self, rounds: Iterable[tuple[RoundPlan, Outcome]]) -> Generator[simpy.Event, Any, None]:
        backlog = 1
        for plan, outcome in rounds:
            start = self.env.now
            work = work_of(plan, self.seconds, self.prompt_tokens, backlog, self.uses_hrad)
            hrad = rollback = alone = IDLE
            if uses_draft(plan):
                hrad, rollback = yield from self._dispatch(work.hrad, work.rollback)
            if plan.alone_steps:
                _, alone = yield from self._dispatch(NOTHING, work.alone)
            target, lanes = yield from self._dispatch(work.target, work.lanes)
            if settling := settling_time(settling_of(plan, outcome), self.seconds):
                yield self.env.timeout(settling)
            times = Times(Span(start, self.env.now), hrad, rollback, alone, lanes, target)
            self.rounds.append(Round(plan, outcome, times))
            backlog = backlog_after(plan, outcome)

    def _dispatch(
        self, target_work: Latency, draft_work: Latency
    ) -> Generator[simpy.Event, Any, tuple[Span, Span]]:
        """Hand work to the models, and wait at the barrier for both."""
        if self.seconds.handoff:
            yield self.env.timeout(self.seconds.handoff)
        target = self.env.process(self._work(self.target_device, target_work)) if target_work.alone else None
        draft = self.env.process(self._work(self.draft_device, draft_work)) if draft_work.alone else None
        return ((yield target) if target else IDLE), ((yield draft) if draft else IDLE)

    def _work(self, device: simpy.Resource, latency: Latency) -> Job:
        """Hold a device until the job is done. It runs at the slower pace only while both models run."""
        with device.request() as turn:
            yield turn
            start = self.env.now
            if self.contended:
                yield from self._progress(latency)
            else:
                yield self.env.timeout(latency.alone)
            return Span(start, self.env.now)

    def _progress(self, latency: Latency) -> Generator[simpy.Event, Any, None]:
        this = self.env.active_process
        assert this is not None
        self._change_pace()
        self.running.append(this)
        remaining = 1.0
        while True:
            whole = latency.side_by_side if len(self.running) > 1 else latency.alone
            resumed = self.env.now
            try:
                yield self.env.timeout(remaining * whole)
                break
            except simpy.Interrupt:
                remaining = max(0.0, remaining - (self.env.now - resumed) / whole)
        self.running.remove(this)
        self._change_pace()

    def _change_pace(self) -> None:
        for job in self.running:
            job.interrupt()
