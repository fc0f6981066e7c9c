"""A hierarchical model of published acceptance. `benchmarks.acceptance.fit` fits it.

A draft token's log-odds of acceptance is a sum of effects: of the drafter, the target's family, the head, the
traffic and so on. Each kind of effect is normal across its levels, so a level without data is 0, with the
whole of that spread as its doubt.
"""

import re
from collections.abc import Mapping
from functools import cache
from math import log2
from typing import NamedTuple

import numpy as np
from pydantic import Field

from ...data import SHIPPED
from ...sim.costs.model_catalog import short_name
from ...sim.costs.placement import LOOK_UPS, Drafter
from ...sim.support.validated import Record
from ..readers.names import model_key
from .tasks import MIXED, TASK_KINDS

DEPTH = 16  # deeper positions are like the last
USUAL_TEMPERATURE, _TEMPERATURE_VARIANCE = 0.5, 1 / 12  # of one that may be anything from 0 to 1
_PRECISION_ENDING = re.compile(r"-(fp8|mxfp8|nvfp4|mxfp4|fp4|int4|awq|gptq|bf16)$")
_FAMILY = re.compile(r"[a-z]+(-?oss)?(-?[345](?!\d*b))?")
_FAMILIES = {"qwen3-next": "qwen3.5", "qwen3.5": "qwen3.5", "qwen3.6": "qwen3.5", "qwen3-coder": "qwen3-2507"}
_KINDS = [kind for kind in TASK_KINDS if kind != MIXED]
_EVEN_MIX = dict.fromkeys(_KINDS, 1 / len(_KINDS))  # as the benchmarks of many kinds have it
_OCTAVE_DOUBT = 0.3  # assumed: a share of the fall past a head's context, since one head's was measured

# How an effect spreads over a round's positions: on all alike, on all but the first, or growing with depth.
LEVEL, AFTER_FIRST, DEEPER = range(3)


def shapes(positions: int = DEPTH) -> np.ndarray:
    """[shapes, positions]. The two that change with depth are about 0 at the second position."""
    depth = np.minimum(np.arange(1, positions + 1), DEPTH)
    return np.array([np.ones(positions), (depth > 1) - 1.0, np.log(depth / 2)])


class Case(NamedTuple):
    target: str
    drafter: Drafter
    draft: str | None = None
    kind: str = MIXED
    benchmark: str | None = None
    temperature: float | None = None
    draft_billions: float | None = None  # of a draft model's parameters
    octaves: float = 0.0  # doublings by which the context is past that which a head was trained on
    is_finetune: bool = False  # of `target`, for which the draft was made
    # Only published figures have these.
    publisher: str = ""
    samples_drafts: bool = False
    flaw: str = ""


class Term(NamedTuple):
    group: str
    level: str
    value: float = 1.0
    shape: int = LEVEL


def terms(case: Case, mix: Mapping[str, float] = _EVEN_MIX) -> list[Term]:
    """Groups that start with "by" are a publisher's own doing, and so is a user's."""
    target, drafter, publisher = original(case.target), case.drafter, case.publisher
    drafter = "ngram" if drafter in LOOK_UPS else drafter
    # SGLang's makers republished the first EAGLE-3 heads, and then trained their own.
    draft = (case.draft or "").replace("lmsys/sglang-EAGLE3-LLaMA", "yuhuili/EAGLE3-LLaMA").lower()
    family, maker = family_of(target), "specforge" if "specforge" in draft else draft.rpartition("/")[0]
    head = f"{target} {drafter} {draft and model_key(draft)}"
    kinds = mix if case.kind == MIXED else {case.kind: 1.0}
    heat = USUAL_TEMPERATURE if case.temperature is None else case.temperature
    traffic = case.benchmark or case.kind
    found = [
        Term("mean", ""),
        Term("family", family),
        Term("head", head),
        *(Term("kind", kind, share) for kind, share in kinds.items()),
        Term("temperature", "sampled" if case.samples_drafts else "greedy", heat),
        Term("after the first", drafter, shape=AFTER_FIRST),
        Term("depth", drafter, shape=DEEPER),
        Term("by flaw", case.flaw, float(bool(case.flaw))),
        Term("by publisher", publisher),
        Term("by series", f"{publisher} {head} {traffic}"),
        Term("by series and temperature", f"{publisher} {head}", heat),
        Term("by series and depth", f"{publisher} {head}", shape=DEEPER),
    ]
    if drafter == "ngram":  # it has too few figures to tell more effects apart
        found.append(Term("pool", "", float(case.drafter == "suffix")))  # of earlier answers
        return [one for one in found if one.value]
    found += [
        Term("drafter", drafter),
        Term("benchmark", case.benchmark or ""),
        Term("target", target),
        Term("family and drafter", f"{family} {drafter}"),
        Term("maker", f"{maker or head} {drafter}"),
        *(Term("drafter and kind", f"{drafter} {kind}", share) for kind, share in kinds.items()),
        *(Term("family and kind", f"{family} {kind}", share) for kind, share in kinds.items()),
        Term("family and depth", f"{family} {drafter}", shape=DEEPER),
        Term("head and depth", head, shape=DEEPER),
        Term("draft size", "", log2(case.draft_billions or 1)),
        Term("context", "", case.octaves),
        Term("by publisher and traffic", f"{publisher} {traffic}"),
        Term("by publisher and head", f"{publisher} {head}"),
    ]
    return [one for one in found if one.value]


def original(target: str) -> str:
    """A quantized model takes its original's effects."""
    return model_key(_PRECISION_ENDING.sub("", short_name(target).lower()))


def family_of(target: str) -> str:
    name = original(target).removeprefix("meta-").removeprefix("nvidia-")
    if name.startswith("qwen3") and "2507" in name:
        return "qwen3-2507"
    known = (family for start, family in _FAMILIES.items() if name.startswith(start))
    return next(known, found[0] if (found := _FAMILY.match(name)) else name)


class LogOdds(NamedTuple):
    """Of a median request, at each position. One draw moves all the positions together."""

    means: np.ndarray
    deviations: np.ndarray
    is_published: bool  # for this very target and draft


class Effects(Record):
    spreads: dict[str, float]  # each group's standard deviation across its levels
    levels: dict[str, dict[str, tuple[float, float]]]  # by group: each one's mean and standard deviation
    noise: float
    mix: dict[str, float]  # each kind's share of the publishers' traffic, for a user who names none
    widening: float = 1.0  # of the deviations, so that 90% intervals hold 90% of what a fit has not seen

    def of(self, term: Term) -> tuple[float, float]:
        return self.levels.get(term.group, {}).get(term.level, (0.0, self.spreads[term.group]))

    def log_odds(self, case: Case) -> LogOdds:
        means, summed = self._summed(case)
        variances = self.widening**2 * summed
        variances[LEVEL] += (self.widening * self.noise) ** 2
        if case.temperature is None:
            variances[LEVEL] += _TEMPERATURE_VARIANCE * self.of(Term("temperature", "greedy"))[0] ** 2
        if case.kind == MIXED and not case.benchmark:  # which may be any one kind too
            each = np.array([self._summed(case._replace(kind=kind))[:, LEVEL] for kind in self.mix])
            squares = (each[:, 0] - means[LEVEL]) ** 2 + self.widening**2 * (each[:, 1] - summed[LEVEL])
            variances[LEVEL] += squares @ list(self.mix.values())
        if case.octaves:
            variances[LEVEL] += (_OCTAVE_DOUBT * case.octaves * self.of(Term("context", ""))[0]) ** 2
        is_published = next(one.level for one in terms(case) if one.group == "head") in self.levels["head"]
        if case.is_finetune and (
            case.draft or case.drafter == "mtp"
        ):  # assumed: a draft for another model is a little worse
            lost, is_published = self.spreads["head"], False
            means[LEVEL], variances[LEVEL] = means[LEVEL] - lost, variances[LEVEL] + 2 * lost**2
        return LogOdds(means @ shapes(), np.sqrt(variances @ shapes() ** 2), is_published)

    def _summed(self, case: Case) -> np.ndarray:
        """[means and variances, shapes]"""
        sums = np.zeros((2, 3))
        for term in terms(case, _EVEN_MIX if case.benchmark else self.mix):
            mean, deviation = self.of(term)
            sums[:, term.shape] += term.value * mean, (term.value * deviation) ** 2
        return sums


class AcceptanceModel(Record):
    """Look-up copies text where the others predict it, so it has effects of its own."""

    trained: Effects
    look_up: Effects
    sources: dict[str, str] = Field(default_factory=dict)

    def __hash__(self) -> int:
        return id(self)

    def log_odds(self, case: Case) -> LogOdds:
        return (self.look_up if case.drafter in LOOK_UPS else self.trained).log_odds(case)


@cache
def shipped_model() -> AcceptanceModel:
    return AcceptanceModel.model_validate_json((SHIPPED / "catalog" / "acceptance.json").read_bytes())
