"""Checks of scalar arguments, with errors that name them."""

from numbers import Integral, Real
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
