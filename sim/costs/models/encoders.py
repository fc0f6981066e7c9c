"""The towers for images and sound, as plain transformers. They only take memory, so that is near enough."""

from collections.abc import Mapping
from typing import Any

from ...support.notes import Note, warning
from .fields import Fields

_TOWERS = ("vision_config", "audio_config")
_GATED = ("gemma4_vision", "pixtral", "qwen2_5_vl", "qwen2_5_vl_vision", "glm4v", "glm4v_moe")


def encoder_parameters(fields: Fields) -> tuple[int, tuple[Note, ...]]:
    """With a note for each tower whose size the config does not give."""
    towers = {name: _tower(fields.section(name)) for name in _TOWERS if fields.section(name)}
    notes = (
        warning("encoder_not_sized", f"its {name} gives no sizes, so that encoder's memory is left out")
        for name in towers
        if not towers[name]
    )
    return sum(towers.values()), tuple(notes)


def _tower(config: Mapping[str, Any]) -> int:
    def size(*names: str) -> int:
        return next((config[name] for name in names if type(config.get(name)) is int and config[name] > 0), 0)

    hidden = size("embed_dim", "vt_hidden_size", "hidden_size", "d_model", "width")
    layers = size("depth", "vt_num_hidden_layers", "num_hidden_layers", "encoder_layers", "layers")
    width = size("vt_intermediate_size", "intermediate_size", "encoder_ffn_dim") or 4 * hidden
    if not layers:
        return 0
    matrices = 3 if config.get("model_type") in _GATED else 2
    merged = hidden * size("spatial_merge_size") ** 2  # neighbouring patches, joined for the decoder
    return layers * hidden * (4 * hidden + matrices * width) + merged * (merged + size("out_hidden_size"))
