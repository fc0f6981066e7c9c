"""A question's load, the scenarios that may answer it, and what any plan says of those."""

from typing import Any

from ...sim.support.errors import InputError
from ...sim.support.notes import Note
from ...sim.support.progress import Progress
from ..estimate.context import Context
from ..estimate.fitting import what_would_hold
from ..estimate.resolved import Resolved
from ..launch.checkpoints import missing_checkpoint, missing_weights
from ..launch.starting import has_command
from ..readers.names import same_model
from ..readers.statistics import LOOK_UP
from .answer import Plan, Shortfall
from .choice import Choice
from .load import Load, load_of
from .question import Question
from .search import Search
from .space import Family, Layout, SearchSpace

_OF_A_DRAFT = ("typical_acceptance", "published_acceptance", "past_head_context")


class Problem:
    def __init__(self, question: Question, progress: Progress) -> None:
        self.question, self.progress = question, progress
        progress("Working out costs", 0, 1)
        self.space = space = SearchSpace(question, progress)
        files, server, notes = space.sources.files, space.usual.server, list[Note]()
        used = (file for file, setup in files.setups if same_model(setup.target, space.target))
        self.files_used = list(dict.fromkeys(filter(None, [files.trace_file, *used])))
        context = Context.of(server, space.architecture, space.sources)
        self.load = self._load(context, notes)
        self.search = Search(self.load, question.objective, question.max_gpus, headroom=question.headroom)
        families = ([one for one in family if self.search.fits(one)] for family in space.families())
        self.families: list[Family] = list(filter(None, families))
        self.pool_families: list[Family] = []  # with separate prefill, once those are searched
        for model in filter(None, [space.target, *(one.draft for one in space.drafts)]):
            notes += missing_weights(model)
        notes += missing_checkpoint(server) if has_command(server) else []
        self.notes = space.sources.notes + space.notes + notes
        progress("Working out costs", 1, 1)

    def _load(self, context: Context, notes: list[Note]) -> Load:
        return load_of(self.space.asked, self.space.sources, context, notes)

    def require_costs(self) -> None:
        if self.space.is_guessed:
            raise InputError(
                "Nothing has timed this machine. Import the runs that `specbranch suggest` writes with the "
                "same options, or give --pair or --gpu."
            )

    def family_of(self, option: Resolved) -> Family:
        """That of an option whose γ or other settings may have been changed."""
        kin = (one for one in (*self.families, *self.pool_families) if one[0].costs is option.costs)
        return next(one for one in kin if one[0].settings.method == option.settings.method)

    def plain_for(self, option: Resolved) -> Resolved:
        """The same GPUs without speculation."""
        family = self.space.family(Layout.of(option), "ar")
        (plain,) = self.space.paired(family, Layout.of(option.prefill)) if option.prefill else family
        return plain

    def plan(self, speculating: Choice | None = None, **fields: Any) -> Plan:
        """With what every plan says of its question. `speculating` is the best with a draft."""
        untried, question, lengths = self._untried(), self.question, self.load.lengths
        plan = Plan(
            speculation_evaluated=untried in (None, "only_look_up"),
            untried=untried,
            target=self.space.target,
            objective=question.objective,
            load=question.requests or self.load.level,
            load_unit="requests" if question.requests else self.load.unit,
            headroom=question.headroom,
            mean_input_tokens=self.load.mean_tokens[0],
            mean_output_tokens=self.load.mean_tokens[1],
            repeated_share=lengths.cached / lengths.input if self.load.has_blocks else None,
            files_used=self.files_used,
            notes=self.notes,
            question=question,
            **fields,
        )
        return plan.model_copy(update={"notes": self._notes_of(plan, speculating)})

    def _notes_of(self, plan: Plan, speculating: Choice | None) -> list[Note]:
        """With those of the recommended command, and without those of drafts that only runners-up use."""
        named = (plan.leader, plan.best, plan.sooner, speculating)
        drafts = {None, *(one.draft for one in named if one)}
        options = [family[0] for family in self.families]
        kept = {note for one in options if one.scenario.speculation.draft in drafts for note in one.notes}
        others = {note for one in options for note in one.notes if note.code in _OF_A_DRAFT} - kept
        notes = [*self.notes, *(plan.leader.command_notes if plan.leader else ())]
        return [one for one in dict.fromkeys(notes) if one not in others]

    def _untried(self) -> Any:
        drafters = [one.drafter for one in self.space.drafts]
        if any(family[0].settings.method != "ar" for family in self.families):
            return "only_look_up" if drafters == [LOOK_UP] and not self.question.drafter else None
        return "no_room" if drafters else "no_method"

    def out_of_memory(self) -> Shortfall:
        space, gpus = self.space, self.space.sources.gpus
        tokens = max(self.load.longest_request, space.usual.server.max_model_len or 0)
        roomiest = max(
            (one for one in gpus if one in space.gpus), key=lambda one: gpus[one].memory_gib, default=None
        )
        holders = what_would_hold(space.usual.changed(gpu=roomiest, tp=space.usual.server.ep), tokens, gpus)
        return Shortfall(binding="memory", longest_request=tokens, would_hold=holders or None)
