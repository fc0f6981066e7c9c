"""What `plan` is asked, from flags or from a TOML scenario."""

import re
from collections.abc import Callable, Mapping
from pathlib import Path
from typing import Annotated, Any, Self, get_args

import numpy as np
import tomli_w
from pydantic import BeforeValidator, Field, PositiveFloat, model_validator

from ...sim.costs.constants import ENGINE_NAMES
from ...sim.costs.placement import Drafter
from ...sim.methods.base import MAX_GAMMA
from ...sim.methods.lookup import parse_methods
from ...sim.serving import Objective
from ...sim.serving.deployment import MAX_REPLICAS, Router
from ...sim.support.errors import InputError
from ...sim.support.files import FORMAT_VERSION, Stored
from ...sim.support.notes import Note, flag_of
from ...sim.support.validated import require_once
from ..estimate.candidates import Placing
from ..evidence.acceptance import alpha_for
from ..evidence.tasks import TASK_KINDS
from ..jobs.uploads import keep_files
from ..options import (
    OWN_ENGINE,
    ConversationOptions,
    HostCacheOptions,
    ServingOptions,
    TrafficOptions,
    option,
)
from ..readers.folders import files_in, is_results_folder
from ..readers.structured import read_toml
from ..readers.table import column_name
from ..scenario.catalogs import catalog_version

MAX_GPUS = 8 * MAX_REPLICAS
_MOST_CHOICES = 64
_OF_A_SERVICE = ("rate", "max_concurrency", "ttft_ms", "tpot_ms", "e2e_ms", "turn_seconds")
_OF_A_JOB = ("deadline_hours", "max_output_tokens")
_DECIMAL_COMMA = re.compile(r"(?:^|[=,])\s*(\d+,\d+)\s*(?=,|$)")


def _listed(given: Any) -> Any:
    """One value, a comma list or a list."""
    values = given if isinstance(given, list | tuple) else [given]
    parts = [part for value in values for part in (value.split(",") if isinstance(value, str) else [value])]
    return [str(part).strip() if isinstance(part, str | Path) else part for part in parts if part != ""]


def _lower(given: Any) -> Any:
    return given.strip().lower() if isinstance(given, str) else given


def _by_name(given: Any) -> Any:
    """One value for all, or a table, or "NAME=VALUE,NAME=VALUE". The name "*" stands for all the others."""
    if given is None or isinstance(given, Mapping):
        return given or {}
    if isinstance(given, str) and (found := _DECIMAL_COMMA.search(given)):
        raise ValueError(f"has {found[1]}, and a comma separates values. Write {found[1].replace(',', '.')}")
    pairs = [str(part).rpartition("=") for part in _listed(given)]
    names = [name.strip() or "*" for name, _, _ in pairs]
    if len(set(names)) < len(names):
        raise ValueError("should be one value, or NAME=VALUE for each name once")
    return {name: value for name, (_, _, value) in zip(names, pairs, strict=True)}


def _plain(given: Any) -> Any:
    """Scripts pass numpy's numbers and arrays, and ranges."""
    if isinstance(given, np.generic | np.ndarray):
        return given.tolist()
    return list(given[: _MOST_CHOICES + 1]) if isinstance(given, range) else given


def _paths(given: Any) -> Any:
    return [str(one) for one in (given if isinstance(given, list | tuple) else [given])]


_List = BeforeValidator(_listed), Field(max_length=_MOST_CHOICES)
_LOWER = BeforeValidator(_lower)


def _searched(what: str) -> Any:
    return option(f"{what} A comma list.", (), unset="all that apply")


class Question(Stored, HostCacheOptions, ConversationOptions, TrafficOptions, ServingOptions):
    """A field with a description is a flag of `plan` too. A list that is left empty is searched in full."""

    name: str | None = None
    target: str | None = option("A catalogued model, a hub name or a config.json.")
    draft: Annotated[tuple[str, ...], *_List] = _searched("Drafts, named as the target is.")
    drafter: Annotated[tuple[Annotated[Drafter, _LOWER], ...], *_List] = _searched(
        "Of model, mtp, eagle3, dflash, dspark, ngram and suffix."
    )
    task: str | None = option(
        f"The kind of traffic: {', '.join(TASK_KINDS)}. Or a benchmark, such as gsm8k, "
        "or one of --pair's tasks."
    )
    alpha: Annotated[dict[str, Annotated[float, Field(ge=0, le=1)]], BeforeValidator(_by_name)] = option(
        "α of every draft, or DRAFT=α,DRAFT=α.", {}
    )
    acceptance_length: float | None = option("Tokens a round at one --gamma, in place of α.", ge=1)
    rate: float | None = option(
        "Requests a second, or a day's TROUGH,PEAK. A trace is stretched to it.", ge=1e-6, le=1e7
    )
    trough_rate: float | None = Field(default=None, ge=1e-6, le=1e7)  # with it, `rate` is a day's peak

    requests: int | None = option(
        "The requests of a batch job, in place of a rate. Their answers' spread is 1 unless given.",
        ge=1,
        le=10**10,
    )
    deadline_hours: float | None = option(
        "The time in which the job must end. Without it, the job gets all of --max-gpus.", gt=0, le=1e6
    )
    max_output_tokens: int | None = option("The job's limit on an answer's tokens.", ge=1, le=10**7)

    ttft_ms: float | None = option("The limit on the time to the first token.", gt=0)
    tpot_ms: float | None = option("The limit on the time per output token.", gt=0)
    e2e_ms: float | None = option("The limit on a request's whole time.", gt=0)
    percentile: float = option("The percentile that they limit.", 99.0, ge=1, le=99.9)
    headroom: float = option("The share of more traffic to be met too.", 0.03, ge=0, le=1)

    method: Annotated[tuple[str, ...], *_List] = _searched(
        "Methods to compare with no speculation, or your own by its .py file."
    )
    gamma: Annotated[tuple[Annotated[int, Field(ge=1, le=MAX_GAMMA)], ...], *_List] = _searched(
        "Draft lengths."
    )
    placement: Annotated[tuple[Annotated[Placing, _LOWER], ...], *_List] = _searched(
        "The draft's GPUs: shared or own."
    )
    tp: Annotated[tuple[Annotated[int, Field(ge=1, le=1024)], ...], *_List] = _searched("Tensor parallelism.")
    dp_attention: bool | None = option(
        "Each GPU attends to its own requests, and the experts are spread over all of a replica's.",
        label="Data-parallel attention",
        unset="tried both ways",
    )
    separate_prefill: bool | None = option(
        "Prompts are read by a pool of their own.", label="Separate prefill servers", unset="tried both ways"
    )
    gpu: Annotated[tuple[str, ...], *_List] = _searched(
        "GPUs of the catalog. By default those that most clouds rent, and your own."
    )
    max_gpus: int = option("GPUs in all, at most.", 256, ge=1, le=MAX_GPUS)
    vllm_only: bool = option("Search only what vLLM can run.", False)

    price: Annotated[dict[str, PositiveFloat], BeforeValidator(_by_name)] = option(
        "$ an hour for every GPU, or GPU=$,GPU=$.", {}
    )
    hardware: dict[str, dict[str, Any]] = Field(default_factory=dict)
    imports: Annotated[tuple[str, ...], BeforeValidator(_paths)] = ()
    log_gamma: int | None = option("γ, for an imported file that does not tell it.", ge=1, le=MAX_GAMMA)
    measured_gpu: str | None = option("The GPU of the imported runs, or of --pair.")
    pair: str | None = option("A profile, for the models, their costs and α.")
    router: Annotated[Router | None, _LOWER] = option(
        "least-loaded, round-robin, or prefix, which sends a prompt to where its start is cached.",
        label="Router",
        unset="prefix with turns or block hashes",
        choices=get_args(Router),
    )
    seed: int = option("Seed of every random draw.", 0, ge=0, lt=2**63)

    @model_validator(mode="before")
    @classmethod
    def _splits_two_rates(cls, fields: Any) -> Any:
        rate = fields.get("rate") if isinstance(fields, dict) else None
        if not isinstance(rate, str | list | tuple):
            return fields
        rates = _listed(rate)
        if len(rates) > 2 or any(re.fullmatch(r"0\d*", str(one)) for one in rates if len(rates) > 1):
            raise ValueError(
                f"rate should be one number, or a trough above 0 and a peak such as 4,20, but is "
                f"{rate!r:.40}. Write decimals with a point, and no mark for thousands."
            )
        return fields | dict(zip(("rate", "trough_rate"), reversed(rates), strict=False))

    @model_validator(mode="after")
    def _is_complete(self) -> Self:
        if self.engine not in (None, *(known := [*ENGINE_NAMES, OWN_ENGINE])):
            raise ValueError(f"There is no engine {self.engine!r}. Choose from {', '.join(known)}.")
        if self.trough_rate and not self.rate:
            raise ValueError("A day's trough needs its peak, also beside a trace, as in --rate 4,20.")
        if self.trough_rate and self.rate and self.trough_rate > self.rate:
            raise ValueError("A day's trough comes first and its peak second, as in --rate 4,20.")
        if self.requests:
            self._require_a_job()
        elif flags := self._flags(*_OF_A_JOB):
            raise ValueError(f"{flags[0]} is for a batch job. Give its --requests.")
        elif not self.objective.limits:
            raise ValueError(
                "A plan needs an objective. Give --ttft-ms, --tpot-ms or --e2e-ms, or else a batch "
                "job's --requests."
            )
        return self

    def _require_a_job(self) -> None:
        flags = self._flags(*_OF_A_SERVICE, "separate_prefill", "cpu_cache_gib")
        flags += ["--turns"] if (self.turns or 1) > 1 else []
        flags += ["--burstiness"] if self.burstiness != 1 else []
        if flags:
            raise ValueError(
                "A batch job sends all its requests at once to one pool, and only its end counts. "
                f"Leave out {', '.join(flags)}, or else --requests."
            )

    def _flags(self, *names: str) -> list[str]:
        """Of those that are given."""
        return [flag_of(name) for name in names if getattr(self, name)]

    @property
    def alphas(self) -> dict[str, float]:
        """As `alpha`, or as the tokens a round imply it."""
        if self.acceptance_length is None:
            return self.alpha
        gamma = self.gamma[0] if len(set(self.gamma)) == 1 else None
        return {"*": alpha_for(self.acceptance_length, gamma, bool(self.alpha))}

    @property
    def objective(self) -> Objective:
        return Objective(**{name: getattr(self, name) for name in Objective.model_fields})

    @classmethod
    def of(
        cls,
        scenario: "str | Path | Question | None",
        options: Mapping[str, Any],
        notes: list[Note] | None = None,
    ) -> Self:
        """The scenario's fields, with those of `options` that are not None in their place."""
        given = {name: _plain(value) for name, value in (dict(options) | _own_methods(options)).items()}
        given = {name: value for name, value in given.items() if value not in (None, (), [])}
        if isinstance(given.get("pair"), Path):
            given["pair"] = str(given["pair"])
        path = Path(scenario).expanduser() if isinstance(scenario, str | Path) else None
        fields = (
            _read_fields(path, notes) if path else dict(scenario) if isinstance(scenario, Question) else {}
        )
        # A job's requests and a rate each replace all that the scenario says of its load.
        replaced = [*_OF_A_SERVICE, "trough_rate"] if "requests" in given else []
        replaced += ["trough_rate", "requests", *_OF_A_JOB] if "rate" in given else []
        fields |= dict.fromkeys(replaced) | given
        try:
            if unknown := fields.keys() - cls.model_fields.keys():
                raise InputError(
                    f"There is no setting {min(unknown)!r}. Choose from {', '.join(cls.model_fields)}."
                )
            return cls.checked(**fields)
        except InputError as error:
            raise InputError(f"{path}: {error}" if path else str(error)) from None

    def to_toml(self) -> str:
        fields = self.model_dump(mode="json", exclude_defaults=True)
        return tomli_w.dumps({"format_version": self.format_version} | fields)


def _own_methods(options: Mapping[str, Any]) -> dict[str, Any]:
    """A caller may give a method's class or file. A scenario only ever names one."""
    if not (given := options.get("method")):
        return {}
    parts = (
        given.split(",") if isinstance(given, str) else given if isinstance(given, list | tuple) else [given]
    )
    is_name = (isinstance(one, str) and ".py" not in one.lower() for one in parts)
    names = ([one] if named else parse_methods(one) for one, named in zip(parts, is_name, strict=True))
    return {"method": [name for some in names for name in some]}


def inputs_version(question: Question) -> list[int]:
    """Changes when a file that the answer rests on does."""
    names = [*map(str, _files(question)), *question.draft, question.target, question.pair]
    changed = [Path(name).stat().st_mtime_ns for name in names if name and _exists(Path(name))]
    return [*changed, catalog_version()]


def _files(question: Question) -> list[Path]:
    paths = map(Path, question.imports)
    return [file for path in paths for file in (files_in(path) if is_results_folder(path) else [path])]


def _read_fields(path: Path, notes: list[Note] | None) -> dict[str, Any]:
    written = read_toml(path, notes)
    try:
        require_once(written, column_name)
    except InputError as error:
        raise InputError(f"{path}: {error}") from None
    fields = {column_name(name): value for name, value in written.items()}
    version = fields.get("format_version", FORMAT_VERSION)
    if isinstance(version, int) and version > FORMAT_VERSION:
        raise InputError(f"{path} has format version {version}. Upgrade specbranch to open it.")
    folder = _unpacked(fields.pop("files", {}), path)
    if "imports" in fields:
        fields["imports"] = [folder(one) / Path(one).expanduser() for one in _paths(fields["imports"])]

    def beside(name: Any) -> Any:
        """A model or a profile may be a file, named from the scenario's folder."""
        is_there = isinstance(name, str) and name and _exists(folder(name) / name)
        return str(folder(name) / name) if is_there else name

    fields |= {name: beside(fields[name]) for name in ("target", "pair") if name in fields}
    return fields | ({"draft": list(map(beside, _listed(fields["draft"])))} if "draft" in fields else {})


def _unpacked(files: Any, path: Path) -> Callable[[str], Path]:
    """Where each name starts from: a folder made of the scenario's own `files`, or else the scenario's."""
    if not isinstance(files, dict) or not all(isinstance(text, str) for text in files.values()):
        raise InputError(f"{path}: files should be a table with the text of each file under its name.")
    kept = keep_files({name: text.encode() for name, text in files.items()})
    roots = {name.split("/")[0]: one.parents[name.count("/")] for name, one in kept.items()}
    return lambda name: roots.get(name.split("/")[0], path.parent)


def is_file(name: str) -> bool:
    """As opposed to a model's name."""
    return _exists(path := Path(name).expanduser()) and path.is_file()


def _exists(path: Path) -> bool:
    try:
        return path.exists()
    except OSError:  # such as a name that is too long for a path
        return False
