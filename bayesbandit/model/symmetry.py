"""Which arms of a joint model cannot be told apart before their first rewards."""

import numpy as np

from bayesbandit.model.contract import Checked
from bayesbandit.model.shapes import grown_shapes
from bayesbandit.model.witness import inputs_of, readings_at

SAME = {"rtol": 1e-9, "atol": 1e-12, "equal_nan": True}  # sums taken in another order


def twins(checked: Checked) -> np.ndarray:
    """Return for each arm the first arm that it is exchangeable with, which may be itself.

    Arms with the same settings are twins if renumbering them changes no density and no value. A
    rotation and a swap generate every renumbering, so those two are tried.
    """
    model, alone = checked.model, np.arange(checked.model.n_arms)
    if not model.joint:
        return alone
    groups: dict[tuple[bytes, ...], list[int]] = {}
    for arm in range(model.n_arms):
        groups.setdefault(tuple(x[arm].tobytes() for x in model.settings.values()), []).append(arm)
    first, rotation, swap = alone.copy(), alone.copy(), alone.copy()
    for arms in groups.values():
        first[arms], rotation[arms], swap[arms[:2]] = arms[0], np.roll(arms, 1), arms[1::-1]

    inputs, grown = inputs_of(checked.rows, checked.probe), grown_shapes(model, "arm")
    before = readings_at(model, inputs)
    for order in (rotation, swap):
        renumbered = {"input arm": np.argsort(order)[inputs["input arm"]]}
        for name, shape in model.program.shapes.items():
            latent = inputs[f"input latent {name}"]
            for axis, size in enumerate(shape):
                if size == len(alone) and grown.get(name, (None,) * len(shape))[axis] != size:
                    latent = latent.take(order, axis - len(shape))
            renumbered[f"input latent {name}"] = latent
        after = readings_at(model, inputs | renumbered)
        if not all(np.allclose(before[part], after[part], **SAME) for part in before):  # type: ignore[arg-type]
            return alone
    return first
