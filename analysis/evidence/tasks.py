"""The kinds of traffic, and the kind of each well-known benchmark."""

from ...sim.support.errors import InputError

MIXED = "mixed"
TASK_KINDS = {
    MIXED: "a mix, or not known",
    "chat": "chat",
    "code": "writing code",
    "code_edit": "editing code",
    "math": "mathematics",
    "reasoning": "reasoning",
    "summarization": "summaries",
    "rag": "answers from documents (RAG)",
    "translation": "translation",
    "writing": "creative writing",
    "roleplay": "role play",
    "multilingual": "languages other than English",
    "agent": "agents and tool calls",
}
# Model-labelled, and spelled in lower-case letters and digits alone.
_BENCHMARKS = {
    "chat": ("mtbench", "sharegpt", "alpaca", "arenahard", "ultrachat", "financeqa"),
    "code": ("humaneval", "mbpp", "livecodebench", "speedbenchcoding"),
    "code_edit": ("instructcoder",),
    "math": ("gsm8k", "math500", "aime"),
    "reasoning": ("gpqa",),
    "summarization": ("cnn",),
    MIXED: ("specbench",),
}
_KIND_OF = {name: kind for kind, names in _BENCHMARKS.items() for name in names}
_SHORTEST = 3  # letters of an abbreviation


def benchmark_of(task: str | None) -> str | None:
    """Its name may be cut short, or have a version after it and its publisher before it."""
    given = _letters((task or "").rsplit("/", 1)[-1])
    if len(given) < _SHORTEST or given in map(_letters, TASK_KINDS):
        return None
    return next((name for name in _KIND_OF if given.startswith(name) or name.startswith(given)), None)


def kind_of(task: str | None) -> str | None:
    """None for a name that is not known."""
    named = (kind for kind in TASK_KINDS if _letters(kind) == _letters(task or MIXED))
    return next(named, _KIND_OF.get(benchmark_of(task) or ""))


def require_task(task: str | None) -> None:
    if not kind_of(task):
        raise InputError(
            f"There is no task {task!r}. Choose a kind of traffic from {', '.join(TASK_KINDS)}; "
            f"or a benchmark from {', '.join(_KIND_OF)}."
        )


def _letters(name: str) -> str:
    return "".join(filter(str.isalnum, name.lower()))
