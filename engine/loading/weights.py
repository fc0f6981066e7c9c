"""A transformers model with its weights, real or random, which go straight to their devices."""

from pathlib import Path
from typing import Any

import torch
import transformers

from ...sim.support.errors import InputError
from .sources import ModelSource
from .spreading import DeviceMap, device_of


def without_weights(source: ModelSource, config: Any, dtype: str) -> Any:
    """The model's shapes alone, which take no memory."""
    chosen = config.dtype or torch.float32 if dtype == "auto" else getattr(torch, dtype)
    with torch.device("meta"), source.explained():
        return transformers.AutoModelForCausalLM.from_config(
            config, dtype=chosen, trust_remote_code=source.trust_remote_code
        )


def pretrained(source: ModelSource, dtype: str, devices: DeviceMap | None) -> Any:
    """Without `devices`, the weights stay in their mapped files."""
    _require_readable_settings(source)
    model, loaded = source.load(
        transformers.AutoModelForCausalLM,
        dtype="auto" if dtype == "auto" else getattr(torch, dtype),
        device_map=devices and dict(devices),
        use_kernels=False,  # which would fetch code from the hub, and make the oracle depend on it
        output_loading_info=True,
    )
    if loaded["missing_keys"]:
        raise InputError(
            f"{source.name} has no weights for {min(loaded['missing_keys'])}, which would be random. "
            "Use a complete checkpoint of a language model."
        )
    return model


def _require_readable_settings(source: ModelSource) -> None:
    """The model's loader takes a broken generation_config.json for none."""
    if not (path := Path(source.location, "generation_config.json")).is_file():
        return
    try:
        transformers.GenerationConfig.from_pretrained(source.location)
    except (TypeError, AttributeError):
        raise InputError(
            f"{path} has a setting of the wrong type, such as a number in quotes. Correct it there."
        ) from None
    except (OSError, ValueError) as error:
        raise InputError(f"Cannot read {path}: {str(error).rstrip('.')}. Correct it there.") from None


def with_random_weights(source: ModelSource, config: Any, dtype: str, devices: DeviceMap) -> Any:
    if getattr(config, "quantization_config", None) is not None:
        raise InputError(
            f"{source.name} is quantized, and random weights would be timed unquantized. "
            "Use its real weights, or the config of the unquantized model."
        )
    model = without_weights(source, config, dtype)
    for name, module in model.named_modules():
        module.to_empty(device=device_of(name, devices), recurse=False)
    model.tie_weights()
    model.initialize_weights()
    return model
