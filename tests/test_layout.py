import ast
import inspect
import tomllib
from pathlib import Path

import pytest

from specbranch.sim.methods.table import BUILT_IN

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


def test_each_package_maps_its_modules():
    for package in (path for top in LAYERS for path in (ROOT / top).glob("*/__init__.py")):
        modules = [path.stem for path in package.parent.glob("*.py") if path != package]
        described = ast.get_docstring(ast.parse(package.read_text()))
        assert [name for name in modules if f"`{name}`" not in described] == [], package.parent


def places_that_test(source):
    """Lines that compare with the name of a method other than `ar`, or ask for its class."""
    names = {*BUILT_IN, *(method.__name__ for method in BUILT_IN.values())} - {"ar", "Autoregressive"}
    for node in ast.walk(ast.parse(source)):
        is_call = isinstance(node, ast.Call) and getattr(node.func, "id", "") in ("isinstance", "issubclass")
        if is_call or isinstance(node, ast.Compare | ast.MatchValue):
            words = {
                getattr(one, "value", None) or getattr(one, "id", None)
                for one in ast.walk(node)
                if isinstance(one, ast.Constant | ast.Name)
            }
            if words & names:
                yield node.lineno


def test_few_places_outside_its_file_test_for_a_method():
    assert list(places_that_test('a = name in ("ar", "sps")\nb = name == "ar"\nisinstance(one, Hedged)')) == [
        1,
        3,
    ]
    exempt = {
        *(Path(inspect.getfile(method)).resolve() for method in BUILT_IN.values()),
        ROOT / "analysis/paper/claims.py",
    }
    paths = [path for package in LAYERS for path in (ROOT / package).rglob("*.py") if path not in exempt]
    places = [f"{path}:{line}" for path in paths for line in places_that_test(path.read_text())]
    assert len(places) <= 10, places


def test_the_wheel_lists_every_package_folder():
    listed = tomllib.loads((ROOT / "pyproject.toml").read_text())["tool"]["setuptools"]["packages"]
    folders = {path.parent.relative_to(ROOT) for package in LAYERS for path in (ROOT / package).rglob("*.py")}
    assert set(listed) == {".".join(("specbranch", *folder.parts)) for folder in folders}
