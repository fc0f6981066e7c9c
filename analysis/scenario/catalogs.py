"""Look up GPUs and model architectures by name."""

import json
import re
import tomllib
from collections.abc import Mapping
from contextlib import suppress
from functools import cache, lru_cache
from pathlib import Path
from typing import Any

from ...data import SHIPPED
from ...sim.costs.gpus import Gpu
from ...sim.costs.model_catalog import catalogued_config, catalogued_models, catalogued_name, short_name
from ...sim.costs.models.architecture import Architecture
from ...sim.costs.models.head_kinds import HeadKind, head_kind, refuse_head
from ...sim.costs.models.sizing import architecture_of
from ...sim.support.errors import InputError
from ...sim.support.files import home
from ...sim.support.notes import Note, warning
from ...sim.support.validated import require_once
from ..readers.model_configs import read_config
from ..readers.structured import read_toml

_NEEDED = "memory_gib, bandwidth_gb_s, tflops, watts and price"
# Data sheets also give MiB and TB/s, which are a thousand times off.
_USUAL = {
    "memory_gib": (1, 2000, "GiB"),
    "bandwidth_gb_s": (30, 100_000, "GB/s"),
    "link_gb_s": (4, 20_000, "GB/s"),
    "tflops": (3, 30_000, "TFLOPS"),
}
_NO_TARGET = "Give it as the draft, and as the target the model that it was trained for."
# What fine-tuning and quantization leave as it is.
_SHAPE = (
    "layers",
    "hidden_size",
    "heads",
    "kv_heads",
    "head_size",
    "dense_parameters",
    "expert_parameters",
    "vocab_size",
)
_downloaded: dict[str, dict[str, Any]] = {}


@cache
def shipped_gpus() -> Mapping[str, Gpu]:
    # `read_toml` guesses a user's encoding, with a library that is slow to import.
    catalog = tomllib.loads((SHIPPED / "catalog" / "gpus.toml").read_text(encoding="utf-8"))
    return {name: Gpu(**fields) for name, fields in catalog.items()}


def load_gpus(
    changes: Mapping[str, Mapping[str, Any]] | None = None, notes: list[Note] | None = None
) -> dict[str, Gpu]:
    """The shipped GPUs, then the user's gpus.toml, then `changes`. Each may add GPUs or change fields."""
    fields = {name: gpu.model_dump(exclude_unset=True) for name, gpu in shipped_gpus().items()}
    own = home() / "gpus.toml"
    for layer in (read_toml(own, notes) if own.exists() else {}, changes or {}):
        require_once(layer, gpu_key)
        for name, given in layer.items():
            if not isinstance(given, Mapping):
                raise InputError(
                    f"The GPU {name} should be a table, such as [{name}] with price = 2.5 below it."
                )
            name = next((known for known in fields if gpu_key(known) == gpu_key(name)), name)
            fields[name] = {**fields.get(name, {}), **given}
    gpus = {}
    for name, given in fields.items():
        try:
            gpus[name] = Gpu.checked(**given)
        except InputError as error:
            raise InputError(
                f"The GPU {name} is not complete or not valid: {error}. "
                f"In gpus.toml or a scenario, a GPU needs {_NEEDED}."
            ) from None
        if notes is not None:
            notes += _odd_units(name, gpus[name])
    return gpus


def _odd_units(name: str, gpu: Gpu) -> list[Note]:
    return [
        warning("gpu_unit", f"The GPU {name} has {field} = {value:g}, unlike any other. Is that in {unit}?")
        for field, (least, most, unit) in _USUAL.items()
        if not least <= (value := getattr(gpu, field)) <= most
    ]


def catalog_version() -> int:
    """Changes when the user's gpus.toml does."""
    own = home() / "gpus.toml"
    return own.stat().st_mtime_ns if own.exists() else 0


def gpu_name(given: str, gpus: Mapping[str, Gpu]) -> str:
    """The catalog's spelling of a name."""
    name = find_gpu(given, gpus)
    if name is None:
        raise InputError(f"There is no GPU {given!r}. {gpu_choices(gpus)}")
    return name


def gpu_choices(gpus: Mapping[str, Gpu]) -> str:
    return (
        f"Choose from {', '.join(gpus)}. Or describe your own in {home() / 'gpus.toml'}, as a table "
        f"[NAME] with {_NEEDED}."
    )


def find_gpu(given: str, gpus: Mapping[str, Gpu]) -> str | None:
    return next((name for name in gpus if gpu_key(name) == gpu_key(given)), None)


def full_name(model: str, notes: list[Note] | None = None) -> str:
    """With its publisher, if it is catalogued. `notes` gets one if the name itself changes."""
    name = None if _local_config(model) else catalogued_name(model)
    if not name or ("/" in model and model.lower().split("/")[0] != name.lower().split("/")[0]):
        return model
    if notes is not None and short_name(name).lower() != short_name(model).lower():
        text = f"{model} is taken to mean {name}. If you mean another, give its config.json."
        notes.append(warning("model_name", text))
    return name


def load_architecture(model: str) -> Architecture:
    """From a config.json or its folder, the catalog, or the Hugging Face hub, in that order."""
    return _architecture(model, _config(model))


def load_target(model: str) -> Architecture:
    """As `load_architecture`, but a head is refused."""
    config = _config(model)
    refuse_head(config, model, _NO_TARGET)
    return _architecture(model, config)


def require_target(model: str) -> None:
    """Refuses a head, if that can be told without the network."""
    refuse_head(_config_at_hand(model) or {}, model, _NO_TARGET)


def architecture_at_hand(model: str | None) -> Architecture | None:
    """Without the network."""
    return load_architecture(model) if model and (catalogued_name(model) or _local_config(model)) else None


def head_at_hand(model: str | None) -> HeadKind | None:
    """The kind of head that its config tells of, without the network."""
    return head_kind(_config_at_hand(model) or {}) if model else None


def original_of(target: str) -> str | None:
    """The catalogued model with its shape and vocabulary, of which it is probably a fine-tune.

    A catalogued target is its own. One whose config has not been loaded has none: the hub is not asked.
    """
    config = _local_config(target)
    if not config and (name := catalogued_name(target)):
        return name
    if not (config := config or _downloaded.get(target)):
        return None
    model = _architecture(target, config)
    words = _words(target) | _words(str(config.get("_name_or_path") or ""))
    alike = _by_shape().get(_shape(model), {})

    def likeness(name: str) -> tuple[int, ...]:
        other = alike[name]
        return (
            bool(other.encoder_parameters) == bool(model.encoder_parameters),
            len(words & _words(name)),
            other.context_limit == model.context_limit,
            bool(_words(name) & {"instruct", "it", "chat"}),
        )

    return max(alike, key=likeness, default=None)


@cache
def _by_shape() -> dict[tuple[Any, ...], dict[str, Architecture]]:
    found: dict[tuple[Any, ...], dict[str, Architecture]] = {}
    for name in catalogued_models():
        model = _architecture(name, catalogued_config(name) or {})
        if not model.reads_target_states:
            found.setdefault(_shape(model), {})[name] = model
    return found


def _shape(model: Architecture) -> tuple[Any, ...]:
    return tuple(getattr(model, name) for name in _SHAPE)


def _words(model: str) -> set[str]:
    # Only some of Meta's names start with "Meta", and fine-tunes keep it or not at will.
    return set(re.findall(r"[a-z0-9.]+", short_name(model).lower())) - {"meta"}


def _config(model: str) -> dict[str, Any]:
    if config := _config_at_hand(model):
        return config
    _downloaded[model] = _hub_config(model)
    return _downloaded[model]


def _config_at_hand(model: str) -> dict[str, Any] | None:
    return _local_config(model) or catalogued_config(model)


def _architecture(model: str, config: Mapping[str, Any]) -> Architecture:
    try:
        return _sized(json.dumps(config))
    except InputError as error:
        raise InputError(f"Cannot size {model} from its config: {error}.") from None


@lru_cache(maxsize=256)
def _sized(config: str) -> Architecture:
    return architecture_of(json.loads(config))


def _local_config(model: str) -> dict[str, Any] | None:
    path = Path(model).expanduser()
    try:
        path = path / "config.json" if path.is_dir() else path
        return read_config(path) if path.is_file() else None
    except OSError:  # such as a name that is too long for a path
        return None


@cache
def _hub_config(model: str) -> dict[str, Any]:
    from huggingface_hub import hf_hub_download
    from huggingface_hub.errors import EntryNotFoundError

    name, _, revision = model.partition("@")
    try:
        path = Path(hf_hub_download(name, "config.json", revision=revision or None))
        with suppress(EntryNotFoundError):  # only ModelOpt's checkpoints have it. It lands beside the config
            hf_hub_download(name, "hf_quant_config.json", revision=revision or None)
        return read_config(path)
    except Exception as error:  # the hub's client and its HTTP library have their own error types
        raise InputError(
            f"{model} is not a file, not in the catalog, and the hub gave no config for it "
            f"({type(error).__name__}). Check the name and your access, or give the path of its config.json."
        ) from error


def gpu_key(name: str) -> str:
    return "".join(filter(str.isalnum, name.lower())).removeprefix("nvidia").removeprefix("geforce")
