"""Checks of the numbers that configure policies and estimates."""

import math
from numbers import Real


def in_range(name: str, value: object, low: float = 0.0, high: float = math.inf) -> float:
    """Return `value` as a float, or raise if it is not a finite number from `low` to `high`."""
    if isinstance(value, Real) and math.isfinite(value) and low <= float(value) <= high:
        return float(value)
    limits = f"from {low:g} to {high:g}" if high < math.inf else f"of at least {low:g}"
    wanted = "a finite number" if low == -math.inf else f"a number {limits}"
    raise ValueError(f"{name} must be {wanted}, not {value!r}.")
