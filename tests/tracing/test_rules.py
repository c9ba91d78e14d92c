"""NumPy and the replay in 32 bits give what JAX gives in 64."""

import functools
import itertools

import jax
import jax.numpy as jnp
import numpy as np
import pytest
from jax import lax
from tracing.expressions import (
    ARMS,
    DENSITIES,
    EXPRESSIONS,
    LANES,
    graph_of,
    inputs_of,
    results_of,
)

from bayesbandit.numerics.compiling import UNOPTIMISED
from bayesbandit.tracing import numpy_rules
from bayesbandit.tracing.narrowing import NARROWER
from bayesbandit.tracing.numpy_rules.table import MAKERS
from bayesbandit.tracing.running import Runner

CASES = EXPRESSIONS | DENSITIES
quickly = functools.partial(jax.jit, compiler_options=UNOPTIMISED)


def cases(*fast):
    """Every case, of which those that are not named are slow."""
    return [pytest.param(name, marks=() if name in fast else pytest.mark.slow) for name in CASES]


@functools.cache
def recorded(name):
    arrays = inputs_of(CASES[name])
    return graph_of(CASES[name], *(x[..., 0, 0] for x in arrays)), arrays


def at_each(function):
    """Map a function over the last two axes, without JAX's rules for batches."""

    def mapped(arrays):
        points = itertools.product(range(ARMS), range(LANES))
        full = [np.broadcast_to(x, (*x.shape[:-2], ARMS, LANES)) for x in arrays]
        with jax.enable_x64(True):
            rows = [function(*(x[..., i, j] for x in full)) for i, j in points]
        return [
            np.stack(xs, -1).reshape(*xs[0].shape, ARMS, LANES) for xs in zip(*rows, strict=True)
        ]

    return mapped


@functools.cache
def oracle(name):
    return at_each(quickly(results_of(CASES[name])))


def assert_alike(found, expected, narrow=False):
    for place, (x, y) in enumerate(zip(found, expected, strict=True)):
        dtype = NARROWER.get(y.dtype, y.dtype) if narrow else y.dtype
        assert (place, x.dtype, x.shape[:-2]) == (place, dtype, y.shape[:-2])
        tolerance = 2e-4 if dtype == np.float32 else 1e-9
        x = np.broadcast_to(x, y.shape)
        np.testing.assert_allclose(x, y, tolerance, tolerance, err_msg=f"result {place}")


def on_numpy(graph, arrays):
    plan = graph.whole
    run = numpy_rules.sequence(plan.ops, list(plan.inputs.values()), {}, plan.outputs)
    assert run, {op.name for op in steps(graph) if not numpy_rules.find(op)}
    with np.errstate(all="ignore"):
        return run(arrays)


def on_jax(graph, narrow):
    runner = Runner(graph, tuple(graph.outputs))
    return lambda arrays: runner.on_jax([arrays[i] for i in runner.inputs], narrow)


def steps(graph):
    for op in graph.ops:
        yield op
        for body in op.bodies:
            yield from steps(body)


@pytest.mark.parametrize("name", CASES)
def test_numpy_agrees_with_jax_however_the_inputs_are_batched(name):
    graph, arrays = recorded(name)
    cuts = list(itertools.product((slice(None), slice(1)), repeat=2))
    rng = np.random.default_rng(0)
    choices = [[cut] * len(arrays) for cut in range(4)] + list(rng.integers(0, 4, (6, len(arrays))))
    for choice in choices:
        given = [x[..., *cuts[cut]] for x, cut in zip(arrays, choice, strict=True)]
        for x in given:
            x.flags.writeable = False
        assert_alike(on_numpy(graph, given), oracle(name)(given))


def test_every_rule_is_exercised():
    used = {op.name for name in CASES for op in steps(recorded(name)[0])}
    # Only some versions of JAX have these as primitives.
    assert MAKERS.keys() - used <= {
        "betaln",
        "gamma_real",
        "log2",
        "ndtr",
        "one_minus_square",
        "polynomial",
    }


def test_rounding_just_below_a_half():
    x = np.array([0.49999999999999994, -0.49999999999999994, 2.0**52 + 1])
    (found,) = on_numpy(graph_of(lax.round, x), [x[:, None, None]])
    assert found.ravel().tolist() == [0, 0, 2.0**52 + 1]


@pytest.mark.parametrize("name", cases("branches", "own derivative"))
def test_the_replay_in_64_bits_agrees(name):
    graph, arrays = recorded(name)
    with jax.enable_x64(True):
        found = quickly(on_jax(graph, narrow=False))(arrays)
    assert_alike(found, oracle(name)(arrays))


@pytest.mark.parametrize(
    "name", cases("casts", "far tails", "scans", "while", "integer division", "Bernoulli certain")
)
def test_the_replay_in_32_bits_agrees_inside_a_simulation(name):
    graph, arrays = recorded(name)
    run = on_jax(graph, narrow=True)

    def simulate(rounds):
        return lax.scan(lambda _, given: (None, run(given)), None, rounds)[1]

    stacked = [x[None, None] for x in arrays]
    traced = quickly(jax.vmap(simulate)).trace(stacked)
    assert "f64" not in str(traced.jaxpr)
    found = traced.lower().compile()(stacked)
    assert_alike([np.asarray(x)[0, 0] for x in found], oracle(name)(arrays), narrow=True)


@pytest.mark.parametrize("name", cases("kinks", "own derivative", "scans", "Poisson"))
def test_gradients_in_32_bits_agree(name):
    graph, arrays = recorded(name)
    varied = [i for i, x in enumerate(arrays) if x.dtype == float]
    if not varied or not all(np.isfinite(x).all() for x in (*arrays, *oracle(name)(arrays))):
        pytest.skip("it has no gradient")

    def gradient(function):
        def total(*given):
            return sum((jnp.sin(x).sum() for x in function(*given) if x.dtype.kind == "f"), 0.0)

        return quickly(jax.grad(total, varied))

    expected = at_each(gradient(results_of(CASES[name])))(arrays)
    # Under `jit` the derivative is taken after the replay has ended.
    found = gradient(jax.jit(lambda *given: on_jax(graph, narrow=True)(given)))(*arrays)
    for x, y in zip(found, expected, strict=True):
        np.testing.assert_allclose(x, y, rtol=2e-3, atol=2e-3)


LARGE = {
    "product": lambda n: n * n * n,
    "power": lambda n: n**3,
    "order": lambda n: (n * n > 5, n * n <= 2**31, n * -n < 0, n < 2**40),
    "equality": lambda n: (n * n == 0, n * n != 0, (n * n).astype(bool)),
    "cancelling": lambda n: ((n + 2**24) - 2**24, (n * n + 1) - n * n == 1),
    "extremes": lambda n: (jnp.minimum(n * n, 9), abs(-n * n), (n * n).max(), (n * n).argmax()),
    "no limit": lambda n: jnp.minimum(n, np.iinfo(np.int64).max),
    "quotient": lambda n: (n * n // n, n * (n - 1) // 2, jnp.sign(n * n)),
    "sums": lambda n: (n @ n, n.cumprod(), jnp.stack([n * n, n])[::-1], n.at[0].add(n[2] ** 2)),
    "from floats": lambda n: (n * 1e5).astype(int) - 2_000_000_000,
    "in a loop": lambda n: lax.fori_loop(0, 2, lambda _, product: product * n, n),
}


@pytest.mark.parametrize("name", LARGE)
def test_large_whole_numbers_do_not_overflow_32_bits(name):
    def as_floats(n):
        return [x.astype(float) for x in results_of(LARGE[name])(n)]

    n = np.array([3, 50_000, 2**16])
    with jax.enable_x64(True):
        expected = quickly(as_floats)(n)
    found = quickly(on_jax(graph_of(as_floats, n), narrow=True))([n[:, None, None]])
    for x, y in zip(found, expected, strict=True):
        np.testing.assert_allclose(x[..., 0, 0], np.asarray(y), rtol=1e-6)


def test_only_the_limits_of_precision_change_in_32_bits():
    table, x = np.array([np.finfo(float).tiny, 0.5, 1e300]), np.ones(3)
    (found,) = on_jax(graph_of(lambda x: x * table, x), narrow=True)([x[:, None, None]])
    assert found.ravel().tolist() == [np.finfo(np.float32).tiny, 0.5, np.inf]


@pytest.mark.parametrize(
    "function",
    [
        lambda x: jax.pure_callback(np.sin, x, x, vmap_method="expand_dims"),
        lambda x: x.at[:].apply(jnp.sin),
    ],
)
def test_a_step_without_a_rule_runs_on_jax(function):
    x = np.linspace(0, 1, 30).reshape(2, 3, 5)
    graph = graph_of(function, x[..., 0, 0])
    np.testing.assert_allclose(Runner(graph, (0,)).on_numpy([x])[0], np.sin(x), 1e-12)
    np.testing.assert_allclose(on_jax(graph, narrow=True)([x])[0], np.sin(x), 1e-6)
