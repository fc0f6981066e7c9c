"""Benchmark runs beside the logs and metrics of their servers, which tell of the same requests."""

from collections import defaultdict
from collections.abc import Iterable, Sequence

from ...sim.methods.table import BUILT_IN
from ...sim.support.notes import Note, remark, warning
from .names import model_key, same_model, with_drafter
from .observed import Observed, pooled
from .statistics import CACHE_SIZES, SAME_CACHE, BenchmarkRun, ServerSetup, Statistics

# Runs are calibrated together by these, so a run without a log of its own takes them from its target's.
_OF_ALL_RUNS = ("engine", "quantization")
_RUNS = "runs"
# A run has one of these as its draft where only the kind of head was known, as in a script of `suggest`.
_HEADS = ("eagle3", "eagle", "dflash", "dspark")
_LEFT_OPEN = (
    "does not say whether its server speculated, and the logs beside it leave that open. Import it with its "
    "own server's log alone, or put its figures in a benchmark table with their k."
)


def completed(run: BenchmarkRun, servers: Iterable[tuple[ServerSetup, bool]]) -> BenchmarkRun:
    """The run, with what it leaves out taken from the log of its server, if there is just one such.

    Each server comes with whether it speculated.
    """
    run = with_drafter(run)
    kin = [(server, speculated) for server, speculated in servers if _is_kin(server, run)]
    fitting = {server for server, speculated in kin if speculated == bool(run.k) and could_serve(server, run)}
    known = {}
    for name in ServerSetup.model_fields:
        sources = fitting or ({server for server, _ in kin} if name in _OF_ALL_RUNS else set())
        values = {getattr(server, name) for server in sources} - {None}
        if name in CACHE_SIZES and values and max(values) <= SAME_CACHE * min(values):
            values = {min(values)}
        is_open = getattr(run, name) is None or (name == "draft" and run.draft in _HEADS)
        if is_open and len(values) == 1:
            known[name] = values.pop()
    return with_drafter(run.model_copy(update=known))


def could_serve(server: ServerSetup, run: BenchmarkRun) -> bool:
    same_gpus = server.tp == run.tp or None in (server.tp, run.tp)
    same_draft = same_model(server.draft, run.draft) or (run.draft in _HEADS and run.draft == server.method)
    return _is_kin(server, run) and same_draft and same_gpus


def _is_kin(server: ServerSetup, run: BenchmarkRun) -> bool:
    return same_model(server.target, run.target) and all(
        len({getattr(server, name), getattr(run, name)} - {None}) < 2 for name in _OF_ALL_RUNS
    )


def paired(name: str, found: Statistics, files: Sequence[Statistics], doubts: list[Note]) -> Statistics:
    """One of `files`, with its runs as their servers' logs describe them.

    `doubts` gets a warning for a report that may or may not be of a server that speculated.
    """
    logs = [one for one in files if one.is_of_a_server]
    servers = [(with_drafter(one.server), one.speculates) for one in logs]
    runs, notes = [], list(found.notes)
    for run in found.runs:
        its = [log for log in logs if could_serve(with_drafter(log.server), with_drafter(run))]
        if run.k_is_assumed and any(log.speculates for log in its):
            if gamma := _logged_gamma(run, its, [one for one in files if one is not found]):
                run = run.model_copy(update={"k": gamma, "k_is_assumed": False})
                notes = [note for note in notes if note.code != "assumed_gamma"]
                text = f"It does not record the server's speculation, so the log's γ = {gamma} is taken."
                notes.append(remark("logged_gamma", text))
            elif not run.k and not _labels_speculation(found.format, files):
                doubts.append(warning("speculation_unknown", f"{name} {_LEFT_OPEN}"))
        tables = {log.gamma_by_batch for log in its if log.speculates and log.server.method}
        table = tables.pop() if len(tables) == 1 else None
        if table and run.k == table.longest and BUILT_IN[run.our_method].in_vllm:
            run = run.model_copy(update={"gamma_by_batch": run.gamma_by_batch or table})
        runs.append(completed(run, servers))
    return found.model_copy(update={"runs": runs, "notes": list(dict.fromkeys(notes))})


def _logged_gamma(run: BenchmarkRun, logs: Sequence[Statistics], others: Sequence[Statistics]) -> int | None:
    """That of the logs, if this run can be of no other server. `others` are the other files."""
    runs = [one for file in others for one in file.runs if same_model(one.target, run.target)]
    load = run.max_concurrency, run.request_rate
    # Two runs at one load compare two servers, and a run that tells its γ accounts for the log by itself.
    has_rival = any(
        (one.max_concurrency, one.request_rate) == load if one.k_is_assumed else one.k for one in runs
    )
    tables = {log.gamma_by_batch.longest for log in logs if log.gamma_by_batch}
    gammas = tables or {one.gamma for log in logs for one in log.acceptance}
    drafts = {model_key(log.server.draft) for log in logs if log.server.draft}
    is_one_server = len(gammas) == 1 and len(drafts) <= 1 and all(log.speculates for log in logs)
    return gammas.pop() if is_one_server and not has_rival else None


def _labels_speculation(format: str, files: Sequence[Statistics]) -> bool:
    """Who labels a client's runs with speculation leaves only those without it unlabelled."""
    return any(run.k and not run.k_is_assumed for one in files if one.format == format for run in one.runs)


def each_round_once(logged: Iterable[tuple[str, Observed]], runs: Iterable[BenchmarkRun]) -> list[Observed]:
    """For each draft and γ. `logged` has each observation with its file's format.

    A server's log, its metrics and its clients' results count the same rounds, so the fullest is taken.
    """
    seen = list(logged)
    # Under a table of lengths a run tells only of its first positions, and a log of them all.
    seen += [(_RUNS, one) for run in runs if (one := run.observed) and not (run.gamma_by_batch and seen)]
    names = defaultdict[int, dict[str, str]](dict)
    for _, one in seen:
        if one.draft:
            names[one.gamma].setdefault(model_key(one.draft), one.draft)
    groups = defaultdict[tuple[object, ...], dict[str, list[Observed]]](lambda: defaultdict(list))
    for format, one in seen:
        fitting = [name for name in names[one.gamma].values() if same_model(name, one.draft)]
        draft = fitting[0] if len(fitting) == 1 else None
        groups[draft, one.gamma, one.tree][format].append(one.model_copy(update={"draft": draft}))
    return pooled([one for group in groups.values() for one in max(group.values(), key=_fullness)])


def _fullness(observed: Sequence[Observed]) -> tuple[bool, float]:
    return any(one.counts_misses for one in observed), sum(one.rounds for one in observed)
