"""What is proved affine, or a product of powers, is so."""

import jax.numpy as jnp
import numpy as np
import pytest
from jax import lax
from tracing.expressions import TABLE, graph_of

from bayesbandit.tracing.forms import forms_of


@pytest.mark.parametrize(
    ("function", "affine", "powers"),
    [
        (lambda w, s, x: jnp.exp(x), True, {}),
        (lambda w, s, x: w[x.astype(int)] / x, True, {0: 1}),
        (lambda w, s, x: x @ w + s - 1, True, None),
        (lambda w, s, x: jnp.where(x > 0, w, s).at[0].add(s).cumsum(), True, None),
        (lambda w, s, x: x / jnp.sqrt(s), False, {1: -0.5}),
        (lambda w, s, x: w * s * s, False, {0: 1, 1: 2}),
        (lambda w, s, x: w[0] * w[1], False, None),
        (lambda w, s, x: jnp.sqrt(w**2), False, None),
        (lambda w, s, x: jnp.where(w > 0, w, 0), False, None),
        (lambda w, s, x: x[s.astype(int)], False, None),
        (lambda w, s, x: w.astype(int).astype(float), False, None),
        (lambda w, s, x: w.astype(np.float32), False, None),
        (lambda w, s, x: w.at[0].apply(jnp.sin), False, None),
        (lambda w, s, x: w.at[0].multiply(s), False, None),
        (lambda w, s, x: lax.cond(x[0] > 0, jnp.sin, jnp.cos, w), False, None),
    ],
)
def test_forms_in_signed_weights_and_a_positive_scale(function, affine, powers):
    form = forms_of(graph_of(function, TABLE, TABLE[0], TABLE), (0, 1), signed=(0,))[0]
    assert (form.affine, form.powers) == (affine, powers)
