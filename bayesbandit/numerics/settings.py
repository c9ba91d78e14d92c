"""Checks of the numbers that configure things."""

import math
from numbers import Integral, Real
from typing import Any


def in_range(name: str, value: object, low: float = 0.0, high: float = math.inf) -> float:
    """Return `value` as a float, or raise if it is not a finite number from `low` to `high`."""
    if isinstance(value, Real) and math.isfinite(value) and low <= float(value) <= high:
        return float(value)
    limits = f"from {low:g} to {high:g}" if high < math.inf else f"of at least {low:g}"
    wanted = "a finite number" if low == -math.inf else f"a number {limits}"
    raise ValueError(f"{name} must be {wanted}, not {value!r}.")


def whole_number(name: str, value: Any, low: int = 1, high: float = math.inf) -> int:
    """Return `value` as an int, or raise if it is not a whole number from `low` to `high`."""
    is_number = isinstance(value, Integral | float) and not isinstance(value, bool)
    if is_number and low <= value <= high and value % 1 == 0:
        return int(value)
    limits = f"from {low:,} to {high:,}" if high < math.inf else f"of at least {low:,}"
    raise ValueError(f"{name} must be a whole number {limits}, not {value!r}.")
