"""What a user fixed, and a method with all its settings. The fields follow from their declarations."""

from collections.abc import Mapping
from typing import TYPE_CHECKING, Any, Self

from pydantic import Field, create_model, model_validator

from ..support.errors import InputError
from ..support.validated import Record
from .base import Method, Setting
from .lookahead import LookaheadShape
from .lookup import method_named, own_methods, own_settings, plain_name, register
from .rehearsal import rehearse
from .table import BUILT_IN, SETTINGS


def _field(setting: Setting) -> Any:
    if setting.kind is bool:
        return bool, True
    return setting.kind | None, Field(default=None, ge=setting.low, le=setting.high)


if TYPE_CHECKING:

    class _Declared(Record):
        gamma: int | None = None
        hrad: bool = True

else:
    _Declared = create_model(
        "_Declared", __base__=Record, **{name: _field(one) for name, one in SETTINGS.items()}
    )


class Choices(_Declared):
    """Settings that the user fixed, each as a keyword. Those left as None are optimized."""

    # The settings that only a method of the user's own has. They too are keywords and attributes.
    own: dict[str, int | float] | None = None

    @model_validator(mode="before")
    @classmethod
    def _gather_own(cls, fields: Any) -> Any:
        if isinstance(fields, dict) and (
            names := own_settings(own_methods()).keys() & fields.keys() - cls.model_fields.keys()
        ):
            own = {name: fields[name] for name in sorted(names) if fields[name] is not None}
            others = {name: value for name, value in fields.items() if name not in names}
            return others | {"own": (fields.get("own") or {}) | own}
        return fields

    @model_validator(mode="after")
    def _is_in_order(self) -> Self:
        _require_order(SETTINGS, vars(self))
        return self

    def __getattr__(self, name: str) -> Any:
        own = vars(self).get("own") or {}
        return own[name] if name in own else super().__getattr__(name)  # type: ignore[misc]

    def __hash__(self) -> int:
        return hash((getattr(self, "method", None), frozenset(self.keywords.items())))

    @property
    def keywords(self) -> dict[str, Any]:
        return {name: getattr(self, name) for name in SETTINGS} | (self.own or {})

    @staticmethod
    def among(arguments: Mapping[str, Any]) -> "Choices":
        """The choices among a function's arguments."""
        names = SETTINGS | own_settings(own_methods())
        return Choices.checked(**{name: value for name, value in arguments.items() if name in names})

    def for_method(self, method: str) -> dict[str, Any]:
        """The settings that a method reads, with None for those that are still open."""
        found = method_named(method)
        values = _checked(found, self.keywords)
        return values | {"hrad": self.hrad and found.takes_hrad()} | dict(found.fixed)

    def lookahead_shape_or(self, default: LookaheadShape) -> LookaheadShape:
        return LookaheadShape(*(getattr(self, name) or value for name, value in default._asdict().items()))


class Settings(Choices):
    """A method with every setting that it reads. The ones it does not read are None.

    For a method of the user's own, `own` is never None, and a stored one opens without its class.
    """

    method: str
    hrad: bool = False

    @model_validator(mode="before")
    @classmethod
    def _is_complete(cls, fields: Any) -> Any:
        if not isinstance(fields, dict) or "method" not in fields:
            return fields
        name = fields["method"] if isinstance(fields["method"], str) else register(fields["method"])
        if name not in BUILT_IN and fields.get("own") is not None:
            return fields
        method = method_named(name)
        fields = fields | {key: one.default for key, one in _left_to_default(method, fields).items()}
        if missing := [key for key in method.settings if fields.get(key) is None]:
            raise ValueError(f"{name} needs {' and '.join(missing)}")
        if fields.get("hrad") and not method.takes_hrad():
            raise ValueError(f"only specbranch uses H-RAD, not {name}")
        for key, value in method.fixed.items():
            if fields.get(key, False) != value:
                raise ValueError(f"{name} needs {key}={value}")
        return fields | (
            {"method": name} if name in BUILT_IN else _checked(method, fields) | {"method": name, "own": {}}
        )

    @property
    def family(self) -> str:
        """The method itself, or the one that it is an ablation of."""
        method = BUILT_IN.get(self.method)
        return method.__mro__[1].name if method and method.fixed else self.method  # type: ignore[attr-defined]

    @property
    def schedule(self) -> Method:
        method, given = method_named(self.method), self.keywords
        if missing := [name for name in method.settings if given.get(name) is None]:
            raise InputError(
                f"{self.method} has changed since these settings were made: they lack {missing[0]}."
            )
        schedule = method(hrad=self.hrad, **{name: given[name] for name in method.settings})
        if self.method not in BUILT_IN:
            rehearse(schedule)
        return schedule

    @property
    def lookahead_shape(self) -> LookaheadShape:
        return self.lookahead_shape_or(LookaheadShape(0, 0, 0))

    @property
    def plain_name(self) -> str:
        return plain_name(self.method)

    @property
    def in_words(self) -> str:
        """For a sentence, such as "SpecBranch (draft length 4)". Tables have the other settings."""
        return f"{self.plain_name} (draft length {self.gamma})" if self.gamma else self.plain_name

    def describe(self) -> str:
        """The settings in short, such as "γ=6, k_max=4, ε=0.3, H-RAD"."""
        given, symbols = self.keywords, {name: one.symbol for name, one in SETTINGS.items()}
        names = BUILT_IN[self.method].settings if self.method in BUILT_IN else given
        given |= {name: None for name, one in SETTINGS.items() if given[name] == one.default}
        parts = [
            f"{symbols.get(name) or name}={given[name]:g}"
            for name in names
            if name != "hrad" and given[name] is not None
        ]
        return ", ".join([*parts, "H-RAD"] if self.hrad else parts)


def _left_to_default(method: type[Method], given: Mapping[str, Any]) -> dict[str, Setting]:
    return {
        name: one
        for name, one in method.settings.items()
        if given.get(name) is None and one.default is not None
    }


def _checked(method: type[Method], given: Mapping[str, Any]) -> dict[str, Any]:
    values = {
        name: setting.default if given.get(name) is None else setting.checked(name, given[name])
        for name, setting in method.settings.items()
    }
    _require_order(method.settings, values)
    return values


def out_of_order(settings: Mapping[str, Setting], values: Mapping[str, Any]) -> str | None:
    """A setting that is not below the one that it must be below."""
    pairs = ((name, values.get(name), values.get(one.below)) for name, one in settings.items() if one.below)
    return next((name for name, value, bound in pairs if None not in (value, bound) and value >= bound), None)  # type: ignore[operator]


def in_order(
    settings: Mapping[str, Setting], values: dict[str, Any], given: Mapping[str, Any]
) -> dict[str, Any]:
    """`values`, with one that is out of order moved, or else its bound, whichever the user did not fix."""
    if name := out_of_order(settings, values):
        bound = settings[name].below
        return values | ({name: values[bound] - 1} if given[name] is None else {bound: values[name] + 1})
    return values


def _require_order(settings: Mapping[str, Setting], values: Mapping[str, Any]) -> None:
    if name := out_of_order(settings, values):
        bound = settings[name].below
        raise InputError(f"{name} should be at most {bound} − 1 = {values[bound] - 1}, but is {values[name]}")
