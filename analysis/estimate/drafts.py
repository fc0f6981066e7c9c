"""The drafts that a search tries: those that were asked for, or are in the files, or that the target has."""

from collections.abc import Mapping, Sequence
from typing import NamedTuple

from ...sim.costs.model_catalog import short_name, smaller_siblings
from ...sim.costs.models.architecture import Architecture
from ...sim.costs.placement import Drafter
from ...sim.support.errors import InputError
from ...sim.support.notes import Note, warning
from ..evidence.acceptance import best_draft, published_for
from ..readers.names import same_model
from ..readers.statistics import LOOK_UP, MTP
from ..scenario import catalogs
from ..scenario.drafters import DRAFTER_NAMES, drafter_of
from ..scenario.scenario import Speculation, settings_for
from .sources import Sources

_HEADS: tuple[Drafter, ...] = ("eagle3", "dflash")


class DraftFinder(NamedTuple):
    """What the user asked for may all be left open."""

    target: str
    drafts: Sequence[str]
    drafters: Sequence[Drafter]
    alphas: Mapping[str, float]  # by draft or drafter, or "*" for all
    sources: Sources
    notes: list[Note]

    def found(self) -> list[Speculation]:
        """Each as plain speculation of one token, on the target's GPUs."""
        settings = settings_for("sps", 1)
        return [
            Speculation(
                settings=settings,
                drafter=self._drafter(name),
                draft=name,
                draft_gpus=0,
                alpha=self._alpha(name),
            )
            for name in self._names()
        ]

    def _names(self) -> list[str]:
        profile, observed = self.sources.profile, self.sources.files.acceptance(self.target)
        if profile and not all(same_model(name, profile.setup.draft) for name in self.drafts):
            raise InputError(f"The pair's draft is {profile.setup.draft}. Leave out --draft.")
        if profile and set(self.drafters) - {"model"}:
            raise InputError("A pair's costs are those of its draft model. Leave out --drafter, or --pair.")
        given = [profile.setup.draft] if profile else list(self.drafts)
        names = given or [name for name in self.alphas if name != "*"] or self._in_files()
        names = [name if name in DRAFTER_NAMES else catalogs.full_name(name, self.notes) for name in names]
        names = list(map(self._head_in_files, names))
        if self.drafters:
            names = [name for name in names if given or self._drafter(name) in self.drafters]
            missing = [one for one in self.drafters if one not in map(self._drafter, names)]
            names += [name for drafter in missing for name in self._of_kind(drafter)]
        elif not names:
            if not self._own():
                self.notes.append(
                    warning("no_draft", "No draft is known for this target.", "draft", "drafter")
                )
            # An α or a log that names no draft is about one drafter, which look-up is not likely to be.
            names = self._own()[:1] if self.alphas or observed else [*self._own(), LOOK_UP]
        names = list(dict.fromkeys(names))
        if unused := [
            key for key in self.alphas if key != "*" and not any(self._is(name, key) for name in names)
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
        evidence = self.sources.files
        named = [one.draft for one in evidence.acceptance(self.target) if one.draft]
        named += [run.draft for run in self.sources.runs_of(self.target) if run.k and run.draft]
        # Logged answers always give look-up's acceptance, which must not hide the drafts that the target has.
        answered = [one.draft for one in evidence.answered(self.target)]
        if any(one.draft is None for one in evidence.acceptance(self.target)):
            return named
        return named + answered if named or answered != [LOOK_UP] else []

    def _own(self) -> list[str]:
        """What the target has, beside look-up."""
        model = self._model
        heads = [best_draft(self.target, one) or one for one in _HEADS if published_for(self.target, one)]
        return [*self._siblings(), *([MTP] if model.mtp_layers else []), *heads] if model else []

    def _siblings(self) -> list[str]:
        published = best_draft(self.target, "model")
        return [published] if published else smaller_siblings(self.target)[:1]

    def _of_kind(self, drafter: Drafter) -> list[str]:
        if drafter == "model":
            if not self._siblings():
                raise InputError(f"No draft model is known for {short_name(self.target)}. Give --draft.")
            return self._siblings()
        model, name = self._model, short_name(self.target)
        head = best_draft(self.target, drafter)
        if drafter == MTP and model and not model.mtp_layers:
            text = f"The config of {name} has no MTP layer. This is what one would give."
            self.notes.append(warning("head_assumed", text))
        elif drafter not in (MTP, LOOK_UP) and not head:
            text = f"For {name}, {DRAFTER_NAMES[drafter]} of a typical size is assumed."
            self.notes.append(warning("head_assumed", text))
        return [head or drafter]

    def _is(self, name: str, key: str) -> bool:
        return key == self._drafter(name) or same_model(key, name)

    def _alpha(self, draft: str) -> float | None:
        own = (alpha for key, alpha in self.alphas.items() if key != "*" and self._is(draft, key))
        return next(own, self.alphas.get("*"))

    def _drafter(self, draft: str) -> Drafter:
        used = (
            one.method for _, one in self.sources.files.setups if one.draft and same_model(one.draft, draft)
        )
        found = drafter_of(next(filter(None, used), None), draft)
        heads = [one for one in self.drafters if one in (*_HEADS, "eagle")]
        # A head's name may not tell what it is.
        is_unknown = found == "model" and draft in self.drafts and not catalogs.architecture_at_hand(draft)
        return heads[0] if is_unknown and heads and "model" not in self.drafters else found

    @property
    def _model(self) -> Architecture | None:
        has_run = self.sources.profile or self.sources.runs_of(self.target)
        return self.sources.architecture(self.target, bool(has_run))
