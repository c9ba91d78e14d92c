"""Steps that treat each element alone."""

import functools
from collections.abc import Callable

import numpy as np
from jax import lax
from scipy import special

from bayesbandit.tracing.numpy_rules.table import Rule, rule_for
from bayesbandit.tracing.op import Op


def _select(which: np.ndarray, *cases: np.ndarray) -> np.ndarray:
    if len(cases) == 2:
        return np.where(which, cases[1], cases[0])
    return np.choose(which, cases, mode="clip")


def _divide(x: np.ndarray, y: np.ndarray) -> np.ndarray:
    """Divide as XLA does: integers round towards 0, and have all bits set if `y` is 0."""
    if x.dtype.kind == "f":
        return x / y
    return np.where(y == 0, ~np.zeros_like(x), (x - np.fmod(x, y)) // y)


def _remainder(x: np.ndarray, y: np.ndarray) -> np.ndarray:
    return np.fmod(x, y) if x.dtype.kind == "f" else np.where(y == 0, x, np.fmod(x, y))


def _polynomial(x: np.ndarray, *coefficients: np.ndarray) -> np.ndarray:
    return functools.reduce(lambda total, coefficient: total * x + coefficient, coefficients[::-1])


def _shift_right(kind: str) -> Rule:
    """Shift bits as those of a signed ("i") or an unsigned ("u") integer."""

    def shift(x: np.ndarray, by: np.ndarray) -> np.ndarray:
        read_as = f"{kind}{x.itemsize}"
        return (x.astype(read_as) >> by.astype(read_as)).astype(x.dtype)

    return shift


def _sorts_before(compare: Callable[[np.ndarray, np.ndarray], np.ndarray]) -> Rule:
    """Compare in the order of a sort, where NaN comes last and equals itself."""
    return lambda x, y: np.where((x != x) | (y != y), compare(x != x, y != y), compare(x, y))


_SAME_NAME = (
    *("abs", "sign", "floor", "ceil", "exp", "exp2", "expm1", "log", "log1p", "log2", "sqrt"),
    *("cbrt", "square", "sin", "cos", "tan", "sinh", "cosh", "tanh", "asin", "acos", "atan"),
    *("atan2", "asinh", "acosh", "atanh", "nextafter", "ldexp", "frexp", "add"),
)
_WITHOUT_PARAMETERS: dict[str, Rule] = {
    **{name: getattr(np, name) for name in _SAME_NAME},
    **dict.fromkeys(("copy", "stop_gradient"), lambda x: x),
    "add_any": np.add,
    "sub": np.subtract,
    "mul": np.multiply,
    "div": _divide,
    "rem": _remainder,
    "neg": np.negative,
    "pow": lambda x, y: np.power(x, y, dtype=x.dtype),
    "max": np.maximum,
    "min": np.minimum,
    "eq": np.equal,
    "ne": np.not_equal,
    "lt": np.less,
    "le": np.less_equal,
    "gt": np.greater,
    "ge": np.greater_equal,
    "lt_to": _sorts_before(np.less),
    "le_to": _sorts_before(np.less_equal),
    "and": np.bitwise_and,
    "or": np.bitwise_or,
    "xor": np.bitwise_xor,
    "not": np.invert,
    "shift_left": np.left_shift,
    "shift_right_arithmetic": _shift_right("i"),
    "shift_right_logical": _shift_right("u"),
    "is_finite": np.isfinite,
    "rsqrt": lambda x: 1 / np.sqrt(x),
    "one_minus_square": lambda x: (1 + x) * (1 - x),
    "clamp": lambda low, x, high: np.minimum(np.maximum(x, low), high),
    "select_n": _select,
    "polynomial": _polynomial,
    "logistic": special.expit,
    "betaln": special.betaln,
    "gamma_real": special.gamma,
    "ndtr": special.ndtr,
    "log_ndtr": special.log_ndtr,
    "lgamma": lambda x: special.gammaln(np.maximum(x, -(2.0**100))),  # -inf is a pole, too
    "digamma": special.digamma,
    "polygamma": lambda n, x: special.polygamma(n, x).astype(x.dtype),
    "zeta": special.zeta,
    "erf": special.erf,
    "erfc": special.erfc,
    "erfcx": special.erfcx,
    "erf_inv": special.erfinv,
    "igamma": special.gammainc,
    "igammac": special.gammaincc,
    "regularized_incomplete_beta": special.betainc,
    "bessel_i0e": special.i0e,
    "bessel_i1e": special.i1e,
}
ELEMENTWISE = frozenset({*_WITHOUT_PARAMETERS, "convert_element_type", "integer_pow", "round"})


@rule_for(*_WITHOUT_PARAMETERS)
def _plain(op: Op) -> Rule:
    return _WITHOUT_PARAMETERS[op.name]


@rule_for("convert_element_type")
def _convert(op: Op) -> Rule:
    dtype = op.outputs[0].dtype
    if op.inputs[0].dtype.kind != "f" or dtype.kind not in "iu":
        return lambda x: x.astype(dtype, copy=False)
    lowest, highest = np.iinfo(dtype).min, np.iinfo(dtype).max

    def saturate(x: np.ndarray) -> np.ndarray:
        """Cast as XLA does, where NumPy leaves NaN and large numbers to the processor."""
        fits = (x >= lowest) & (x < highest)
        if fits.all():
            return x.astype(dtype)
        result = np.where(fits, x, 0).astype(dtype)
        result[x < lowest], result[x >= highest] = lowest, highest
        return result

    return saturate


@rule_for("bitcast_convert_type")
def _bitcast(op: Op) -> Rule | None:
    dtype = op.outputs[0].dtype
    return (lambda x: x.view(dtype)) if dtype.itemsize == op.inputs[0].dtype.itemsize else None


@rule_for("integer_pow")
def _integer_pow(op: Op) -> Rule:
    exponent = op.params["y"]
    return lambda x: x**exponent


@rule_for("round")
def _round(op: Op) -> Rule:
    if op.params["rounding_method"] == lax.RoundingMethod.TO_NEAREST_EVEN:
        return np.rint
    return lambda x: np.where(np.abs(np.modf(x)[0]) == 0.5, x + np.copysign(0.5, x), np.rint(x))
