"""The `compilations` fixture counts what XLA compiles, so that finding none means something."""

from concurrent.futures import ThreadPoolExecutor

import jax
import numpy as np


def fresh():
    def tripled(x):
        return 3 * x

    return jax.jit(tripled)


def test_a_compilation_counts_once_for_each_shape(compilations):
    function = fresh()
    function(np.ones(3)), function(np.zeros(3))
    assert compilations == ["jit(tripled)"]
    function(np.ones(4))
    assert compilations == ["jit(tripled)"] * 2


def test_tracing_and_lowering_do_not_count(compilations):
    lowered = fresh().lower(np.ones(3))
    assert compilations == []
    lowered.compile()
    assert compilations == ["jit(tripled)"]


def test_a_compilation_in_another_thread_counts(compilations):
    with ThreadPoolExecutor(1) as executor:
        executor.submit(fresh(), np.ones(3)).result()
    assert compilations == ["jit(tripled)"]
