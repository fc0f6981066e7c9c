"""The server that `predict` answers for: the target alone and each draft get the same GPUs and memory."""

from collections.abc import Iterator, Sequence
from typing import NamedTuple

from ...sim.costs.model_catalog import short_name
from ...sim.costs.placement import LOOK_UPS
from ...sim.support.notes import Note, warning
from ..estimate.checks import DoesNotFitError, UnevenSplitError
from ..estimate.fitting import counts_in_a_node, counts_on_two_nodes
from ..estimate.resolved import Resolved
from ..estimate.resolving import FULLEST, fewest_gpus_note, resolve
from ..estimate.server import as_in_files
from ..estimate.sources import Sources
from ..scenario.catalogs import find_gpu, full_name
from ..scenario.scenario import Scenario, Speculation


class _Fit(NamedTuple):
    """A server that holds the target, and those of the drafts that fit beside it."""

    asked: Scenario
    alone: Resolved
    beside: list[Resolved]

    def has_a_draft(self, drafts: Sequence[Speculation]) -> bool:
        """Look-up fits anywhere, so it does not stand in for a draft with weights."""
        fitting = [one.scenario.speculation for one in self.beside]
        holds = not self.alone.holds_requests or any(one.holds_requests for one in self.beside)
        return not drafts or (holds and bool(fitting) and _has_weights(fitting) == _has_weights(drafts))


def baseline(asked: Scenario, drafts: Sequence[Speculation], sources: Sources) -> tuple[Scenario, list[Note]]:
    """`asked`, with its tp, its precision and its share of the memory settled where they were open."""
    asked = asked.alone
    ladder = list(_ladder(asked, sources))
    fits: list[list[_Fit]] = []
    for rung in ladder:
        fits.append(list(filter(None, (_fit(one, drafts, sources) for one in rung))))
        if first := next((one for found in fits for one in found), None):
            # More GPUs or fewer bits are no remedy for a draft whose heads do not split.
            drafts = [one for one in drafts if _splits(first.asked, one, sources)]
        if chosen := _fewest([one for one in fits[-1] if one.has_a_draft(drafts)]):
            break
    else:
        chosen = next(filter(None, map(_fewest, fits)), None)
    # Where nothing holds it, the error is that of the question as it was asked.
    chosen = chosen or _Fit(asked, resolve(asked, sources), [])
    smallest = next(filter(None, map(_fewest, fits)), chosen)
    settled = chosen.asked.changed(tp=chosen.alone.scenario.server.tp)
    # Imported runs may have given a draft more than the target alone. A share that nobody gave stays open,
    # because a command would pin it.
    shares = {one.scenario.server.memory_utilization or 0 for one in (chosen.alone, *chosen.beside)}
    if len(shares) > 1:
        settled = settled.changed(memory_utilization=max(shares))
    return settled, _changes(asked, chosen, smallest, ladder[0])


def _ladder(asked: Scenario, sources: Sources) -> Iterator[list[Scenario]]:
    """Ever larger changes, each on ever more GPUs. What was given or measured stays as it is."""
    target = full_name(asked.server.target or "")
    server = as_in_files(asked.changed(target=target), sources).server
    gpu = sources.gpus.get(find_gpu(server.gpu or "", sources.gpus) or "")
    if not gpu or sources.profile or sources.calibrations.nearest(asked.changed(target=target).server):
        yield [asked]
        return
    model = sources.architecture(target, False)
    node = [server.tp] if server.tp else counts_in_a_node(gpu, model, server.ep) or [server.ep or 1]
    yield [asked.changed(tp=tp) for tp in node]
    if not (server.memory_utilization or server.kv_cache_tokens):
        yield [asked.changed(tp=node[-1], memory_utilization=FULLEST)]
    if server.tp:
        return
    may_convert = not server.quantization and model and model.precision == "bf16"
    if may_convert:
        yield [asked.changed(tp=tp, quantization="fp8") for tp in node]
    for tp in counts_on_two_nodes(gpu, model, server.ep):
        yield [asked.changed(tp=tp)]
        if may_convert:
            yield [asked.changed(tp=tp, quantization="fp8")]


def _fit(scenario: Scenario, drafts: Sequence[Speculation], sources: Sources) -> _Fit | None:
    if not (alone := _resolved(scenario, sources)):
        return None
    same = scenario.changed(tp=alone.scenario.server.tp)
    beside = (_resolved(same._replace(speculation=one), sources) for one in drafts)
    return _Fit(scenario, alone, list(filter(None, beside)))


def _resolved(scenario: Scenario, sources: Sources) -> Resolved | None:
    try:
        return resolve(scenario, sources)
    except DoesNotFitError:
        return None


def _splits(scenario: Scenario, draft: Speculation, sources: Sources) -> bool:
    try:
        resolve(scenario._replace(speculation=draft), sources)
    except DoesNotFitError as error:
        return not isinstance(error, UnevenSplitError)
    return True


def _fewest(fits: Sequence[_Fit]) -> _Fit | None:
    """The first whose cache holds the longest requests, or else the roomiest."""
    return next((one for one in fits if one.alone.holds_requests), fits[-1] if fits else None)


def _has_weights(drafts: Sequence[Speculation]) -> bool:
    return any(one.drafter not in LOOK_UPS for one in drafts)


def _changes(asked: Scenario, chosen: _Fit, smallest: _Fit, as_asked: Sequence[Scenario]) -> list[Note]:
    """`smallest` would do for the target alone."""
    server, ours, gpu = chosen.alone.scenario.server, chosen.asked.server, chosen.alone.gpu
    name, hardware = short_name(server.target or ""), f"{server.tp} × {server.gpu}"
    is_for_a_draft, most = chosen is not smallest, as_asked[-1].server.tp
    what = f"{name} and a draft do" if is_for_a_draft else f"{name} does"
    if ours.memory_utilization != asked.server.memory_utilization:
        text = (
            f"{what} not fit on {hardware} at the usual share of the memory, so the server gets "
            f"{FULLEST:.0%} of it, with and without speculation. That leaves little to spare."
        )
        return [warning("changed_to_fit", text, "tp")]
    is_converted = ours.quantization != asked.server.quantization
    has_nodes = bool(gpu and ours.tp != most and (ours.tp or 1) > gpu.max_tp)
    if is_converted or has_nodes:
        text = (
            f"{what} not fit on {most} × {server.gpu}{' in 16 bits' if is_converted else ''}, so this is for "
            f"{'FP8 weights on ' if is_converted else ''}{hardware}{' in two nodes' if has_nodes else ''}."
        )
        return [warning("changed_to_fit", text)]
    if is_for_a_draft:
        text = (
            f"{name} alone fits on {smallest.alone.scenario.server.tp} × {server.gpu}, but no draft fits "
            f"beside it there, so this is for {hardware}, with and without speculation."
        )
        return [warning("changed_to_fit", text)]
    return [fewest_gpus_note(server)] if len(as_asked) > 1 and (server.tp or 1) > 1 else []
