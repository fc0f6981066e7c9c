"""A race: several methods decode one prompt in turns, so that each has had about the same time."""

from collections.abc import Callable, Iterator
from dataclasses import replace

from ..sim.methods.base import RankOdds
from ..sim.support.notes import remark
from .choosing import MethodChoice
from .decoding.batch import Batch
from .decoding.sequence import Request, Sequence
from .generation import Generation, generation_of
from .measure.turns import contender_of, share_prompt, take_turns
from .workers.pair import WorkerPair


def race(
    models: WorkerPair,
    request: Request,
    chosen: dict[str, MethodChoice],
    odds: RankOdds,
    on_text: Callable[[str, str, int, float], None] | None,
) -> dict[str, Generation]:
    sequences = {name: Sequence(models, request, one.settings.schedule, odds) for name, one in chosen.items()}
    prefill = share_prompt(models, sequences.values())
    batches = {name: Batch.of(sequence) for name, sequence in sequences.items()}

    def by_the_clock(method: str) -> Iterator[float]:
        while batches[method]:
            for sequence in batches[method].step():
                run, tokens = sequence.run, sequence.tokens
                if on_text:
                    speed = run.tokens / run.duration if run.rounds else 0.0
                    on_text(method, models.tokenizer.decode(tokens), len(tokens), speed)
                yield run.duration

    take_turns(
        models,
        {
            name: contender_of(batches[name], by_the_clock(name), one.on_all_cores)
            for name, one in chosen.items()
        },
    )
    found = {}
    for method, sequence in sequences.items():
        settings, generation = (
            chosen[method].settings,
            generation_of(sequence, chosen[method], batches[method]),
        )
        found[method] = replace(generation, ttft_s=prefill.ttft_s(sequence))
        if settings.schedule.has_lanes and models.devices == 2 and not models.all_cores:
            found[method].notes.append(
                remark("needs_second_device", f"{settings.plain_name} needs a second device, for the draft.")
            )
    return found
