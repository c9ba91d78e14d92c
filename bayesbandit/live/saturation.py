"""Refusing rows on which the prior of the built-in `logistic` allows only rates of 0 and 1.

One failure then rules out the rate of 1, and the arm may never be tried again. No other built-in
model saturates, and the prior of a user's own model is the user's to choose.
"""

import functools
import math
from weakref import WeakKeyDictionary

import numpy as np

from bayesbandit import models
from bayesbandit.errors import RowError
from bayesbandit.live.snapshot import Snapshot
from bayesbandit.model.model import Model
from bayesbandit.numerics.arrays import Array

# An arm that fails at first waits for a few times this many decisions until it is found again.
MAX_LOGIT_SD = 50.0
ROOM = math.sqrt(MAX_LOGIT_SD**2 - models.INTERCEPT_SD**2)  # what that leaves to the weights
# The prior suits a standardised column, so its sample's outliers count as no more sds than this.
FARTHEST = 10.0

_limits: WeakKeyDictionary[Model, Array] = WeakKeyDictionary()


def limits(now: Snapshot) -> Array | None:
    """Return the size (features, 1) at which each feature alone reaches the bound, if any holds."""
    function = now.spec.model
    while isinstance(function, functools.partial):
        function = function.func
    if function is not models.logistic:
        return None
    if (model := now.require_model()) not in _limits:
        reach = 0 if now.features.encoding is None else now.features.encoding._reach
        _limits[model] = (ROOM / _weight_sds(model) * np.maximum(reach / FARTHEST, 1))[:, None]
    return _limits[model]


def check(now: Snapshot, context: Array | None) -> None:
    """Raise for the first row of `context` (features, rows) that is past the bound."""
    if context is None or (limit := limits(now)) is None:
        return
    past = np.einsum("fr,fr,f->r", context, context, limit[:, 0] ** -2) > 1
    if not past.any():
        return
    row = int(past.argmax())
    numbers = context[:, row]
    worst = int(np.abs(numbers / limit[:, 0]).argmax())
    name = now.features.names[worst] if now.features.names else worst
    sd = math.hypot(models.INTERCEPT_SD, *numbers * _weight_sds(now.require_model()))
    remedy = (
        "Standardise the context with features=, from a sample of raw rows"
        if now.features.encoding is None
        else "Give features= a sample of rows like this one, to be standardised"
    )
    raise RowError(
        "The prior of `logistic` gives ",
        row,
        f" a logit with an sd of {sd:.3g}, most of all by feature {name!r}, which the model sees "
        f"as {numbers[worst]:.6g}. Past {MAX_LOGIT_SD:g} it expects only rates of 0 and 1, and may "
        f"drop a good arm for ever. {remedy}; or set each feature's weight_scale in prior= to 1 "
        "over its typical size.",
    )


def _weight_sds(model: Model) -> Array:
    """Return each weight's widest prior sd in any arm."""
    return model.evaluate((("prior", "weights", "scale"),))[0].max((1, 2))
