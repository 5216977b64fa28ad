"""Checks of scalar arguments, each with an error that names the argument."""

from __future__ import annotations

import math
import numbers
from collections.abc import Collection

import numpy as np


def choice(name: str, value: object, valid: Collection[str]) -> str:
    """`value`, which must be one of the `valid` names."""
    if isinstance(value, str) and value in valid:
        return str(value)
    error = ValueError if isinstance(value, str) else TypeError
    raise error(f"{name} must be one of {', '.join(valid)}; got {value!r}")


def integer(name: str, value: object, low: int, high: int = 2**62) -> int:
    """`value`, which must be an integer in [low, high]."""
    if isinstance(value, bool) or not isinstance(value, numbers.Integral):
        raise TypeError(f"{name} must be an integer; got {value!r}")
    number = int(value)
    if not low <= number <= high:
        bound = f"at least {low}" if number < low else f"at most {high}"
        raise ValueError(f"{name} must be {bound}; got {number}")
    return number


def real(name: str, value: object, *, positive: bool = False, below: float = math.inf) -> float:
    """`value`, which must be a number in [0, below), and not 0 if `positive`."""
    if isinstance(value, bool) or not isinstance(value, numbers.Real):
        raise TypeError(f"{name} must be a number; got {value!r}")
    number = float(value)
    if not 0 <= number < below or (positive and number == 0):
        low = "above 0" if positive else "at least 0"
        high = "finite" if below == math.inf else f"below {below:g}"
        raise ValueError(f"{name} must be {low} and {high}; got {number}")
    return number


def flag(name: str, value: object) -> bool:
    """`value`, which must be True or False."""
    if not isinstance(value, bool | np.bool_):
        raise TypeError(f"{name} must be True or False; got {value!r}")
    return bool(value)
