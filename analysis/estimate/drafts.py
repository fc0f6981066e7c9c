"""The drafts that a search tries: those that were asked for, or are in the files, or that the target has."""

from collections.abc import Mapping, Sequence
from typing import NamedTuple

from ...sim.costs.model_catalog import heads_of, loads_in, short_name, trained_for
from ...sim.costs.models.architecture import Architecture
from ...sim.costs.placement import LOOK_UPS, Drafter
from ...sim.support.errors import InputError
from ...sim.support.notes import Note, remark, warning
from ..options import OWN_ENGINE
from ..readers.names import same_model
from ..readers.statistics import LOOK_UP, MTP
from ..scenario import catalogs
from ..scenario.drafters import DFLY, DRAFTER_NAMES, draft_label, drafter_of, is_dfly, longest_draft
from ..scenario.scenario import Speculation, settings_for
from .checks import require_within_block
from .known_drafts import known_head, known_sibling, lender_of, serving_engine
from .server import agreed
from .sources import Sources

_HEADS: tuple[Drafter, ...] = ("eagle3", "dflash", "dspark", "eagle")
TYPICAL_HEAD: Drafter = "eagle3"


class DraftFinder(NamedTuple):
    """What the user asked for may all be left open."""

    target: str
    drafts: Sequence[str]
    drafters: Sequence[Drafter]
    alphas: Mapping[str, float]  # by draft or drafter, or "*" for all
    sources: Sources
    notes: list[Note]
    engine: str | None = None
    gammas: Sequence[int] = ()  # that were given

    def found(self) -> list[Speculation]:
        """At least one. Each is plain speculation of one token, on the target's GPUs."""
        found, gamma = [self._speculation(name) for name in self._names()], max(self.gammas, default=1)
        within = [one for one in found if gamma <= (one.longest_draft or gamma)]
        if self.drafts or self.drafters or self.alphas.keys() - {"*"} or not within:
            for one in found:
                require_within_block(one, gamma)
        for one in found:
            if one not in within:
                label = draft_label(one.draft or "")
                text = f"With at most {one.longest_draft} tokens in a draft, {label} is left out."
                self.notes.append(remark("past_block", text, "gamma"))
        return within

    def _speculation(self, name: str) -> Speculation:
        drafter, files = self._drafter(name), self.sources.files
        logged = [one.gamma for one in files.acceptance_of(self.target, name, with_random_text=True)]
        logged += [
            run.k for run in self.sources.runs_of(self.target) if run.draft and same_model(run.draft, name)
        ]
        is_a_dfly = drafter == "dflash" and is_dfly(self._method(name), name)
        engine = serving_engine(self._engine)
        has_run = any(one.draft == name and one.engine == engine for _, one in files.setups)
        # The engines have DFly only for a head that ships within its target.
        is_foreign = not has_run and (is_a_dfly or not loads_in(name, engine))
        if name in self.drafts and not has_run:
            self._check_meant_for(name)
        is_missing = name == MTP and self._model and not (has_run or logged or self._has_mtp_layer)
        return Speculation(
            settings=settings_for("sps", 1),
            drafter=drafter,
            draft=name,
            draft_gpus=0,
            longest_draft=longest_draft(drafter, name, max(logged, default=None)),
            server_method=DFLY if is_a_dfly else None,
            is_loadable=not is_foreign,
            is_assumed=bool(is_missing),
            alpha=self._alpha(name),
        )

    def _check_meant_for(self, head: str) -> None:
        """A head reads its own target's states, so it serves only a model of that shape."""
        if not ((meant_for := trained_for(head)) and (lender := lender_of(self.target, head))):
            return
        ours, theirs = self._model, catalogs.architecture_at_hand(meant_for)
        if ours and theirs and (ours.hidden_size, ours.layers) != (theirs.hidden_size, theirs.layers):
            raise InputError(
                f"{short_name(head)} is a head for {short_name(lender)}, and cannot draft for "
                f"{short_name(self.target)}. Leave out --draft, to get this target's own."
            )
        text = f"{short_name(head)} was trained for {short_name(lender)}, so it may accept less here."
        self.notes.append(warning("drafts_borrowed", text))

    def _names(self) -> list[str]:
        profile, observed = self.sources.profile, self.sources.files.acceptance(self.target)
        if profile and not all(same_model(name, profile.setup.draft) for name in self.drafts):
            raise InputError(f"The pair's draft is {profile.setup.draft}. Leave out --draft.")
        if profile and set(self.drafters) - {"model"}:
            raise InputError("A pair's costs are those of its draft model. Leave out --drafter, or --pair.")
        if not (profile or self.drafts):
            _ = self._model  # a model from the hub is seen to be a fine-tune only once its config is loaded
        given = [profile.setup.draft] if profile else list(self.drafts)
        names = given or [name for name in self.alphas if name != "*"] or self._in_files()
        names = [name if name in DRAFTER_NAMES else catalogs.full_name(name, self.notes) for name in names]
        names = list(map(self._head_in_files, names))
        if self.drafters:
            names = [name for name in names if given or self._drafter(name) in self.drafters]
            names += [one for one in self.drafters if one not in map(self._drafter, names)]
        elif not names:
            # An α or a log that names no draft is about one drafter, which look-up is not likely to be.
            names = self._own()[:1] if self.alphas or observed else self._all()
        names = list(dict.fromkeys(map(self._named, names)))
        if unused := [
            key for key in self.alphas if key != "*" and not any(self._is(name, key) for name in names)
        ]:
            raise InputError(f"alpha is given for {unused[0]}, which is not among the drafts.")
        if len(names) > 1 and any(one.draft is None for one in observed):
            raise InputError("An imported file does not name its draft. Give that one draft with --draft.")
        return names

    def _head_in_files(self, name: str) -> str:
        """A kind of head stands for the one head of that kind that the files name."""
        if name not in (*_HEADS, MTP):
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
        """The kinds that the target has, beside look-up, or else a typical head."""
        sibling = ["model"] if known_sibling(self.target, self._engine) else []
        heads = [one for one in _HEADS if known_head(self.target, one, self._engine)]
        if "eagle3" in heads and "eagle" in heads:
            heads.remove("eagle")  # which it succeeds
        has_mtp = self._has_mtp_layer or known_head(self.target, "mtp", self._engine)
        return [*sibling, *([MTP] if has_mtp else []), *heads] or [TYPICAL_HEAD]

    def _all(self) -> list[str]:
        """With look-up, and a typical head where vLLM would refuse all else."""
        own = self._own()
        if self._engine == OWN_ENGINE:  # it runs no heads, so none is assumed
            is_assumed = own == [TYPICAL_HEAD] and not known_head(self.target, TYPICAL_HEAD, self._engine)
            return [LOOK_UP] if is_assumed else [*own, LOOK_UP]
        sibling, model = catalogs.architecture_at_hand(known_sibling(self.target, self._engine)), self._model
        is_refused = own == ["model"] and sibling and model and sibling.vocab_size != model.vocab_size
        return [*own, *([TYPICAL_HEAD] if is_refused else []), LOOK_UP]

    def _named(self, name: str) -> str:
        """A kind of drafter becomes the catalog's draft of that kind, if there is one."""
        drafter, target = self._drafter(name), short_name(self.target)
        if name != drafter or drafter in LOOK_UPS or self.sources.files.has_draft(name):
            return name
        if drafter == MTP and self._has_mtp_layer:
            return name
        if drafter == "model":
            if not (draft := known_sibling(self.target, self._engine)):
                raise InputError(f"No draft model is known for {target}. Give --draft.")
        elif not (draft := known_head(self.target, drafter, self._engine)):
            self._note_assumed(drafter)
            return name
        if lender := lender_of(self.target, draft):
            text = (
                f"{target} has the shape and vocabulary of {short_name(lender)}, so it is given that model's "
                "drafts. They may accept less for it."
            )
            self.notes.append(warning("drafts_borrowed", text, "draft"))
        return draft

    def _note_assumed(self, drafter: Drafter) -> None:
        target = short_name(self.target)
        if drafter != MTP:
            text = (
                f"No such head is known for {target}, so {DRAFTER_NAMES[drafter]} of a typical size is "
                "assumed. You would have to find or train one."
            )
            self.notes.append(warning("head_assumed", text, "draft"))
        elif self._model:
            text = f"{target} ships no MTP layer. This is what one would give."
            self.notes.append(warning("head_assumed", text))

    def _is(self, name: str, key: str) -> bool:
        return key == self._drafter(name) or same_model(key, name)

    def _alpha(self, draft: str) -> float | None:
        own = (alpha for key, alpha in self.alphas.items() if key != "*" and self._is(draft, key))
        return next(own, self.alphas.get("*"))

    def _drafter(self, draft: str) -> Drafter:
        if draft == self.target and (own := [one for one in _HEADS if draft in heads_of(draft, one)]):
            return own[0]  # it ships within the target's checkpoint
        found = drafter_of(self._method(draft), draft)
        heads = [one for one in self.drafters if one in (*_HEADS, MTP)]
        # A head's name may not tell what it is.
        is_unknown = found == "model" and draft in self.drafts and not catalogs.architecture_at_hand(draft)
        return heads[0] if is_unknown and heads and "model" not in self.drafters else found

    def _method(self, draft: str) -> str | None:
        """That a server in the files used it with."""
        setups = (one for _, one in self.sources.files.setups if one.draft and same_model(one.draft, draft))
        return next((one.method for one in setups if one.method), None)

    @property
    def _engine(self) -> str | None:
        return self.engine or agreed(self.sources.setups_of(self.target), "engine")

    @property
    def _has_mtp_layer(self) -> bool:
        model = self._model
        codes = {one.code for one in model.simplifications} if model else set()
        return bool(model and model.mtp_layers) and "mtp_layers_not_published" not in codes

    @property
    def _model(self) -> Architecture | None:
        has_run = self.sources.profile or self.sources.runs_of(self.target)
        return self.sources.architecture(self.target, bool(has_run))
