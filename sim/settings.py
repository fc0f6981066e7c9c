"""What users choose: a method's settings, and how tokens are sampled."""

from collections.abc import Sequence
from typing import Self

from pydantic import Field, field_validator, model_validator

from .errors import InputError, Record
from .schedule import MAX_LANES, METHODS, Schedule

MAX_GAMMA = 256
# Below this, a softmax is one-hot in all but exact ties.
_GREEDY_TEMPERATURE = 1e-6


class Choices(Record):
    """Settings that the user fixed. Those left as None are optimized."""

    gamma: int | None = Field(default=None, ge=1, le=MAX_GAMMA)
    k_max: int | None = Field(default=None, ge=1, le=MAX_LANES)
    epsilon: float | None = Field(default=None, ge=0, le=1)
    hrad: bool = True


class Settings(Choices):
    """A method with every setting that it reads. The ones it does not read are None."""

    method: str
    hrad: bool = False

    @field_validator("method")
    @classmethod
    def _is_known(cls, method: str) -> str:
        if method not in METHODS:
            raise ValueError(f"should be one of {', '.join(METHODS)}")
        return method

    @model_validator(mode="after")
    def _is_complete(self) -> Self:
        if missing := [name for name in settings_of(self.method) if getattr(self, name) is None]:
            raise ValueError(f"{self.method} needs {' and '.join(missing)}")
        if self.hrad and self.method != "specbranch":
            raise ValueError(f"only specbranch uses H-RAD, not {self.method}")
        return self

    @property
    def schedule(self) -> Schedule:
        method = METHODS.index(self.method)
        return Schedule(method, self.gamma or 0, self.k_max or 0, self.epsilon or 0.0, self.hrad)

    def describe(self) -> str:
        """The settings in short, such as "γ=6, k_max=4, ε=0.3, H-RAD"."""
        symbols = {"gamma": "γ", "k_max": "k_max", "epsilon": "ε"}
        parts = [f"{symbols[name]}={getattr(self, name):g}" for name in settings_of(self.method)]
        return ", ".join([*parts, "H-RAD"] if self.hrad else parts)


class Sampling(Record):
    """How logits become a distribution. The default is greedy."""

    temperature: float = Field(default=0.0, ge=0)
    top_k: int | None = Field(default=None, ge=1)
    top_p: float | None = Field(default=None, gt=0, le=1)

    @property
    def greedy(self) -> bool:
        return self.temperature < _GREEDY_TEMPERATURE

    def describe(self) -> str:
        if self.greedy:
            return "greedy"
        given = {"temperature": self.temperature, "top-k": self.top_k, "top-p": self.top_p}
        return ", ".join(f"{name} {value:g}" for name, value in given.items() if value is not None)


def settings_of(method: str) -> tuple[str, ...]:
    """The numeric settings that a method reads."""
    return {"ar": (), "specbranch": ("gamma", "k_max", "epsilon")}.get(method, ("gamma",))


def parse_methods(methods: str | Sequence[str] | None) -> list[str]:
    """Method names from a comma list or a sequence. None and "all" mean every method."""
    if methods is None or methods == "all":
        return list(METHODS)
    given = methods.split(",") if isinstance(methods, str) else methods
    names = list(dict.fromkeys(name.strip().lower() for name in given if name.strip()))
    for name in names or [""]:
        if name not in METHODS:
            raise InputError(f"There is no method {name!r}. Choose from {', '.join(METHODS)}.")
    return names


def parse_method(method: str) -> str:
    name, *others = parse_methods(method)
    if others:
        raise InputError("Generating takes one method at a time. Use validate to compare methods.")
    return name
