"""The two-stage pipeline in SimPy: the draft and the target are processes that hold devices."""

from collections.abc import Generator, Iterable
from typing import Any

import simpy

from .costs import Costs, Latency
from .rounds import IDLE, Outcome, Plan, Round, Run, Span, Times

Job = Generator[simpy.Event, Any, Span]


class Pipeline:
    """Puts one request's rounds on the clock."""

    def __init__(self, costs: Costs, prompt_tokens: int, uses_hrad: bool) -> None:
        self.costs = costs
        self.prompt_tokens = prompt_tokens
        self.uses_hrad = uses_hrad
        self.env = simpy.Environment()
        self.target_device = simpy.Resource(self.env)
        self.draft_device = self.target_device if costs.take_turns else simpy.Resource(self.env)
        self.contended = any(table.alone != table.side_by_side for table in (costs.target, costs.draft))
        self.running: list[simpy.Process] = []
        self.rounds: list[Round] = []

    def run(self, rounds: Iterable[tuple[Plan, Outcome]]) -> Run:
        self.env.run(self.env.process(self._coordinate(rounds)))
        return Run(self.prompt_tokens, self.rounds)

    def _coordinate(self, rounds: Iterable[tuple[Plan, Outcome]]) -> Generator[simpy.Event, Any, None]:
        costs = self.costs
        backlog = 1  # committed tokens that the draft has yet to read
        for plan, outcome in rounds:
            start = self.env.now
            context = self.prompt_tokens + plan.position
            hrad = rollback = alone = IDLE
            if plan.tested:
                hrad_time = costs.hrad if self.uses_hrad else 0.0
                hrad, rollback = yield from self._dispatch(_fixed(hrad_time), _fixed(costs.rollback))
            if plan.alone_steps:
                steps = self._draft_steps(backlog, 1, plan.alone_steps, context)
                _, alone = yield from self._dispatch(None, steps)
            lane_steps = None
            if plan.lane_steps:
                finds_branch_point = plan.lane_steps == plan.lane_length
                first_size = 1 if finds_branch_point else plan.lanes
                lane_steps = self._draft_steps(first_size, plan.lanes, plan.lane_steps, context + plan.trunk)
            target_pass = costs.target.latency(plan.trunk + 1, context)
            target, lanes = yield from self._dispatch(target_pass, lane_steps)
            times = Times(Span(start, self.env.now), hrad, rollback, alone, lanes, target)
            self.rounds.append(Round(plan, outcome, times))
            # A bonus token follows a draft token that the draft wrote but never read.
            backlog = 2 if not plan.lanes and not outcome.rejected else 1

    def _draft_steps(self, first_size: int, size: int, steps: int, context: int) -> Latency:
        first, later = self.costs.draft.latency(first_size, context), self.costs.draft.latency(size, context)
        return Latency(
            first.alone + (steps - 1) * later.alone, first.side_by_side + (steps - 1) * later.side_by_side
        )

    def _dispatch(
        self, target_work: Latency | None, draft_work: Latency | None
    ) -> Generator[simpy.Event, Any, tuple[Span, Span]]:
        """Hand work to the models, and wait at the barrier for both."""
        if self.costs.handoff:
            yield self.env.timeout(self.costs.handoff)
        target = self.env.process(self._work(self.target_device, target_work)) if target_work else None
        draft = self.env.process(self._work(self.draft_device, draft_work)) if draft_work else None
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


def _fixed(time: float) -> Latency | None:
    return Latency(time, time) if time else None
