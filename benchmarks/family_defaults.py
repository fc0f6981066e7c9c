"""Write data/catalog/families.json: transformers' defaults for the fields that sizing reads.

python -m benchmarks.family_defaults
"""

import ast
import dataclasses
import json
from pathlib import Path
from typing import Any

import transformers
from transformers.models.auto.configuration_auto import CONFIG_MAPPING, CONFIG_MAPPING_NAMES

from specbranch.data import SHIPPED
from specbranch.sim.costs.models import families

# Sizing takes these only from the config itself.
_NEVER_DEFAULTED = {
    "block_size",
    "model_type",
    "num_nextn_predict_layers",
    "num_mtp_layers",
    "rope_parameters",
    "max_seq_len",
}


def named_in_sizing() -> set[str]:
    """Every string in the package's source, which holds the name of each field that it reads."""
    trees = (ast.parse(path.read_bytes()) for path in Path(families.__file__).parent.glob("*.py"))
    constants = (node.value for tree in trees for node in ast.walk(tree) if isinstance(node, ast.Constant))
    return {value for value in constants if isinstance(value, str)} - _NEVER_DEFAULTED


def defaults_of(family: str, wanted: set[str]) -> dict[str, Any]:
    """The declared ones. Those that a config works out from its other fields are sizing's to work out."""
    if family not in families.LEARNED_POSITIONS:
        wanted = wanted - {"max_position_embeddings", "n_positions"}
    declared = {field.name: field.default for field in dataclasses.fields(CONFIG_MAPPING[family])}
    return {
        name: one for name, one in declared.items() if name in wanted and isinstance(one, int | float | str)
    }


def decoders() -> dict[str, str]:
    """Each wrapper whose decoder has a checked family that is named after it."""
    named = (family for family in sorted(families.CHECKED) if family.endswith("_text"))
    return {
        one.removesuffix("_text"): one for one in named if one.removesuffix("_text") in CONFIG_MAPPING_NAMES
    }


def main() -> None:
    wanted = named_in_sizing()
    rows = (f'    "{one}": {json.dumps(defaults_of(one, wanted))}' for one in sorted(families.CHECKED))
    source = (
        f"The config classes of transformers {transformers.__version__}, by benchmarks/family_defaults.py."
    )
    head = f'{{\n  "source": "{source}",\n  "decoders": {json.dumps(decoders())},\n  "defaults": {{\n'
    (SHIPPED / "catalog" / "families.json").write_text(
        head + ",\n".join(rows) + "\n  }\n}\n", encoding="utf-8"
    )


if __name__ == "__main__":
    main()
