"""Two graphs share a digest only if they differ in nothing but their constants."""

import multiprocessing
import subprocess
import sys
import warnings
from pathlib import Path

import jax
import jax.numpy as jnp
import numpy as np
import numpyro
import numpyro.distributions as dist
import pytest
from jax import lax
from tracing.expressions import EXPRESSIONS, graph_of, inputs_of

from bayesbandit.model.building import build
from bayesbandit.tracing.graph import without_constants
from bayesbandit.tracing.running import Runner

X = np.array([0.5, 1.5, 2.5])


def identity(function):
    graph, constants = without_constants(graph_of(function, X))
    return graph, [x.tolist() for x in constants.values()]


def table(n):
    """Many numbers, which differ only in the middle, where a printed array is cut short."""
    return np.where(np.arange(2000) == 1000, n, np.arange(2000.0))


def with_jvp(n, primal=lambda x: x):
    function = jax.custom_jvp(primal)
    function.defjvp(lambda primals, tangents: (function(*primals), n * tangents[0]))
    return function


def with_jvps(n):
    function = jax.custom_jvp(jnp.floor)
    function.defjvps(lambda tangent, *_: n * tangent)
    return function


def with_vjp(n):
    function = jax.custom_vjp(lambda x: x)
    function.defvjp(lambda x: (x, None), lambda _, cotangent: (n * cotangent,))
    return function


def scanned(step, **settings):
    return lambda x: lax.scan(lambda total, z: (step(total, z), None), 0.0, x, **settings)[0]


VARIED = {
    "a number": lambda n: lambda x: x * n,
    "a table": lambda n: lambda x: x[:, None] * table(n),
    "a table of integers": lambda n: lambda x: x[:, None] * table(n).astype(int),
    "integers beyond floats": lambda n: lambda x: x[:2].astype(int) + np.array([2**60 + n, 0]),
    "an exponent": lambda n: lambda x: x**n,
    "a fractional exponent": lambda n: lambda x: x ** (n / 2),
    "an index": lambda n: lambda x: x[n],
    "an axis": lambda n: lambda x: jnp.outer(x, x + 1).sum(n - 1),
    "the sign of zero": lambda n: jax.jit(lambda x: x / [0.0, -0.0][n - 1]),
    "the order of operands": lambda n: lambda x: x[0] - x[1] if n == 1 else x[1] - x[0],
    "a helper's number": lambda n: jax.jit(lambda x: x * n),
    "a helper's table": lambda n: jax.jit(lambda x: x[:, None] * table(n)),
    "a scan's number": lambda n: scanned(lambda total, z: total * n + z),
    "a scan's table": lambda n: scanned(lambda total, z: (total * table(n) + z).sum()),
    "a scan's direction": lambda n: scanned(lambda total, z: total / 2 + z, reverse=n == 1),
    "a loop's length": lambda n: lambda x: lax.fori_loop(0, n, lambda _, z: z * z, x),
    "a loop's test": lambda n: lambda x: lax.while_loop(lambda z: z < n, jnp.exp, x[0]),
    "a branch": lambda n: lambda x: lax.cond(x[0] > 0, lambda: x * n, lambda: x),
    "an update": lambda n: lambda x: x.at[0].apply(lambda z: z * n),
    "a side": lambda n: lambda x: jnp.searchsorted(x, x, ["left", "right"][n - 1]),
    "a callback": lambda n: lambda x: jax.pure_callback(lambda z: z * n, X, x),
    "a scan's callback": lambda n: scanned(lambda t, z: jax.pure_callback(lambda z: z * n, t, z)),
    "a custom function": lambda n: with_jvp(1, lambda x: x * n),
    "a custom_jvp": with_jvp,
    "a custom_jvp by defjvps": with_jvps,
    "a scan's custom_jvp": lambda n: scanned(lambda total, z: with_jvp(n)(total + z)),
    "a custom_vjp": with_vjp,
}


@pytest.mark.parametrize("name", VARIED)
def test_functions_that_differ_are_told_apart(name):
    (one, own), (other, others) = (identity(VARIED[name](n)) for n in (1, 2))
    assert one.is_opaque == other.is_opaque == ("callback" in name or "vjp" in name)
    assert one.is_opaque or (one.digest, own) != (other.digest, others)
    assert identity(VARIED[name](1))[0].digest == one.digest


@pytest.mark.parametrize(
    ("make", "first", "second"),
    [
        (lambda n: lambda x: x * n + n, 1, 1.5),
        (lambda n: lambda x: dist.Normal(n, n).log_prob(x), 1, 1.5),
        (lambda n: lambda x: dist.Gamma(n, n).log_prob(x), 1, 1.5),
        (lambda n: lambda x: jnp.where(x > n, x, n), 0, 1.5),
        (lambda n: lambda x: x * n, np.ones(3), X),
        (lambda n: lambda x: x[n], np.array([0, 1]), np.array([2, 0])),
        (lambda n: lambda x: jnp.interp(x, n, n), X, 2 * X),
    ],
)
def test_other_numbers_give_the_same_digest(make, first, second):
    (one, own), (other, others) = identity(make(first)), identity(make(second))
    assert one.digest == other.digest
    assert own != others
    assert not one.is_opaque


def digests():
    names = "networks", "searching", "solving", "updates", "branches", "own derivative"
    functions = [EXPRESSIONS[name] for name in names]
    graphs = [graph_of(f, *(x[..., 0, 0] for x in inputs_of(f))) for f in functions]
    assert not any(graph.is_opaque for graph in graphs)
    return [without_constants(graph)[0].digest for graph in graphs]


def test_the_digest_is_the_same_in_another_process():
    code = "from tracing.test_graph import digests; print(*digests())"
    paths = [str(folder) for folder in Path(__file__).parents[1:3]]
    command = [sys.executable, "-c", f"import sys; sys.path[:0] = {paths!r}; {code}"]
    assert subprocess.check_output(command, text=True).split() == digests()


def test_a_print_is_dropped():
    def function(x):
        jax.debug.print("{}", 1.0)
        return 2 * x

    assert [op.name for op in graph_of(function, X).ops] == ["mul"]


def test_work_without_a_rule_is_cut_back_to_its_size_after_padding():
    graph, x = graph_of(lambda x: jnp.convolve(x, x), X), np.arange(45.0).reshape(3, 3, 5)
    expected = np.apply_along_axis(lambda row: np.convolve(row, row), 0, x)
    np.testing.assert_allclose(Runner(graph, (0,)).on_numpy([x])[0], expected)


@pytest.mark.skipif(sys.platform != "linux", reason="it needs fork")
def test_a_model_with_searches_and_branches_runs_after_a_fork():
    def function(context, reward=None):
        w = numpyro.sample("w", dist.TruncatedNormal(1.0, 0.3, low=0.0))
        level = jnp.interp(context[:, 0], X, X**2) + lax.cond(w > 1, jnp.sin, jnp.cos, w)
        numpyro.sample("reward", dist.TruncatedNormal(level, w, low=0.0), obs=reward)

    model, forking = build(function, {}, [{}], 1), multiprocessing.get_context("fork")

    def density():
        outputs = ("log_likelihood",), ("log_prior", "w")
        return sum(model.evaluate(outputs, {"w": np.array([[1.2]])}, reward=1.0)).item()

    receiver, sender = forking.Pipe(duplex=False)
    child = forking.Process(target=lambda: sender.send(density()), daemon=True)
    with warnings.catch_warnings(action="ignore"):  # JAX warns of every fork
        child.start()
    sender.close()
    assert receiver.poll(60)
    assert receiver.recv() == density()
    child.join()


@pytest.mark.parametrize(("length", "compiles"), [(5, False), (5000, True)])
def test_only_a_long_loop_is_compiled(length, compiles, compilations):
    graph = graph_of(lambda x: lax.fori_loop(0, length, lambda _, total: total + x, x), X)
    (found,) = Runner(graph, (0,)).on_numpy([X[:, None, None]])
    np.testing.assert_allclose(found.ravel(), (length + 1) * X)
    assert bool(compilations) == compiles
