"""Checks of the settings that several policies take."""

import numpy as np

from bayesbandit.numerics.settings import in_range


def positive(name: str, value: object) -> float:
    """Return `value` as a float, or raise if it is not a finite number above 0."""
    number = in_range(name, value)
    if number == 0:
        raise ValueError(f"{name} must be above 0, not {value!r}.")
    return number


def flag(name: str, value: object) -> bool:
    """Return `value` as a bool, or raise if it is anything else."""
    if not isinstance(value, bool | np.bool_):
        raise ValueError(f"{name} must be True or False, not {value!r}.")
    return bool(value)
