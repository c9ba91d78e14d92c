"""An index that is out of range is a fault if, and only if, its result is used."""

import jax
import jax.numpy as jnp
import numpy as np
import pytest
from jax import lax
from tracing.expressions import graph_of

from bayesbandit.tracing.indices import index_sources, out_of_range
from bayesbandit.tracing.running import Runner

W, CODES = np.array([0.5, 1.5, 2.5]), [-4, -1, 0, 2, 3, 2**32]
OUTSIDE = [-4, -1, 3, 2**32]


def guarded(w, codes):
    return jnp.where((codes >= 0) & (codes < 3), w[codes], 0)


def summed(term, rows):
    return lax.scan(lambda total, row: (total + term(row), None), 0.0, rows)[0]


# Each takes three weights and two codes, of which the second is 1. Then come the first's faults.
CASES = {
    "one": (lambda w, c: w[c[0]], OUTSIDE),
    "several": (lambda w, c: w[c].sum(), OUTSIDE),
    "two axes": (lambda w, c: jnp.outer(w, w)[c[1:], c[:1]], OUTSIDE),
    "take": (lambda w, c: jnp.take(w, c), OUTSIDE),
    "take_along_axis": (lambda w, c: jnp.take_along_axis(w, c, 0), OUTSIDE),
    "vmap": (lambda w, c: jax.vmap(lambda i: w[i])(c), OUTSIDE),
    "add": (lambda w, c: w.at[c].add(1), OUTSIDE),
    "set": (lambda w, c: w.at[c[0]].set(1), OUTSIDE),
    "update a slice": (lambda w, c: lax.dynamic_update_slice(w, w[:1], c[:1]), OUTSIDE),
    "counted from 1": (lambda w, c: w[c[0] - 1], [-4, -1, 0, 2**32]),
    "through a table": (lambda w, c: w[jnp.array([0, 1, 5])[c]], [-4, -1, 2, 3, 2**32]),
    "as a test": (lambda w, c: jnp.where(w[c] > 1, 1, 0), OUTSIDE),
    "the last": (lambda w, c: w[-1] + w[np.array([-1, -2])] * c, []),
    "the last by a weight": (lambda w, c: w[-w.argmax()] * c, []),
    "a constant": (lambda w, c: jnp.asarray(W)[np.array([3])] * c, CODES),
    "clipped": (lambda w, c: jnp.take(w, c, mode="clip") + w[c.clip(0, 2)], []),
    "modulo": (lambda w, c: w[c % 3], []),
    "discarded": (lambda w, c: guarded(w, c[0]), []),
    "discarded among others": (lambda w, c: guarded(w, c).sum(), []),
    "half discarded": (lambda w, c: jnp.where(c >= 0, 2 * w[c], 0).sum(), [3, 2**32]),
    "sliced away": (lambda w, c: w[c][1], []),
    "interp": (lambda w, c: jnp.interp(1.0 * c, W, w) + jnp.searchsorted(w, c), []),
    "cond": (lambda w, c: lax.cond(c[1] > 0, lambda: w[c[0]], lambda: 0.0), OUTSIDE),
    "cond that guards": (
        lambda w, c: lax.cond(c[0] >= 0, lambda: w[c[0]], lambda: 0.0),
        [3, 2**32],
    ),
    "scan": (lambda w, c: summed(lambda i: w[i], c), OUTSIDE),
    "scan that guards": (lambda w, c: summed(lambda i: guarded(w, i), c), []),
    "scan from the end": (lambda w, c: summed(lambda i: w[i - 1] * c[0], np.arange(3)), []),
    "while": (lambda w, c: lax.fori_loop(0, c[1], lambda i, x: x + w[c[i]], 0.0), OUTSIDE),
}


@pytest.mark.parametrize("name", CASES)
def test_faults(name):
    function, expected = CASES[name]
    graph = graph_of(lambda w, context: function(w, context.astype(int)), W, np.ones(2))
    sources = index_sources(graph, (0,))
    assert expected in ([], CODES) or 1 in sources
    assert sources is not None

    check = graph_of(lambda *xs: out_of_range(graph, (0,), dict(enumerate(xs)), 1), W, np.ones(2))
    runner = Runner(check, (0,))
    given = W[:, None, None], np.array([[CODES], [[1.0] * len(CODES)]])
    arrays = [given[i] for i in runner.inputs]
    runs = [runner.on_numpy]
    if name in ("several", "discarded among others", "scan"):
        runs.append(jax.jit(lambda arrays: runner.on_jax(arrays, narrow=True)))
    for run in runs:
        faulty = np.broadcast_to(run(arrays)[0][0], len(CODES))
        assert np.array(CODES)[faulty].tolist() == expected


def test_sources_are_only_what_enters_an_index():
    def function(w, context):
        return w[w.argmax()] * context, w[0] * context

    graph = graph_of(function, W, np.ones(2))
    assert (index_sources(graph, (0,)), index_sources(graph, (1,))) == ({0}, None)
