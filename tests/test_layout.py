import ast
import tomllib
from pathlib import Path

import pytest

ROOT = Path(__file__).parents[1]
# Each package may import only those before it.
LAYERS = ["data", "sim", "engine", "analysis", "app"]
ONLY_IN = {"torch": "engine", "transformers": "engine", "streamlit": "app"}


def imports_of(path):
    package = path.relative_to(ROOT).parent.parts
    for node in ast.walk(ast.parse(path.read_text())):
        if isinstance(node, ast.Import):
            yield from (alias.name for alias in node.names)
        elif isinstance(node, ast.ImportFrom):
            base = package[: len(package) + 1 - node.level] if node.level else ()
            yield from (".".join(filter(None, (*base, node.module, alias.name))) for alias in node.names)


@pytest.mark.parametrize("package", LAYERS)
def test_imports_point_one_way(package):
    paths = list((ROOT / package).rglob("*.py"))
    names = {name.removeprefix("specbranch.").split(".")[0] for path in paths for name in imports_of(path)}
    assert names
    assert names.isdisjoint(LAYERS[LAYERS.index(package) + 1 :])
    assert names.isdisjoint(library for library, owner in ONLY_IN.items() if owner != package)


def test_the_wheel_lists_every_package_folder():
    listed = tomllib.loads((ROOT / "pyproject.toml").read_text())["tool"]["setuptools"]["packages"]
    folders = {path.parent.relative_to(ROOT) for package in LAYERS for path in (ROOT / package).rglob("*.py")}
    assert set(listed) == {".".join(("specbranch", *folder.parts)) for folder in folders}
