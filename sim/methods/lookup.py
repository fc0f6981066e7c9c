"""Find a method by its name, its class, its file or its entry point."""

import copyreg
import hashlib
import inspect
import os
import re
import runpy
import secrets
from collections.abc import Iterable, Sequence
from functools import cache
from importlib.metadata import entry_points
from pathlib import Path
from typing import Any

from ..support.errors import InputError
from .base import Method, Setting
from .decisions import require_effective
from .table import BUILT_IN, METHODS, SETTINGS

ENTRY_POINTS = "specbranch.methods"
FILES_VARIABLE = "SPECBRANCH_METHODS"
# Where one method decodes, this is the one predicted fastest. Where methods are compared, it is all of them.
AUTO = "auto"
# A name, a class, or the path of a file that holds one: "rule.py", or "rule.py:Class".
MethodLike = str | Path | type[Method]
Methods = MethodLike | Sequence[MethodLike] | None

_FILE = re.compile(r"(.+\.py)(?::(\w+))?", re.IGNORECASE)
_FILE_MODULE = "specbranch_own_method"
# Arguments and result columns, which a setting of that name would hide.
_RESERVED = re.compile(
    "alpha|latency_ratio|methods?|own|pair|task|imports|draft|target|tokens|seed|executor|round_overhead|"
    "shared_device|prompts?|prompt_tokens|temperature|top_k|top_p|out|overwrite|workers|cluster|progress|limit|"
    "profile_limit|max_new_tokens|raw|on_text|neighbours|recordings|html|random_weights|dtype|stock|json|help|"
    "plot|swept|trust_remote_code|.*_device|.*speedup.*|rollback_rate|tokens_per_round|family|schedule|overlap|_.*"
)
_own: dict[str, type[Method]] = {}


def parse_methods(methods: Methods) -> list[str]:
    """Names for a method, a comma list or a sequence. None, "all" and "auto" mean all the built-in ones."""
    return list(dict.fromkeys(name for part in _parts(methods) for name in _names_of(part)))


def parse_decoders(methods: Methods) -> list[str]:
    """As `parse_methods`, but "auto" stays, for the engine to choose."""
    names = ([AUTO] if _is_auto(part) else _names_of(part) for part in _parts(methods))
    return list(dict.fromkeys(name for part in names for name in part))


def parse_decoder(method: MethodLike) -> tuple[str, list[str]]:
    """One method's name or "auto", and the methods that it may stand for."""
    name = AUTO if _is_auto(method) else parse_method(method)
    return name, parse_methods(name)


def parse_method(method: MethodLike) -> str:
    if _is_auto(method):
        raise InputError("Only generating can choose its method with auto. Name a method here.")
    name, *others = parse_methods(method)
    if others:
        raise InputError("Generating takes one method at a time. Use validate to compare methods.")
    return name


def method_named(name: str) -> type[Method]:
    if name not in BUILT_IN and name not in _own:
        _load_listed_files()
        for entry in entry_points(group=ENTRY_POINTS, name=name):
            _register_entry(entry)
    if found := BUILT_IN.get(name) or _own.get(name):
        return found
    names = dict.fromkeys([*BUILT_IN, *_own, *entry_points(group=ENTRY_POINTS).names])
    raise InputError(
        f"There is no method {name!r}. Choose from {', '.join(names)}, or give the .py file of your own."
    )


def is_method_name(name: str) -> bool:
    """Of a built-in, loaded or installed method. A file's path is none, so that asking runs no such file."""
    return name in BUILT_IN or name in _own or name in installed_methods()


def plain_name(name: str) -> str:
    """A stored report may name a method of the user's own that is not loaded."""
    found = BUILT_IN.get(name) or _own.get(name)
    return found.plain_name if found else name


def own_methods(names: Iterable[str] | None = None) -> list[type[Method]]:
    """The user's own among these, or else all that are loaded."""
    return (
        list(_own.values())
        if names is None
        else [method_named(name) for name in names if name not in BUILT_IN]
    )


def installed_methods() -> list[str]:
    """The user's own that need no argument to be found: by an entry point, or by the environment."""
    entries = [_register_entry(entry) for entry in entry_points(group=ENTRY_POINTS)]
    return list(dict.fromkeys([*_load_listed_files(), *entries]))


def own_settings(methods: Iterable[type[Method]]) -> dict[str, Setting]:
    """Those that no built-in method has."""
    return {name: one for method in methods for name, one in method.settings.items() if name not in SETTINGS}


def register(method: Any) -> str:
    """From now on its name finds it. A class defined again, as in a notebook, replaces the old one."""
    if not (isinstance(method, type) and issubclass(method, Method)) or method is Method:
        raise InputError(
            f"{method!r:.60} is not a method. Give a name, a .py file, or a subclass of Method itself."
        )
    if BUILT_IN.get(method.name) is not method:
        _require_usable(method)
        _own[method.name] = method
        copyreg.pickle(method, _pickled_by_name)
    return method.name


def method_argument(method: type[Method]) -> str:
    """What finds it from the command line. It leaves out a file's folder."""
    decisions = [one for one in vars(method).values() if inspect.isfunction(one)]
    file = Path(decisions[0].__code__.co_filename) if decisions else Path()
    is_known = method.name in BUILT_IN or entry_points(group=ENTRY_POINTS, name=method.name)
    return method.name if is_known or file.suffix != ".py" else f"{file.name}:{method.__name__}"


def fingerprint(method: type[Method]) -> str:
    """It changes with the files that define the method, so that work on an older version is never resumed."""
    functions = [one for parent in method.__mro__ for one in vars(parent).values() if inspect.isfunction(one)]
    files = {Path(function.__code__.co_filename) for function in functions}
    if not all(path.is_file() for path in files):  # typed at a prompt, or in a notebook
        return secrets.token_hex(8)
    declared = {
        name: one for name, one in inspect.getmembers(method) if isinstance(one, int | float | Setting)
    }
    content = [repr(declared).encode(), *sorted(path.read_bytes() for path in files)]
    return hashlib.sha256(b"".join(content)).hexdigest()[:16]


def _pickled_by_name(schedule: Method) -> tuple[Any, ...]:
    """A worker that has learned a user's class need not be sent it in every round, and cannot import it."""
    return _schedule_named, (schedule.name, vars(schedule))


def _schedule_named(name: str, values: dict[str, Any]) -> Method:
    return method_named(name)(**values)


def _parts(methods: Methods) -> list[Any]:
    given: Any = "all" if methods is None else methods
    parts = given.split(",") if isinstance(given, str) else given if isinstance(given, Iterable) else [given]
    return [part for part in parts if not isinstance(part, str) or part.strip()] or [""]


def _is_auto(given: Any) -> bool:
    return isinstance(given, str) and given.strip().lower() == AUTO


def _names_of(given: Any) -> Sequence[str]:
    if not isinstance(given, str | Path):
        return [register(given)]
    text = str(given).strip()
    if file := _FILE.fullmatch(text):
        return [register(method) for method in _in_file(Path(file[1]).expanduser(), file[2])]
    return METHODS if text.lower() in ("all", AUTO) else [method_named(text.lower()).name]


def _load_listed_files() -> Sequence[str]:
    listed = os.environ.get(FILES_VARIABLE, "").split(",")
    return [name for part in listed if _FILE.fullmatch(part.strip()) for name in _names_of(part)]


def _register_entry(entry: Any) -> str:
    try:
        name = register(entry.load())
    except Exception as error:  # it is the user's code
        raise InputError(f"Cannot load the installed method {entry.name} ({entry.value}): {error}") from error
    if name != entry.name:
        raise InputError(f"The entry point {entry.name} gives a method named {name}. Name the two alike.")
    return name


def _in_file(path: Path, wanted: str | None) -> list[type[Method]]:
    try:
        found = _defined_in(path.resolve(), path.read_bytes())
    except OSError as error:
        raise InputError(f"Cannot read the method's file {path}: {error.strerror}. Check the path.") from None
    if chosen := [method for method in found if wanted in (None, method.__name__, method.name)]:
        return chosen
    raise InputError(
        f"{path} defines no subclass of specbranch.sim.Method{f' named {wanted}' if wanted else ''}."
    )


@cache
def _defined_in(path: Path, content: bytes) -> list[type[Method]]:
    """A file runs once for each `content`, so its classes keep their compiled code."""
    try:
        names = runpy.run_path(str(path), run_name=_FILE_MODULE)
    except Exception as error:  # it is the user's code
        raise InputError(f"Cannot load the method's file {path}: {type(error).__name__}: {error}") from error
    classes = [one for name, one in names.items() if isinstance(one, type) and not name.startswith("_")]
    return [one for one in classes if issubclass(one, Method) and one.__module__ == _FILE_MODULE]


def _require_usable(method: type[Method]) -> None:
    name = method.name
    if (
        name in (*BUILT_IN, "all", AUTO, "none")
        or name.startswith("ar_")
        or name.endswith("_all_cores")
        or not re.fullmatch(r"[a-z][a-z0-9_-]*", name)
    ):
        raise InputError(
            f"A method of your own cannot be named {name!r}. Give it a `name` in lower-case letters, "
            "digits and hyphens that no built-in method has."
        )
    if not method.uses_draft or "gamma" not in method.settings:
        raise InputError(f"{name} must use the draft, and keep the setting gamma.")
    require_effective(method)
    for key, setting in method.settings.items():
        shared = SETTINGS.get(key, setting)
        fits = shared.kind is setting.kind and shared.low <= setting.low and setting.high <= shared.high
        if (
            not fits
            or _RESERVED.fullmatch(key)
            or key != key.lower()
            or (hasattr(Method, key) and key not in SETTINGS.keys() - {"hrad"})
        ):
            raise InputError(
                f"{name} cannot have a setting named {key}: that name means something else. Rename it."
            )
        if setting.kind is bool or (setting.below and setting.below not in method.settings):
            raise InputError(
                f"{name}'s {key} should be an int or a float, and `below` another of its settings."
            )
