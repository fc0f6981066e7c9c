"""The power that the GPUs draw while a method decodes.

A timed turn is over before their energy counters have moved more than a few times, so this takes its own.
"""

from math import ceil

from ..decoding.batch import Batch
from ..decoding.sequence import Sequence
from ..workers.loaded_model import LoadedModel
from . import energy
from .turns import share_prompt

_MOST_REPEATS = 256


def decoding_watts(timed: Sequence) -> float | None:
    """Decode a timed answer again and again, or the start of a long one. None without a counter."""
    models, batch = timed.models, Batch(timed.models)
    if not timed.run.rounds or energy.joules_used(models.gpu_uuids(timed.schedule.uses_draft)) is None:
        return None
    repeats = min(ceil(energy.METERED_SECONDS / timed.run.duration), _MOST_REPEATS)
    copies = [
        Sequence(models, timed.request, timed.schedule, timed.odds, timed.script) for _ in range(repeats)
    ]
    caches = [one.cache for one in copies]
    try:
        share_prompt(models, copies)
        for copy in copies:
            batch.add(copy)
        models.call_both(LoadedModel.switch, [], caches)
        with models.undisturbed(), batch.running():
            while batch and batch.now < energy.METERED_SECONDS:
                batch.step()
    finally:
        models.release(caches)
    seconds = batch.now - copies[0].first_token_at
    return None if batch.joules is None else batch.joules / seconds
