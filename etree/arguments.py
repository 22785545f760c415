"""Checks of scalar arguments, with errors that name them."""

import inspect
from numbers import Integral, Real
from types import FunctionType
from typing import Any


def whole_number(name: str, value: Any, least: int) -> int:
    """Return an integer argument that is at least `least`."""
    if type(value) is not int and (isinstance(value, bool) or not isinstance(value, Integral)):
        raise TypeError(f"{name} must be a whole number, not {value!r}")
    if value < least:
        raise ValueError(f"{name} must be at least {least}, not {value}")
    return int(value)


def number(name: str, value: Any, low: float, high: float, *, above: bool = False) -> float:
    """Return a real argument from `low` (or, with `above`, beyond it) to `high`."""
    if type(value) is not float and (isinstance(value, bool) or not isinstance(value, Real)):
        raise TypeError(f"{name} must be a number, not {value!r}")
    if not low <= float(value) <= high or (above and value == low):
        raise ValueError(f"{name} must lie in {'(' if above else '['}{low}, {high}], not {value}")
    return float(value)


def name_methods_after(heir: type, base: type) -> None:
    """Give a class copies of the methods that it inherits from a base, under its own name.

    Python names the defining class when a method is called wrongly, which the caller may never have met.
    """
    for name, member in vars(base).items():
        function = member.__func__ if isinstance(member, classmethod) else member
        is_public = name == "__init__" or not name.startswith("_")
        inherited = getattr(inspect.getattr_static(heir, name), "__func__", None) or getattr(heir, name)
        if (
            is_public
            and inspect.isfunction(function)
            and getattr(inherited, "__code__", None) is function.__code__
        ):
            copy = FunctionType(function.__code__, function.__globals__, name, function.__defaults__)
            copy.__kwdefaults__, copy.__annotations__ = function.__kwdefaults__, function.__annotations__
            copy.__qualname__ = f"{heir.__name__}.{name}"
            setattr(heir, name, copy if member is function else classmethod(copy))
