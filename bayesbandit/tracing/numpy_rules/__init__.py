"""JAX's primitives in NumPy, so that a model runs with nothing to compile, even after a fork.

Every array has two more axes than its variable, at the end: the arms and the lanes. Either may have
length 1. So a scalar broadcasts as it does in JAX, and a primitive's axes keep their numbers.
"""

from bayesbandit.tracing.numpy_rules import linear_algebra, shaping
from bayesbandit.tracing.numpy_rules.control import find, sequence
from bayesbandit.tracing.numpy_rules.elementwise import ELEMENTWISE
from bayesbandit.tracing.numpy_rules.indexing import indices
from bayesbandit.tracing.numpy_rules.reducing import ACCUMULATIONS, REDUCTIONS

__all__ = [
    "ACCUMULATIONS",
    "ELEMENTWISE",
    "REDUCTIONS",
    "find",
    "indices",
    "linear_algebra",
    "sequence",
    "shaping",
]
