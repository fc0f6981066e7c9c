"""The drafters that a plan tries: which they are, whether they suit the target, and their acceptance."""

from collections.abc import Sequence
from typing import NamedTuple

from ...sim.acceptance.statistics import trace_alpha
from ...sim.costs.model_catalog import short_name, smaller_siblings
from ...sim.costs.models.architecture import Architecture
from ...sim.costs.placement import Drafter
from ...sim.profiles.profile import PairProfile
from ...sim.serving import PositionAcceptance
from ...sim.support.errors import InputError
from ..readers.evidence import Evidence
from ..readers.names import same_model
from ..readers.statistics import LOOK_UP, MTP
from ..replicas import catalogs
from ..replicas.acceptance import Accepted, best_draft, known_acceptance, of_answers, of_logs, published_for
from ..replicas.calibration import Calibration
from ..replicas.pricing import measured_draft
from ..replicas.replica import DRAFTER_NAMES, drafter_of

_HEADS: tuple[Drafter, ...] = ("eagle3", "dflash")
# Embedding tables of one tokenizer are padded by less than this.
_PADDING = 0.01


class Draft(NamedTuple):
    name: str  # of its model, or else its drafter's own
    drafter: Drafter
    accepted: Accepted
    in_vllm: bool = True

    @property
    def acceptance(self) -> PositionAcceptance:
        return self.accepted.acceptance


class Wanted(NamedTuple):
    """What the user asked for. All of it may be left open."""

    drafts: Sequence[str]
    drafters: Sequence[Drafter]
    alphas: dict[str, float]  # by draft or drafter, or "*" for all
    task: str | None


class DraftFinder(NamedTuple):
    wanted: Wanted
    target: str
    evidence: Evidence
    profile: PairProfile | None
    calibrations: Sequence[Calibration]
    notes: list[str]

    def drafts(self) -> list[Draft]:
        found = []
        for name in self._names():
            drafter = self._drafter(name)
            accepted = self._acceptance(name, drafter)
            found.append(Draft(name, drafter, accepted, self._vocabulary_suits_vllm(name, drafter)))
        return found

    def _names(self) -> list[str]:
        wanted, observed = self.wanted, self.evidence.acceptance(self.target)
        if self.profile and not all(same_model(name, self.profile.setup.draft) for name in wanted.drafts):
            raise InputError(f"The pair's draft is {self.profile.setup.draft}. Leave out --draft.")
        if self.profile and set(wanted.drafters) - {"model"}:
            raise InputError("A pair's costs are those of its draft model. Leave out --drafter, or --pair.")
        given = [self.profile.setup.draft] if self.profile else list(wanted.drafts)
        names = given or [name for name in wanted.alphas if name != "*"] or self._in_files()
        names = [name if name in DRAFTER_NAMES else catalogs.full_name(name, self.notes) for name in names]
        names = list(map(self._head_in_files, names))
        if wanted.drafters:
            names = [name for name in names if given or self._drafter(name) in wanted.drafters]
            missing = [one for one in wanted.drafters if one not in map(self._drafter, names)]
            names += [name for drafter in missing for name in self._of_kind(drafter)]
        elif not names:
            if not self._own():
                self.notes.append("No draft is known for this target. Give --draft, or --drafter.")
            # An α or a log that names no draft is about one drafter, which look-up is not likely to be.
            names = self._own()[:1] if wanted.alphas or observed else [*self._own(), LOOK_UP]
        names = list(dict.fromkeys(names))
        if unused := [
            key for key in wanted.alphas if key != "*" and not any(self._is(name, key) for name in names)
        ]:
            raise InputError(f"alpha is given for {unused[0]}, which is not among the drafts.")
        if len(names) > 1 and any(one.draft is None for one in observed):
            raise InputError("An imported file does not name its draft. Give that one draft with --draft.")
        return names

    def _head_in_files(self, name: str) -> str:
        """A kind of head stands for the one head of that kind that the files name."""
        if name not in (*_HEADS, "eagle"):
            return name
        heads = {one for one in self._in_files() if self._drafter(one) == name}
        return heads.pop() if len(heads) == 1 else name

    def _in_files(self) -> list[str]:
        """A load client's run may name its draft, and leave the acceptance to a file that names none."""
        evidence = self.evidence
        runs = [run for run in evidence.runs if run.k and same_model(run.target, self.target)]
        named = [one.draft for one in evidence.acceptance(self.target) if one.draft]
        named += [run.draft for run in runs if run.draft]
        # Logged answers always give look-up's acceptance, which must not hide the drafts that the target has.
        answered = [one.draft for one in evidence.answered(self.target)]
        if any(one.draft is None for one in evidence.acceptance(self.target)):
            return named
        return named + answered if named or answered != [LOOK_UP] else []

    def _own(self) -> list[str]:
        """What the target has, beside look-up."""
        model = self._config_of(self.target)
        heads = [best_draft(self.target, one) or one for one in _HEADS if published_for(self.target, one)]
        return [*self._siblings(), *[MTP] * bool(model and model.mtp_layers), *heads] if model else []

    def _siblings(self) -> list[str]:
        published = best_draft(self.target, "model")
        return [published] if published else smaller_siblings(self.target)[:1]

    def _of_kind(self, drafter: Drafter) -> list[str]:
        if drafter == "model":
            if not self._siblings():
                raise InputError(f"No draft model is known for {short_name(self.target)}. Give --draft.")
            return self._siblings()
        model, name = self._config_of(self.target), short_name(self.target)
        head = best_draft(self.target, drafter)
        if drafter == MTP and model and not model.mtp_layers:
            self.notes.append(f"The config of {name} has no MTP layer. This is what one would give.")
        elif drafter not in (MTP, LOOK_UP) and not head:
            self.notes.append(f"For {name}, {DRAFTER_NAMES[drafter]} of a typical size is assumed.")
        return [head or drafter]

    def _is(self, name: str, key: str) -> bool:
        return key == self._drafter(name) or same_model(key, name)

    def _acceptance(self, draft: str, drafter: Drafter) -> Accepted:
        alphas = self.wanted.alphas
        alpha = next((alphas[key] for key in alphas if key != "*" and self._is(draft, key)), alphas.get("*"))
        if alpha is not None:
            return Accepted(PositionAcceptance.of_alpha(alpha), f"α = {alpha:g}, as given")
        if answered := of_answers(self.evidence, self.target, draft):
            return answered
        for calibration in self.calibrations:
            key = measured_draft(calibration, draft)
            if key is not None and calibration.on_real_text(key):
                return Accepted(calibration.acceptance(key, None), "fitted to the imported runs")
        if logged := of_logs(self.evidence, self.target, draft, drafter):
            return logged
        if self.profile and self.profile.workloads:
            alpha = trace_alpha(self.profile.workload().traces)
            return Accepted(PositionAcceptance.of_alpha(alpha), f"α = {alpha:.2f}, measured by the profile")
        accepted = known_acceptance(self.target, drafter, draft, self.wanted.task)
        self.notes.append(accepted.note(self.target, drafter))
        return accepted

    def _drafter(self, draft: str) -> Drafter:
        used = (one.method for _, one in self.evidence.setups if one.draft and same_model(one.draft, draft))
        found = drafter_of(next(filter(None, used), None), draft)
        heads = [one for one in self.wanted.drafters if one in (*_HEADS, "eagle")]
        # A head's name may not tell what it is.
        is_unknown = (
            found == "model" and draft in self.wanted.drafts and not catalogs.architecture_at_hand(draft)
        )
        return heads[0] if is_unknown and heads and "model" not in self.wanted.drafters else found

    def _config_of(self, model: str, has_run: bool = False) -> Architecture | None:
        """What was measured can do without a config."""
        is_measured = has_run or self.profile or self.calibrations
        return (catalogs.architecture_at_hand if is_measured else catalogs.load_architecture)(model)

    def _vocabulary_suits_vllm(self, draft: str, drafter: Drafter) -> bool:
        """A pair that has run together is never refused."""
        has_run = bool(self.profile) or any(one.draft == draft for _, one in self.evidence.setups)
        if draft in DRAFTER_NAMES:
            return True
        models = self._config_of(self.target, has_run), self._config_of(draft, has_run or drafter != "model")
        ours, theirs = (model and model.vocab_size for model in models)
        if not ours or not theirs or ours == theirs:
            return True
        sizes = f"{short_name(draft)} has a vocabulary of {theirs:,} tokens, and the target of {ours:,}"
        if abs(theirs / ours - 1) > _PADDING and not has_run:
            raise InputError(f"{sizes}. Choose a draft that shares the target's tokenizer.")
        if drafter == "model":
            self.notes.append(
                f"{sizes}. vLLM refuses that, and other servers may. This engine needs only one tokenizer."
            )
        return drafter != "model"
