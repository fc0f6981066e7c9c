"""A question's load, and the scenarios that may answer it."""

from ...sim.support.notes import Note
from ...sim.support.progress import Progress
from ..estimate.context import Context
from ..estimate.resolved import Resolved
from ..launch.checkpoints import missing_checkpoint, missing_weights
from ..launch.starting import has_command
from ..readers.names import same_model
from .load import load_of
from .question import Question
from .search import Search
from .space import Family, SearchSpace


class Problem:
    def __init__(self, question: Question, progress: Progress) -> None:
        self.question, self.progress = question, progress
        progress("Working out costs", 0, 1)
        self.space = space = SearchSpace(question, progress)
        files, server, notes = space.sources.files, space.usual.server, list[Note]()
        used = (file for file, setup in files.setups if same_model(setup.target, space.target))
        self.files_used = list(dict.fromkeys(filter(None, [files.trace_file, *used])))
        context = Context.of(server, space.architecture, space.sources)
        self.load = load_of(space.asked, space.sources, context, notes)
        self.search = Search(self.load, question.objective, question.max_gpus, headroom=question.headroom)
        families = ([one for one in family if self.search.fits(one)] for family in space.families())
        self.families: list[Family] = list(filter(None, families))
        for model in filter(None, [space.target, *(one.draft for one in space.drafts)]):
            notes += missing_weights(model)
        notes += missing_checkpoint(server) if has_command(server) else []
        self.notes = space.sources.notes + space.notes + notes
        progress("Working out costs", 1, 1)

    def family_of(self, option: Resolved) -> Family:
        """That of an option whose γ or other settings may have been changed."""
        kin = (one for one in self.families if one[0].costs is option.costs)
        return next(one for one in kin if one[0].settings.method == option.settings.method)

    def plain_for(self, option: Resolved) -> Resolved:
        """The same GPUs without speculation."""
        (plain,) = self.space.family(option.scenario.server.gpu, option.scenario.server.tp, "ar")
        return plain
