"""What a server loads for each model, and what stands in where that is not known."""

import os
from collections.abc import Iterable
from pathlib import Path

from ...sim.costs.model_catalog import catalogued_name, fp8_checkpoint, needs_remote_code
from ...sim.costs.placement import LOOK_UPS
from ...sim.support.notes import Note, remark, warning
from ..jobs.uploads import is_copy
from ..readers.statistics import MTP
from ..scenario.catalogs import architecture_at_hand
from ..scenario.drafters import DRAFTER_NAMES
from ..scenario.scenario import Scenario, ServerConfig, Speculation
from .flags import Launch

_UNKNOWN_FOLDER, _UNKNOWN_CHECKPOINT = "FOLDER_OF_THE_MODEL", "NAME_OF_THE_QUANTIZED_MODEL"
_UNKNOWN_HEAD, _UNKNOWN_DRAFT = "NAME_OF_THE_HEAD", "NAME_OF_THE_DRAFT"
_PLACEHOLDERS = (_UNKNOWN_FOLDER, _UNKNOWN_HEAD, _UNKNOWN_DRAFT, _UNKNOWN_CHECKPOINT)
_WEIGHTS = ("*.safetensors", "*.bin", "*.pt", "*.gguf")


def target_located(launch: Launch) -> tuple[str, str | None]:
    server = launch.resolved.scenario.server
    if _needs_checkpoint(server):
        return _UNKNOWN_CHECKPOINT, None
    return located(_ready_checkpoint(launch) or server.target or "")


def draft_located(speculation: Speculation) -> tuple[str | None, str | None]:
    """Nothing for look-up, or for the target's own MTP layer."""
    drafter, draft = speculation.drafter, speculation.draft or speculation.drafter
    if not draft or (draft == MTP and not speculation.is_assumed) or drafter in LOOK_UPS:
        return None, None
    if draft in DRAFTER_NAMES:
        return _UNKNOWN_DRAFT if drafter == "model" else _UNKNOWN_HEAD, None
    return located(draft)


def converts_to_fp8(launch: Launch) -> bool:
    """Whether the server is to quantize the weights as it loads them."""
    return _lacks_fp8(launch.resolved.scenario.server) and not _ready_checkpoint(launch)


def other_cache_type(server: ServerConfig) -> str | None:
    """Unless it is the model's own. A server refuses a cache in bfloat16 beside weights in float16."""
    model = architecture_at_hand(server.target)
    return None if model and model.kv_dtype == server.kv_dtype == "bf16" else server.kv_dtype


def trusts_remote_code(scenario: Scenario) -> bool:
    """Only the catalog's own publishers are trusted, and not another's model of the same name."""
    models = (scenario.server.target, scenario.speculation.draft)
    return any(model and _is_catalogued(model) and needs_remote_code(model) for model in models)


def placeholders_in(words: Iterable[str]) -> list[str]:
    text = " ".join(words)
    return [name for name in _PLACEHOLDERS if name in text]


def checkpoint_notes(launch: Launch) -> list[Note]:
    """What the user must fill in or fetch, and what is loaded in the target's place."""
    server, speculation, *_ = launch.resolved.scenario
    notes = missing_checkpoint(server) or missing_weights(server.target or "")
    if ready := _ready_checkpoint(launch):
        notes.append(remark("fp8_checkpoint", f"The command loads {ready}, which has these weights in FP8."))
    draft, _ = draft_located(speculation)
    if draft in (_UNKNOWN_HEAD, _UNKNOWN_DRAFT):
        kind = DRAFTER_NAMES[speculation.drafter or "model"]
        text = f"In the command, put the hub name or the folder of {kind} for this target for {draft}."
        notes.append(warning("placeholder", text, "draft"))
    elif draft:
        notes += missing_weights(speculation.draft or "")
    return notes


def missing_checkpoint(server: ServerConfig) -> list[Note]:
    text = (
        f"The server does not convert these weights to {server.quantization}. In the command, put a "
        f"checkpoint that has that precision for {_UNKNOWN_CHECKPOINT}."
    )
    return [warning("missing_checkpoint", text)] if _needs_checkpoint(server) else []


def _ready_checkpoint(launch: Launch) -> str | None:
    server = launch.resolved.scenario.server
    return _published_fp8(server) if _lacks_fp8(server) and not launch.keeps_name else None


def _published_fp8(server: ServerConfig) -> str | None:
    target = server.target or ""
    return fp8_checkpoint(target) if _is_catalogued(target) else None


def _is_catalogued(model: str) -> bool:
    return model == catalogued_name(model) and not _on_disk(model)


def _lacks_fp8(server: ServerConfig) -> bool:
    return server.quantization == "fp8" and _stored_as(server) == "bf16"


def _needs_checkpoint(server: ServerConfig) -> bool:
    """vLLM makes only fp8 by itself, and only from 16 bits. TensorRT-LLM converts nothing."""
    stored = _stored_as(server)
    gets_fp8 = stored == "bf16" and (server.runs_in != "trtllm" or _published_fp8(server))
    return bool(stored) and server.quantization not in (None, stored, "fp8" if gets_fp8 else None)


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
