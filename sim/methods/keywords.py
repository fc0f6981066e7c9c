"""The settings as keyword arguments. A function takes them with `**`, and `help()` still lists each."""

import inspect
from collections.abc import Callable, Iterable, Mapping
from typing import Any, TypeVar

from .base import Setting
from .lookup import own_methods, own_settings
from .settings import Choices
from .table import BUILT_IN, METHODS, SETTINGS

Function = TypeVar("Function", bound=Callable[..., Any])


def explanation(name: str, setting: Setting) -> str:
    """Such as "ε, for SpecBranch and hedged branching. The confidence at which a trunk ends."."""
    methods = [*(BUILT_IN[one] for one in METHODS), *own_methods()]
    readers = [one.plain_name for one in methods if isinstance(getattr(one, name, None), Setting)]
    scope = "every method with a draft" if name == "gamma" else " and ".join(readers)
    return f"{f'{setting.symbol}, for' if setting.symbol else 'For'} {scope}. {setting.help}".strip()


def signature_with(
    function: Callable[..., Any], settings: Mapping[str, Setting], annotation: Callable[[str, Setting], Any]
) -> inspect.Signature:
    """The function's signature, with a keyword for each setting. They follow `method` where they can."""
    signature, keyword = inspect.signature(function), inspect.Parameter.KEYWORD_ONLY
    parameters = list(signature.parameters.values())
    at = 1 + max(at for at, one in enumerate(parameters) if one.name == "method" or one.kind < keyword)
    parameters[at:at] = [
        inspect.Parameter(name, keyword, default=one.kind is bool or None, annotation=annotation(name, one))
        for name, one in settings.items()
    ]
    return signature.replace(parameters=parameters)


def takes_settings(number: Any = None) -> Callable[[Function], Function]:
    """Show the built-in settings in a function's signature and docstring. `number` replaces their types."""

    def annotation(name: str, setting: Setting) -> Any:
        return bool if setting.kind is bool else number or setting.kind | None

    def decorate(function: Function) -> Function:
        function.__signature__ = signature_with(function, SETTINGS, annotation)  # type: ignore[attr-defined]
        lines = "".join(f"\n    {name}: {explanation(name, one)}" for name, one in SETTINGS.items())
        function.__doc__ = (
            f"{inspect.getdoc(function)}\n\nSettings, beside those of a method of your own:{lines}"
        )
        return function

    return decorate


def split_settings(
    keywords: Mapping[str, Any], methods: Iterable[str]
) -> tuple[dict[str, Any], dict[str, Any]]:
    """The keywords that are settings, of a built-in method or of one of these, and the other keywords."""
    names = SETTINGS | own_settings(own_methods(methods))
    settings = {name: value for name, value in keywords.items() if name in names}
    return settings, {name: value for name, value in keywords.items() if name not in names}


def only_settings(keywords: Mapping[str, Any], methods: Iterable[str]) -> dict[str, Any]:
    settings, others = split_settings(keywords, methods)
    if others:
        raise TypeError(
            f"unexpected keyword argument {min(others)!r}: no method that was asked for has that setting"
        )
    return settings


def choices_for(settings: Mapping[str, Any], methods: Iterable[str]) -> Choices:
    """Checked against each method now, because what follows may take minutes."""
    choices = Choices.checked(**settings)
    for method in methods:
        choices.for_method(method)
    return choices
