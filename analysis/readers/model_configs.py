"""A model's config.json, and what `import` says of its size."""

from collections.abc import Collection, Mapping, Sequence
from pathlib import Path
from typing import Any, Literal

from ...sim.costs.models.architecture import CacheType, Precision
from ...sim.costs.models.sizing import architecture_of
from ...sim.support.errors import InputError
from ...sim.support.notes import Note, warning
from ...sim.support.validated import Record
from .structured import json_records
from .text import read_text

# ModelOpt describes its quantization in this file, and may leave config.json as it was.
_QUANTIZATION_FILE = "hf_quant_config.json"
_SIGNS = {"model_type", "architectures", "speculators_model_type", "text_config", "num_hidden_layers"}


class ModelSize(Record):
    kind: Literal["model"] = "model"
    format: str = "model config"
    parameters: int  # of the decoder, without encoders and MTP layers
    active_parameters: int
    encoder_parameters: int
    weight_bytes: int  # with the encoders
    precision: Precision
    kv_dtype: CacheType
    kv_bytes_per_token: float  # of the layers that keep every token
    window_bytes_per_token: float  # more, for each of the last `window_tokens`
    window_tokens: int
    state_bytes: int  # of a request, whatever its length
    mtp_layers: int
    reads_target_states: bool
    notes: list[Note]

    def summary(self) -> list[str]:
        what = "A head for drafting" if self.reads_target_states else "A model"
        size = f"{what} of {_count(self.parameters)} parameters"
        if self.active_parameters < self.parameters:
            size += f", {_count(self.active_parameters)} of them active for a token"
        if self.encoder_parameters:
            size += f", and about {_count(self.encoder_parameters)} more in its encoders"
        held = []
        if self.kv_bytes_per_token:
            held.append(f"{_bytes(self.kv_bytes_per_token)} for each token")
        if self.window_bytes_per_token:
            held.append(
                f"{_bytes(self.window_bytes_per_token)} for each of its last {self.window_tokens:,} tokens"
            )
        if self.state_bytes:
            held.append(f"{_bytes(self.state_bytes)} of state")
        cache = " (fp8 cache)" if self.kv_dtype == "fp8" else ""
        lines = [
            f"{size}.",
            f"Its weights take {_bytes(self.weight_bytes)}, mostly in {self.precision}.",
            f"A request holds {', and '.join(held) or 'nothing'}{cache}.",
        ]
        if self.mtp_layers:
            layers = "layers" if self.mtp_layers > 1 else "layer"
            lines.append(f"It ships with {self.mtp_layers} MTP {layers}, not counted above.")
        return lines


def is_config(names: Collection[str]) -> bool:
    return not _SIGNS.isdisjoint(names)


def read_config(path: str | Path, notes: list[Note] | None = None) -> dict[str, Any]:
    """From a config.json or its folder, with ModelOpt's quantization if that lies beside it."""
    path = Path(path).expanduser()
    path = path / "config.json" if path.is_dir() else path
    config = _only_object(path, "a model's config.json", notes)
    beside = path.with_name(_QUANTIZATION_FILE)
    # A config of another name may be one of several in its folder, so the file need not be about it.
    if path.name != "config.json" or config.get("quantization_config") or not beside.is_file():
        return config
    quantization = _only_object(beside, "a description of quantization", notes)
    return config | {"quantization_config": {"quant_method": "modelopt", **quantization}}


def model_size(config: Mapping[str, Any], path: Path, notes: Sequence[Note] = ()) -> ModelSize:
    try:
        model = architecture_of(config)
    except InputError as error:
        raise InputError(f"Cannot size {path}: {error}.") from None
    value_bytes = model.value_bytes_per_gpu(1)
    simplifications = (f"{one[0].upper()}{one[1:]}." for one in model.simplifications)
    return ModelSize(
        parameters=round(model.parameters),
        active_parameters=round(model.active_parameters),
        encoder_parameters=round(model.encoder_parameters),
        weight_bytes=round(model.stored_bytes),
        precision=model.precision,
        kv_dtype=model.kv_dtype,
        kv_bytes_per_token=model.kv_values * value_bytes,
        window_bytes_per_token=model.window_values * value_bytes,
        window_tokens=model.window if model.window_values else 0,
        state_bytes=round(model.state_bytes),
        mtp_layers=model.mtp_layers,
        reads_target_states=model.reads_target_states,
        notes=[*notes, *(warning("size_simplified", text) for text in simplifications)],
    )


def _only_object(path: Path, what: str, notes: list[Note] | None) -> dict[str, Any]:
    records = [record for _, record in json_records(read_text(path, notes), path)]
    if len(records) > 1:
        raise InputError(f"{path} holds {len(records):,} JSON values, but {what} is one object.")
    if not records or not isinstance(records[0], dict) or not records[0]:
        raise InputError(f"{path} is not {what}.")
    return records[0]


def _count(parameters: int) -> str:
    return f"{parameters / 1e9:,.2f}B" if parameters >= 1e9 else f"{parameters / 1e6:.3g}M"


def _bytes(count: float) -> str:
    units = (("GiB", 2**30), ("MiB", 2**20), ("KiB", 2**10))
    return next(
        (f"{count / size:,.1f} {unit}" for unit, size in units if count >= size), f"{count:,.0f} bytes"
    )
