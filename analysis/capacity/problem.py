"""A question, resolved to its load and to the deployments that may answer it."""

from ...sim.support.progress import Progress
from ..readers.evidence import Evidence, same_model
from ..replicas import launching, vllm
from .load import load_of
from .options import Family, Option, SearchSpace
from .question import Question
from .search import Search


class Problem:
    def __init__(self, question: Question, progress: Progress, may_guess: bool = False) -> None:
        """With `may_guess`, a CPU that nothing has timed gets assumed costs."""
        self.question, self.progress = question, progress
        evidence = Evidence.read(question.imports, question.log_gamma)
        progress("Working out costs", 0, 1)
        self.space = space = SearchSpace(question, evidence, may_guess, progress)
        used = (file for file, setup in evidence.setups if same_model(setup.target, space.target))
        self.files_used = list(dict.fromkeys(filter(None, [evidence.trace_file, *used])))
        own = evidence.with_answers_of(space.target)
        self.load, notes = load_of(question, own, space.runs, space.logs, space.context_limit)
        self.search = Search(self.load, question.objective, question.max_gpus, headroom=question.headroom)
        families = ([one for one in family if self.search.fits(one)] for family in space.families())
        self.families: list[Family] = list(filter(None, families))
        self.notes = evidence.notes + space.notes + notes + space.calibrations.notes()
        models = [space.target, *(draft.name for draft in space.drafts)]
        self.notes += [note for name in models for note in vllm.missing_weights(name)]
        self.notes += vllm.missing_checkpoint(space.parts) if launching.has_command(space.parts) else []
        progress("Working out costs", 1, 1)

    def family_of(self, option: Option) -> Family:
        """That of an option whose γ or other settings may have been changed."""
        return next(family for family in self.families if family[0].is_kin_of(option))

    def plain_for(self, option: Option) -> Option:
        """The same GPUs without speculation."""
        (plain,) = self.space.family(option.gpu, option.replica.target_gpus, "ar")
        return plain
