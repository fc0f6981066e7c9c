"""Our methods beside transformers' `generate` and assisted generation: same models, prompts and scripts."""

import time
import traceback
from collections import Counter, defaultdict
from collections.abc import Callable, Sequence
from functools import partial
from typing import NamedTuple

import numpy as np
import torch

from benchmarks.gpu_bundle.figures import PeerRun, Peers, keep
from benchmarks.gpu_bundle.jobs.scripted_transformers import Assistance, ScriptedTransformers
from benchmarks.gpu_bundle.pairs import (
    SIZE,
    TOY_SIZE,
    Pair,
    alpha_of,
    engine_options,
    on_one_device,
    show_progress,
)
from specbranch.analysis.validation import scripted
from specbranch.analysis.validation.profiling import Profiler
from specbranch.engine import Engine
from specbranch.engine.decoding import sequence
from specbranch.engine.decoding.batch import Batch
from specbranch.engine.decoding.script import AcceptanceScript
from specbranch.engine.decoding.sequence import Request
from specbranch.engine.workers.pair import WorkerPair
from specbranch.sim import METHODS, AlphaModel, Choices, Sampling, Settings
from specbranch.sim.acceptance.alpha_model import rank_odds
from specbranch.sim.methods.base import RankOdds
from specbranch.sim.methods.lookup import method_named

# Fixed before any result was seen. The first is transformers' default.
ASSISTANCES = (
    Assistance(20, 0.4),
    Assistance(20, 0.7),
    Assistance(5, 0.0, "heuristic_transient"),
    *map(Assistance, (1, 2, 3, 5, 8)),
)
# All of those run on the first prompts, and the fastest go on.
_HEAT_PROMPTS, _FINALISTS = 2, 2
_WARM_UP_TOKENS = 32
_SPARE_SLOTS = 512  # for trunks and lanes


class Entrant(NamedTuple):
    name: str
    settings: Settings | Assistance | None = None
    static: bool = False


GENERATE, COMPILED = Entrant("generate"), Entrant("generate", static=True)


def main(pair: Pair, toy: bool) -> None:
    size = TOY_SIZE if toy else SIZE
    scripting = scripted.ScriptedWorkload.checked(
        alpha_of(pair), size.prompt_tokens, size.max_new_tokens, Sampling()
    )
    methods = [name for name in METHODS if not method_named(name).replays_passes]
    with Engine(**engine_options(pair, toy), **on_one_device()) as engine:
        # As `validate` does, with its seed, so that the prompts, the scripts and our settings are its own.
        profiler = Profiler(
            engine, Choices(), 0, "python gpu-bundle/run.py --stage peers", None, show_progress
        )
        forecast, requests, traces = scripted.prepare(
            profiler, scripting, methods, size.limit, size.profile_limit
        )
        scripts = [AcceptanceScript(trace, engine.models.target_info.vocab_size) for trace in traces]
        race = Race(engine.models, requests, scripts, rank_odds(forecast.traces), alpha_of(pair))
        race.run(forecast.settings, ASSISTANCES, partial(keep, "peers"))


def rehearse(models: WorkerPair, prompt: list[int], tokens: int) -> None:
    """One short race, for the smoke stage."""
    acceptance, request = AlphaModel(), Request(prompt, tokens, Sampling(), 0)
    script = AcceptanceScript(
        acceptance.draw(tokens - 1, 1, np.random.default_rng(0)), models.target_info.vocab_size
    )
    race = Race(models, [request], [script], (), acceptance.alpha)
    race.without_compiling([Settings(method="ar"), Settings(method="pearl", gamma=3)], ASSISTANCES[:1])


class Race:
    def __init__(
        self,
        models: WorkerPair,
        requests: Sequence[Request],
        scripts: Sequence[AcceptanceScript],
        odds: RankOdds,
        alpha: float,
    ) -> None:
        self.models, self.odds, self.alpha = models, odds, alpha
        self.cases = list(zip(requests, scripts, strict=True))
        longest = max(len(one.prompt) + one.max_new_tokens for one in requests)
        self.peer = ScriptedTransformers(models.target_spec, models.draft_spec, longest)
        models.reserve([longest + _SPARE_SLOTS])
        self.laps: defaultdict[Entrant, list[tuple[float, int]]] = defaultdict(list)
        self.stalls = Counter[str]()

    def run(
        self, ours: Sequence[Settings], assistances: Sequence[Assistance], report: Callable[[Peers], None]
    ) -> None:
        """It reports before each compilation too, since one may outlast the stage."""
        best = self.without_compiling(ours, assistances)
        notes, compiled = list[str](), [COMPILED, best._replace(static=True)]
        for index, entrant in enumerate(compiled):
            unfinished = [f"With a static cache, {one.name} was not timed." for one in compiled[index:]]
            report(self.figure(notes + unfinished))
            try:
                for case in [
                    *self.cases[:1] * 2,
                    *self.cases,
                ]:  # so that every width is compiled and recorded
                    self._decode(entrant, *case, is_timed=False)
                self._time([entrant], self.cases)
            except Exception as error:  # an older transformers refuses, and a compiler can fail in many ways
                traceback.print_exc()
                cause = f"{type(error).__name__}: {' '.join(str(error).split()):.200}"
                notes.append(f"With a static cache, {entrant.name} did not run ({cause}).")
        report(self.figure(notes))

    def without_compiling(self, ours: Sequence[Settings], assistances: Sequence[Assistance]) -> Entrant:
        """It returns the fastest assisted generation."""
        others = [*(Entrant(one.method, one) for one in ours), GENERATE]
        assisted = [Entrant("assisted generation", one) for one in assistances]
        request, script = self.cases[0]
        short = request._replace(max_new_tokens=min(_WARM_UP_TOKENS, request.max_new_tokens))
        for entrant in others + assisted:
            self._decode(entrant, short, script, is_timed=False)
        self._time(others + assisted, self.cases[:_HEAT_PROMPTS])
        finalists = sorted(assisted, key=self._seconds)[:_FINALISTS]
        self._time(others + finalists, self.cases[_HEAT_PROMPTS:])
        return min(finalists, key=self._seconds)

    def figure(self, notes: list[str]) -> Peers:
        runs = [
            PeerRun(
                name=entrant.name,
                ours=isinstance(entrant.settings, Settings),
                speculates=entrant.name not in ("ar", GENERATE.name),
                settings=self._describe(entrant),
                tokens=sum(request.max_new_tokens for request, _ in self.cases),
                seconds=self._seconds(entrant),
                passes=sum(passes for _, passes in laps),
            )
            for entrant, laps in self.laps.items()
            if len(laps) == len(self.cases)
        ]
        return Peers(
            models=self.models.setup.short_label,
            backend=self.models.target_info.backend,
            stalls=self.stalls,
            alpha=self.alpha,
            runs=runs,
            notes=notes,
        )

    def _time(self, entrants: Sequence[Entrant], cases: Sequence[tuple[Request, AcceptanceScript]]) -> None:
        """Prompt by prompt, so that drift touches all alike."""
        for case in cases:
            for entrant in entrants:
                self._decode(entrant, *case, is_timed=True)

    def _decode(self, entrant: Entrant, request: Request, script: AcceptanceScript, is_timed: bool) -> None:
        self.peer.follow(request, script)
        if torch.cuda.is_available():
            torch.cuda.synchronize()
        with self.models.undisturbed() as stalls:
            tokens, passes, seconds = self._answer(entrant, request, script)
        expected = [script.answer(position) for position in range(request.max_new_tokens)]
        assert tokens == expected, f"{entrant} left the script"
        if is_timed:
            print(f"{entrant.name} {self._describe(entrant)}: {seconds:.3f} s, {passes} passes")
            self.laps[entrant].append((seconds, passes))
            self.stalls.update(stalls)

    def _answer(
        self, entrant: Entrant, request: Request, script: AcceptanceScript
    ) -> tuple[list[int], int, float]:
        if not isinstance(entrant.settings, Settings):
            start = time.perf_counter()
            return *self.peer.generate(request, entrant.settings, entrant.static), time.perf_counter() - start
        own = sequence.Sequence(self.models, request, entrant.settings.schedule, self.odds, script)
        Batch.of(own).run_to_end()
        # By the batch's clock, which leaves out the energy and memory meters. The peer has none.
        return own.tokens, 1 + len(own.run.rounds), own.ttft_s + own.run.duration

    def _seconds(self, entrant: Entrant) -> float:
        return sum(seconds for seconds, _ in self.laps[entrant])

    def _describe(self, entrant: Entrant) -> str:
        parts = [entrant.settings.describe() if entrant.settings else ""]
        if entrant.static:
            parts += ["static cache", "compiled" * hasattr(self.peer.target.model, "_compiled_call")]
        return ", ".join(filter(None, parts))
