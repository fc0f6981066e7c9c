"""What a server loads for each model, and what stands in where that is not known."""

import os
from collections.abc import Iterable
from pathlib import Path

from ...sim.support.notes import Note, warning
from ..jobs.uploads import is_copy
from ..readers.statistics import LOOK_UP, MTP
from ..scenario.catalogs import architecture_at_hand
from ..scenario.drafters import DRAFTER_NAMES
from ..scenario.scenario import ServerConfig, Speculation

_UNKNOWN_FOLDER = "FOLDER_OF_THE_MODEL"
_UNKNOWN_HEAD, _UNKNOWN_CHECKPOINT = "NAME_OF_THE_HEAD", "NAME_OF_THE_QUANTIZED_MODEL"
_WEIGHTS = ("*.safetensors", "*.bin", "*.pt", "*.gguf")


def target_located(server: ServerConfig) -> tuple[str, str | None]:
    return (_UNKNOWN_CHECKPOINT, None) if _needs_checkpoint(server) else located(server.target or "")


def draft_located(speculation: Speculation) -> tuple[str | None, str | None]:
    if not speculation.draft or speculation.drafter in (MTP, LOOK_UP):
        return None, None
    return (_UNKNOWN_HEAD, None) if speculation.draft in DRAFTER_NAMES else located(speculation.draft)


def conversion(server: ServerConfig) -> str | None:
    """What the server is to make of the weights as it loads them."""
    return "fp8" if server.quantization == "fp8" and _stored_as(server) == "bf16" else None


def placeholders_in(words: Iterable[str]) -> list[str]:
    return [name for name in (_UNKNOWN_FOLDER, _UNKNOWN_HEAD, _UNKNOWN_CHECKPOINT) if name in " ".join(words)]


def missing_checkpoint(server: ServerConfig) -> list[Note]:
    text = (
        f"The server does not convert these weights to {server.quantization}. In the command, put a "
        f"checkpoint that has that precision for {_UNKNOWN_CHECKPOINT}."
    )
    return [warning("missing_checkpoint", text)] if _needs_checkpoint(server) else []


def _needs_checkpoint(server: ServerConfig) -> bool:
    """vLLM makes only fp8 by itself, and only from 16 bits."""
    stored = _stored_as(server)
    return bool(stored) and server.quantization not in (None, stored, "fp8" if stored == "bf16" else None)


def _stored_as(server: ServerConfig) -> str | None:
    model = architecture_at_hand(server.target)
    return model.precision if model else None


def missing_weights(model: str) -> list[Note]:
    """A note, if a config alone stands for this model."""
    folder, _ = located(model)
    if folder == _UNKNOWN_FOLDER:
        text = f"{model} is only a config. In the command, put its model's folder or hub name for {folder}."
    elif _on_disk(model) and not any(any(Path(folder).glob(pattern)) for pattern in _WEIGHTS):
        text = (
            f"{folder} has no weights, which the server needs. Add them, or use the hub name in the command."
        )
    else:
        return []
    return [warning("missing_weights", text)]


def located(model: str) -> tuple[str, str | None]:
    """What vLLM loads, which is a folder or a hub name, and its revision."""
    if path := _on_disk(model):
        folder = path if path.is_dir() else path.parent if path.name == "config.json" else None
        return str(folder.resolve()) if folder and not is_copy(folder) else _UNKNOWN_FOLDER, None
    name, _, revision = model.partition("@")
    return name, revision or None


def _on_disk(model: str) -> Path | None:
    path = Path(model).expanduser()
    return path if os.path.exists(path) else None  # noqa: PTH110 (which takes a name too long for a path)
