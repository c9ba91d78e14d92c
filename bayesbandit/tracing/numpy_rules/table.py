"""The table of rules, which the other modules of this package fill."""

from collections.abc import Callable, Sequence
from typing import Any, TypeAlias

import numpy as np

from bayesbandit.tracing.op import Op

Rule: TypeAlias = Callable[..., Any]
"""From a step's operands to its result: an array, or a list if the primitive has several."""

Maker: TypeAlias = Callable[[Op], Rule | None]
"""Prepares the rule for one step, once, or gives None if its parameters are beyond NumPy."""

MAKERS: dict[str, Maker] = {}


def rule_for(*primitives: str) -> Callable[[Maker], Maker]:
    """Enter a function in the table."""

    def enter(maker: Maker) -> Maker:
        MAKERS.update(dict.fromkeys(primitives, maker))
        return maker

    return enter


def alike(arrays: Sequence[np.ndarray]) -> list[np.ndarray]:
    """Give arrays the same last two axes."""
    batch = np.broadcast_shapes(*(x.shape[-2:] for x in arrays))
    return [np.broadcast_to(x, x.shape[:-2] + batch) for x in arrays]
