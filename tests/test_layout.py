import ast
import inspect
import re
import tomllib
from collections import defaultdict
from graphlib import CycleError, TopologicalSorter
from pathlib import Path

import pytest

from specbranch.sim import methods
from specbranch.sim.methods.table import BUILT_IN, METHODS

ROOT = Path(__file__).parents[1]
# Each package may import only those before it.
LAYERS = ["data", "sim", "engine", "analysis", "app"]
ONLY_IN = {"torch": "engine", "transformers": "engine", "streamlit": "app"}
SEARCHES = ("startswith", "endswith", "search", "match", "fullmatch", "find", "partition", "split", "sub")


def sources(root=ROOT):
    return [path for package in LAYERS for path in sorted((root / package).rglob("*.py"))]


def imports_of(path, root=ROOT):
    package = path.relative_to(root).parent.parts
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


def test_no_calculation_imports_reports():
    # The last is the entry point of a process that runs commands for the app.
    wording = (
        "analysis/reports/",
        "analysis/commands/",
        "analysis/__init__.py",
        "analysis/jobs/background_main.py",
    )
    importers = {
        path.relative_to(ROOT).as_posix()
        for path in (ROOT / "analysis").rglob("*.py")
        if any(name.startswith(("analysis.reports", "analysis.commands")) for name in imports_of(path))
    }
    assert "analysis/commands/planning.py" in importers
    assert [path for path in importers if not path.startswith(wording)] == []


def places_that_read_notes(source):
    """Lines that search a note's words. Notes are told by the names that they and their lists have."""
    is_of_notes = re.compile(r"(note|caveat|extrapolation|warning|remark)s?$").search

    def name_of(node):
        node = node.value if getattr(node, "attr", None) == "text" else node
        return getattr(node, "id", None) or getattr(node, "attr", "")

    for scope in (one for one in ast.walk(ast.parse(source)) if isinstance(one, ast.FunctionDef)):
        loops = (one for one in ast.walk(scope) if isinstance(one, ast.For | ast.comprehension))
        each = {name_of(one.target) for one in loops if is_of_notes(name_of(one.iter))}
        for node in ast.walk(scope):
            read = []
            if isinstance(node, ast.Compare) and isinstance(node.left, ast.Constant | ast.JoinedStr):
                read = node.comparators
            elif isinstance(node, ast.Call) and name_of(node.func) in SEARCHES:
                read = [getattr(node.func, "value", None), *node.args]
            if any(name and (name in each or is_of_notes(name)) for name in map(name_of, read)):
                yield node.lineno


def test_no_code_reads_the_words_of_a_note():
    reading = "def f(plan):\n a = [one for one in plan.notes if 'fit' in one]\n VERBS.search(note.text)"
    assert sorted(places_that_read_notes(reading)) == [2, 3]
    assert [f"{path}:{line}" for path in sources() for line in places_that_read_notes(path.read_text())] == []


def import_circle(root):
    """Modules that import each other, also inside functions or only for annotations; or else None."""
    modules = {
        ".".join(path.relative_to(root).with_suffix("").parts).removesuffix(".__init__"): path
        for path in sources(root)
    }

    def module_of(name):
        return name if name in modules or not name else module_of(name.rpartition(".")[0])

    imported = {
        module: {module_of(name.removeprefix("specbranch.")) for name in imports_of(path, root)} - {""}
        for module, path in modules.items()
    }
    try:
        TopologicalSorter(imported).prepare()
    except CycleError as error:
        return error.args[1]
    return None


def test_no_modules_import_each_other():
    assert import_circle(ROOT) is None


def test_a_circle_is_found_through_an_import_in_a_function(tmp_path):
    (tmp_path / "sim").mkdir()
    (tmp_path / "sim/first.py").write_text("from . import second")
    (tmp_path / "sim/second.py").write_text("def late():\n    from .first import name")
    assert set(import_circle(tmp_path)) == {"sim.first", "sim.second"}


def test_no_class_name_has_two_meanings():
    files = defaultdict(set)
    for path in sources():
        for node in ast.walk(ast.parse(path.read_text())):
            if isinstance(node, ast.ClassDef):
                files[node.name].add(str(path.relative_to(ROOT)))
    assert "Method" in files
    assert {name: paths for name, paths in files.items() if len(paths) > 1} == {}


def test_each_built_in_method_can_be_imported_to_extend_it():
    assert {BUILT_IN[name] for name in METHODS} <= {getattr(methods, name) for name in methods.__all__}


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
                # A variable may be called tree.
                if isinstance(one, ast.Constant) or (isinstance(one, ast.Name) and one.id not in BUILT_IN)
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
    paths = [path for path in sources() if path not in exempt]
    places = [f"{path}:{line}" for path in paths for line in places_that_test(path.read_text())]
    assert len(places) <= 10, places


def test_the_wheel_lists_every_package_folder():
    listed = tomllib.loads((ROOT / "pyproject.toml").read_text())["tool"]["setuptools"]["packages"]
    folders = {path.parent.relative_to(ROOT) for path in sources()}
    assert set(listed) == {".".join(("specbranch", *folder.parts)) for folder in folders}
