"""How weights and the cache are stored: as a config states it, or as a user chooses."""

from collections import Counter
from collections.abc import Mapping, Sequence
from typing import Any, Literal, NamedTuple

from ...support.errors import InputError
from .architecture import MXFP4_BITS, Architecture, CacheType, Precision
from .blocks import Block
from .fields import Fields, section
from .ignore_lists import ModuleList

Quantization = Literal["bf16", "fp8", "fp4", "int4"]


class Format(NamedTuple):
    precision: Precision
    bits: float  # of a weight, with its share of the scales


_BF16 = Format("bf16", 16)
_FP8 = Format("fp8", 8)  # a scale for a tensor, a row or a block of 128 x 128 adds under 0.1%
_NVFP4 = Format("fp4", 4 + 8 / 16)
_MXFP4 = Format("fp4", MXFP4_BITS)
_MXFP8 = Format("fp8", 8 + 8 / 32)
_INT4 = Format("int4", 4 + (16 + 4) / 128)  # a scale and a zero point for each group
_CHOSEN = {"bf16": _BF16, "fp8": _FP8, "fp4": _NVFP4, "int4": _INT4}
# By a part of `quant_algo` or `quant_method`. The first that fits counts: W4A8_NVFP4_FP8 has 4-bit weights.
_NAMED = {
    "mxfp4": _MXFP4,
    "fp4": _NVFP4,
    "int4": _INT4,
    "w4a": _INT4,
    "mxfp8": _MXFP8,
    "fp8": _FP8,
    "int8": Format("int8", 8),
    "w8a": Format("int8", 8),
}
_BLOCK_FAMILIES = ("qwen3", "deepseek", "glm_moe_dsa", "kimi", "minimax")
_IGNORE_LISTS = (
    "ignore",
    "ignored_layers",
    "exclude_modules",
    "exclude",
    "modules_to_not_convert",
    "llm_int8_skip_modules",
)


def with_precision(
    model: Architecture, quantization: Quantization | None, kv_dtype: CacheType | None
) -> Architecture:
    """The model as the usual checkpoint of that precision has it. None leaves what the config says."""
    if quantization not in (None, *_CHOSEN):
        raise InputError(f"quantization should be bf16, fp8, fp4 or int4, but is {quantization!r:.40}")
    if kv_dtype not in (None, "bf16", "fp8"):
        raise InputError(f"kv_dtype should be bf16 or fp8, but is {kv_dtype!r:.40}")
    changes: dict[str, Any] = {"kv_dtype": kv_dtype or model.kv_dtype}
    if quantization not in (None, model.precision):
        chosen = _CHOSEN[str(quantization)]
        # In a mixture the experts are nearly all the bytes, and FP4 checkpoints spare the rest.
        dense = _BF16 if model.expert_parameters and chosen.precision == "fp4" else chosen
        changes |= {"dense_precision": dense.precision, "dense_bytes": dense.bits / 8}
        if model.expert_parameters:
            changes |= {"expert_precision": chosen.precision, "expert_bytes": chosen.bits / 8}
    return model.model_copy(update=changes)


def stated_precision(fields: Fields, layers: Sequence[Sequence[Block]]) -> dict[str, Any]:
    """The fields of `Architecture` that the config's quantization decides."""
    config = fields.section("quantization_config") or fields.section("compression_config")
    config = {**config, **section("quantization", config.get("quantization"))}  # ModelOpt nests its own
    config = config or dict(fields.section("quantization"))  # MLX's
    scheme = _Scheme(config, fields.get("expert_dtype") or config.get("expert_dtype"))
    dense: Counter[Format] = Counter()
    experts: Counter[Format] = Counter()
    for index, blocks in enumerate(layers):
        for block in blocks:
            dense[_BF16] += block.unquantized
            for module, size in block.matrices.items():
                dense[scheme.of_module(index, module)] += size
            if block.expert_parameters:
                experts[scheme.of_experts(index, block.experts_module)] += block.expert_parameters
    if scheme.quantizes and set(dense + experts) == {_BF16}:
        raise InputError("its quantization_config applies to none of the modules that are known here")
    others = {"kv_dtype": _cache_type(config), "scales_blocks": _scales_blocks(config, fields.family)}
    return _summary("dense", dense) | _summary("expert", experts) | others


class _Scheme:
    def __init__(self, config: Mapping[str, Any], expert_dtype: Any) -> None:
        lists = [config[name] for name in _IGNORE_LISTS if config.get(name)]
        skipped = (name for name in section("dynamic", config.get("dynamic")) if name.startswith("-:"))
        lists.append([f"re:{name[2:]}" for name in skipped])  # GPTQ's
        self._ignored = [ModuleList(entries) for entries in lists]
        self._targeted, self._usual = _formats(config)
        self.quantizes = any(one != _BF16 for one in (self._usual, *(one for _, one in self._targeted)))
        self._experts = None if expert_dtype is None else _expert_format(expert_dtype)
        if self._experts and self._usual.precision == self._experts.precision:
            self._experts = self._usual  # which knows its group size
        if config.get("quant_method") == "mxfp4":  # its kernels exist only for experts
            self._experts, self._usual = self._usual, _BF16

    def of_module(self, layer: int, module: str, usual: Format | None = None) -> Format:
        if any(names.covers(layer, module) for names in self._ignored):
            return _BF16
        targeted = (one for names, one in self._targeted if names.covers(layer, module))
        return next(targeted, usual or self._usual)

    def of_experts(self, layer: int, module: str) -> Format:
        """The first expert stands for all of a layer's."""
        return self.of_module(layer, f"{module}.0.up_proj", self._experts)


def _formats(config: Mapping[str, Any]) -> tuple[list[tuple[ModuleList, Format]], Format]:
    """The formats of the modules that are named, and that of all others."""
    if layers := section("quantized_layers", config.get("quantized_layers")):
        modules: dict[Format, list[str]] = {}
        for name, own in layers.items():
            modules.setdefault(_format(section("quantized_layers", own)), []).append(name)
        return [(ModuleList(names), one) for one, names in modules.items()], _BF16
    targeted, usual = [], _BF16
    groups = section("config_groups", config.get("config_groups"))
    for given in groups.values():
        group = section("config_groups", given)
        weights, targets = section("weights", group.get("weights")), group.get("targets") or ["Linear"]
        one = _group_format(Fields(weights)) if weights else _BF16
        targeted.append((ModuleList(targets), one))
        usual = one if "Linear" in targets else usual
    only_cache = config.get("quant_algo", "") is None or (
        config.get("quant_method") == "compressed-tensors" and config.get("kv_cache_scheme")
    )
    if groups or only_cache or not config:
        return targeted, usual
    return [], _format(config)


def _format(config: Mapping[str, Any]) -> Format:
    if config.get("load_in_4bit"):
        return Format("int4", 4 + (8 if config.get("bnb_4bit_use_double_quant") else 32) / 64)
    if config.get("load_in_8bit"):
        return _NAMED["int8"]
    weight = section(
        "weight", section("global_quant_config", config.get("global_quant_config")).get("weight")
    )
    if weight.get("dtype") == "fp4":  # AMD Quark's
        return _MXFP4
    name = str(config.get("quant_algo") or weight.get("dtype") or config.get("quant_method")).lower()
    if named := next((one for part, one in _NAMED.items() if part in name), None):
        return named
    bits = config.get("bits") or config.get("w_bit")
    if not isinstance(bits, int | float) or not 1 <= bits <= 16:
        raise InputError("its quantization_config does not say how many bits a weight has; add `bits` to it")
    group = config.get("group_size") or config.get("q_group_size")
    return _integers(bits, (16 + bits) / group if type(group) is int and group > 0 else 0)


def _group_format(weights: Fields) -> Format:
    """As compressed-tensors describes it."""
    bits = weights.size("num_bits")
    group = 0 if weights.get("group_size") == -1 else weights.size("group_size", 0)
    if bits > 16:
        raise InputError(f"its quantized weights should have at most 16 bits, but have {bits:,}")
    if weights.get("type") == "float" and bits < 16:
        return Format("fp4" if bits <= 4 else "fp8", bits + (8 / group if group else 0))
    zero_point = bits if weights.get("symmetric") is False else 0
    return _integers(bits, (16 + zero_point) / group if group else 0)


def _integers(bits: float, scales: float) -> Format:
    return _BF16 if bits == 16 else Format("int4" if bits <= 4 else "int8", bits + scales)


def _expert_format(dtype: Any) -> Format:
    known = {"fp4": _MXFP4, "mxfp4": _MXFP4, "nvfp4": _NVFP4, "fp8": _FP8, "bf16": _BF16, "bfloat16": _BF16}
    if str(dtype) not in known:
        raise InputError(f"its expert_dtype should be fp4, fp8 or bf16, but is {dtype!r:.40}")
    return known[dtype]


def _cache_type(config: Mapping[str, Any]) -> CacheType:
    scheme = config.get("kv_cache_scheme") or config.get("kv_cache_quant_algo")
    if not scheme or str(scheme).lower() == "none":
        return "bf16"
    if scheme.get("num_bits") == 8 if isinstance(scheme, Mapping) else str(scheme).upper() in ("FP8", "INT8"):
        return "fp8"
    raise InputError(f"its cache is quantized as {scheme!r:.60}, and only 8 or 16 bits are covered")


def _scales_blocks(config: Mapping[str, Any], family: str) -> bool:
    """In FP8: as its config says, or else as its maker's own checkpoints are."""
    if not config:
        return family.startswith(_BLOCK_FAMILIES)
    groups = (
        section("config_groups", one)
        for one in section("config_groups", config.get("config_groups")).values()
    )
    in_groups = any(section("weights", group.get("weights")).get("block_structure") for group in groups)
    return bool(config.get("weight_block_size")) or in_groups


def _summary(part: str, parameters: Counter[Format]) -> dict[str, Any]:
    if not parameters:
        return {}
    bits = sum(one.bits * count for one, count in parameters.items()) / parameters.total()
    return {f"{part}_precision": parameters.most_common(1)[0][0].precision, f"{part}_bytes": bits / 8}
