"""A function as a flat list of JAX primitives, with its numbers taken out as data."""

import functools
import hashlib
import math
import os
from collections.abc import Callable, Hashable, Iterator, Mapping, Sequence
from typing import Any, NamedTuple, TypeAlias

import jax
import numpy as np
import numpyro
from jax.extend import core

from bayesbandit.numerics.records import cached
from bayesbandit.tracing import numpy_rules
from bayesbandit.tracing.op import SPECIAL, Op, Special, Variable

Key = Hashable
"""The name of an input or an output."""

Links = tuple[tuple[Key, Key], ...]
"""Inputs that are not given, each with the output that feeds it."""

Jaxpr: TypeAlias = core.ClosedJaxpr | core.Jaxpr

CALLS = {"jit": "jaxpr", "closed_call": "call_jaxpr", "checkpoint": "jaxpr", "remat2": "jaxpr"}
CUSTOM_DERIVATIVES = frozenset({"custom_jvp_call", "custom_vjp_call"})
# Newer versions of JAX keep these whole until they compile.
EXPANDED = frozenset({"SearchSorted", "Nonzero", "Einsum"})
LIBRARIES = tuple(library.__path__[0] + os.sep for library in (jax, numpyro))
# Elements. A larger constant, such as an identity matrix, is left to be computed.
MAX_FOLDED = 2**16
_LIMITS, _NARROW = np.finfo(np.float64), np.finfo(np.float32)
PRECISION_LIMITS = {
    float(limit(_LIMITS)): float(limit(_NARROW))
    for limit in (
        lambda of: of.tiny,
        lambda of: of.eps,
        lambda of: of.max,
        lambda of: of.min,
        lambda of: 1 - of.eps,
        lambda of: 1 - of.epsneg,
    )
}
"""The numbers by which libraries clip in float64, and their counterparts in float32."""


class Plan(NamedTuple):
    """The steps that give some outputs, in order, and what they start from."""

    inputs: dict[Key, Variable]
    ops: list[Op]
    aliases: dict[Variable, Variable]
    outputs: list[Variable]


class Graph:
    """What a function computes. Its constants are not here: they are inputs named ("constant", i).

    Attributes
    ----------
    memo
        What has been derived from the graph, by whoever derived it.
    """

    def __init__(
        self, inputs: dict[Key, Variable], ops: list[Op], outputs: dict[Key, Variable]
    ) -> None:
        self.inputs, self.ops, self.outputs = inputs, ops, outputs
        self.memo: dict[Hashable, object] = {}
        self._plans: dict[Hashable, Plan] = {}

    def plan(self, outputs: tuple[Key, ...], links: Links = ()) -> Plan:
        """Return the steps that some outputs need, and no others."""
        if (outputs, links) not in self._plans:
            aliases = {self.inputs[name]: self.outputs[source] for name, source in links}
            wanted = [self.outputs[name] for name in outputs]
            ops, reached = _needed(self.ops, wanted, aliases)
            inputs = {k: v for k, v in self.inputs.items() if v in reached and v not in aliases}
            self._plans[outputs, links] = Plan(inputs, ops, aliases, wanted)
        return self._plans[outputs, links]

    @cached
    def whole(self) -> Plan:
        """All the steps, from all the inputs."""
        return Plan(self.inputs, self.ops, {}, list(self.outputs.values()))

    def uses(self, *outputs: Key) -> set[Key]:
        """Return the inputs that some outputs may depend on."""
        return set(self.plan(outputs).inputs)

    @cached
    def description(self) -> list[str]:
        """The structure as text. Whatever cannot be written down, as a callback, is "opaque"."""
        return _description(self, derivatives=True)

    @cached
    def digest(self) -> str:
        """Equal for graphs of the same structure, in any process with the same version of JAX."""
        return hashlib.sha256("\n".join(self.description).encode()).hexdigest()

    @property
    def is_opaque(self) -> bool:
        """Whether it calls code that the digest cannot see."""
        return "opaque" in self.description


def record(
    function: Callable[[dict[Key, jax.Array]], Mapping[Key, jax.typing.ArrayLike]],
    inputs: Mapping[Key, jax.ShapeDtypeStruct],
    *,
    symbolic: bool = False,
) -> Graph:
    """Trace a function once. With `symbolic` sizes the graph can be examined but not run."""
    names: list[Key] = []

    def flat(*arrays: jax.Array) -> list[jax.typing.ArrayLike]:
        results = function(dict(zip(inputs, arrays, strict=True)))
        names.extend(results)
        return list(results.values())

    graph = _graph_of(jax.make_jaxpr(flat)(*inputs.values()), symbolic)
    return Graph(
        dict(zip(inputs, graph.inputs.values(), strict=True)),
        graph.ops,
        dict(zip(names, graph.outputs.values(), strict=True)),
    )


def derivative_of(op: Op) -> Graph:
    """Record a step's own rule of differentiation.

    It leads from the operands, and the tangents of those that are `differentiable`, to the tangents
    of the results that are floats.
    """
    varied, memo = differentiable(op), op.bodies[0].memo

    def tangents(given: dict[Key, jax.Array]) -> dict[Key, jax.Array]:
        def step(changed: dict[int, jax.Array]) -> dict[Key, jax.Array]:
            results = op.bind(*(changed.get(i, given[i]) for i in range(len(op.inputs))))
            return {i: x for i, x in enumerate(results) if x.dtype.kind == "f"}

        at, along = {i: given[i] for i in varied}, {i: given["tangent", i] for i in varied}
        return jax.jvp(step, [at], [along])[1]

    if not isinstance(graph := memo.get(derivative_of), Graph):
        shapes = [jax.ShapeDtypeStruct(v.shape, v.dtype) for v in op.inputs]
        inputs = dict[Key, jax.ShapeDtypeStruct](enumerate(shapes))
        inputs.update((("tangent", i), shapes[i]) for i in varied)
        with jax.enable_x64(True):
            graph = memo[derivative_of] = record(tangents, inputs)
    return graph


def differentiable(op: Op) -> list[int]:
    """Return the places of the operands that a step's own rule of differentiation covers."""
    first = op.params.get("num_consts", 0)
    return [i for i, v in enumerate(op.inputs) if i >= first and v.dtype.kind == "f"]


def without_constants(graph: Graph) -> tuple[Graph, dict[Key, np.ndarray]]:
    """Turn a new graph's numbers into inputs, so that other numbers give the same structure."""
    exponents = {op.inputs[1] for op in graph.ops if op.name == "pow"}
    inputs, constants = dict(graph.inputs), dict[Key, np.ndarray]()
    for variable in [*(v for op in graph.ops for v in op.inputs), *graph.outputs.values()]:
        if variable.value is None or variable.built_in:
            continue
        if _is_data(variable.value, variable in exponents):
            key = "constant", len(constants)
            inputs[key], constants[key], variable.value = variable, variable.value, None
    return Graph(inputs, graph.ops, graph.outputs), constants


def _is_data(value: np.ndarray, is_exponent: bool) -> bool:
    """Say whether a number is the model's own. Lone integers, limits and roots are structure."""
    if value.dtype != np.float64:
        return value.size > 1 and bool((value.astype(float).astype(value.dtype) == value).all())
    if not value.size or (value != value.flat[0]).any():
        return bool(value.size)
    return not (value.flat[0] in PRECISION_LIMITS or (is_exponent and value.flat[0] % 0.25 == 0))


def _graph_of(closed: Jaxpr, symbolic: bool = False) -> Graph:
    arguments = [_variable(v) for v in _open(closed).invars]
    ops: list[Op] = []
    results = _inline(closed, arguments, ops, symbolic)
    return Graph(dict(enumerate(arguments)), _needed(ops, results, {})[0], dict(enumerate(results)))


def _open(closed: Jaxpr) -> core.Jaxpr:
    return closed.jaxpr if isinstance(closed, core.ClosedJaxpr) else closed


def _variable(atom: core.Var | core.Literal) -> Variable:
    array: Any = atom.aval
    return Variable(array.shape, array.dtype)


def _inline(
    closed: Jaxpr, arguments: list[Variable], ops: list[Op], symbolic: bool, nested: bool = False
) -> list[Variable]:
    """Append a jaxpr's steps to `ops`, with its calls opened and its constant steps computed."""
    jaxpr, consts = _open(closed), getattr(closed, "consts", ())
    known = dict(zip(jaxpr.invars, arguments, strict=True))
    known |= {v: _constant(x, v) for v, x in zip(jaxpr.constvars, consts, strict=True)}

    def read(atom: core.Var | core.Literal) -> Variable:
        if not isinstance(atom, core.Literal):
            return known[atom]
        literal = _constant(atom.val, atom)
        literal.built_in = nested and not literal.shape
        return literal

    for equation in jaxpr.eqns:
        if not equation.outvars:  # such as a print
            continue
        name, params = equation.primitive.name, equation.params
        operands, special = [read(atom) for atom in equation.invars], _special(equation)
        if name == "platform_index":  # code for special hardware, where the CPU's will do
            suits = [not names or "cpu" in names for names in params["platforms"]]
            results = [_constant(suits.index(True), equation.outvars[0])]
        elif name == "convert_element_type" and operands[0].dtype == params["new_dtype"]:
            results = operands
        elif name == "cond" and operands[0].value is not None:
            branch = params["branches"][operands[0].value.item()]
            results = _inline(branch, operands[1:], ops, symbolic, nested)
        elif not special and (called := _called(equation, symbolic)):
            results = _inline(called, operands, ops, symbolic, nested=True)
        else:
            results = [_variable(v) for v in equation.outvars]
            if special:
                op = Op(special, {}, tuple(operands[-special.n_operands :]), tuple(results))
            else:
                bodies = _bodies(equation, symbolic)
                op = Op(equation.primitive, params, tuple(operands), tuple(results), bodies)
            if symbolic or not _folded(op := _simplified(op)):
                ops.append(op)
        known.update(zip(equation.outvars, results, strict=True))
    return [read(atom) for atom in jaxpr.outvars]


def _special(equation: core.JaxprEqn) -> Special | None:
    """Recognise a call of one of JAX's special functions."""
    where = {"jit": "jaxpr", "custom_jvp_call": "call_jaxpr"}.get(equation.primitive.name)
    if where is None:
        return None
    name, _, path = _open(equation.params[where]).debug_info.func_src_info.partition(" at ")
    return SPECIAL.get(name.lstrip("_")) if path.startswith(LIBRARIES[0]) else None


def _called(equation: core.JaxprEqn, symbolic: bool) -> Jaxpr | None:
    """Return the jaxpr that a step merely calls, unless opening it would lose a derivative."""
    name, params = equation.primitive.name, equation.params
    if name in CALLS or (symbolic and name in CUSTOM_DERIVATIVES):
        return params[CALLS.get(name, "call_jaxpr")]
    if name == "call_hi_primitive" and type(params["_prim"]).__name__ in EXPANDED:
        return jax.make_jaxpr(params["_prim"].expand)(*(v.aval for v in equation.invars))
    return None


def _bodies(equation: core.JaxprEqn, symbolic: bool) -> tuple["Graph", ...]:
    """Return the graphs that a step runs, each with an input for every one of its operands."""
    params, every = equation.params, range(len(equation.invars))

    def body(closed: Jaxpr, taken: Sequence[int]) -> Graph:
        graph = _graph_of(closed, symbolic)
        inputs = dict[Key, Variable](enumerate(map(_variable, equation.invars)))
        inputs.update(zip(taken, graph.inputs.values(), strict=True))
        return Graph(inputs, graph.ops, graph.outputs)

    match equation.primitive.name:
        case "custom_jvp_call" | "custom_vjp_call":
            return (body(params["call_jaxpr"], every),)
        case "custom_linear_solve":
            matvec, vecmat, solve, transposed = params["const_lengths"]
            own = every[matvec + vecmat :]
            return (body(params["jaxprs"].solve, [*own[:solve], *own[solve + transposed :]]),)
        case "cond":
            return tuple(body(branch, every[1:]) for branch in params["branches"])
        case "scan":
            return (body(params["jaxpr"], every),)
        case "while":
            test, step = params["cond_nconsts"], params["body_nconsts"]
            return (
                body(params["cond_jaxpr"], [*every[:test], *every[test + step :]]),
                body(params["body_jaxpr"], every[test:]),
            )
    return ()


def _constant(value: object, like: core.Var | core.Literal) -> Variable:
    dtype = _variable(like).dtype
    if jax.dtypes.issubdtype(dtype, jax.dtypes.prng_key):
        raise TypeError("A model cannot hold a random key. Draw its random numbers beforehand.")
    array = np.array(value, dtype)
    return Variable(array.shape, array.dtype, array)


def _simplified(op: Op) -> Op:
    """Turn a look-up of the only row of a table into a change of shape."""
    if op.name == "gather" and op.params["slice_sizes"] == op.inputs[0].shape:
        index, shape = op.inputs[1].value, op.outputs[0].shape
        if (
            index is not None
            and not index.any()
            and math.prod(shape) == math.prod(op.inputs[0].shape)
        ):
            reshape = _some_reshape()
            return Op(
                reshape.primitive, reshape.params | {"new_sizes": shape}, op.inputs[:1], op.outputs
            )
    return op


@functools.cache
def _some_reshape() -> core.JaxprEqn:
    """Return a reshape with the parameters that this version of JAX gives it."""
    return jax.make_jaxpr(lambda x: jax.lax.reshape(x, (2,)))(np.zeros((1, 2))).eqns[0]


def _folded(op: Op) -> bool:
    """Compute a step now, in 64 bits, if all its operands are known."""
    operands = [v.value[..., None, None] for v in op.inputs if v.value is not None]
    if len(operands) < len(op.inputs) or (rule := numpy_rules.find(op)) is None:
        return False
    if math.prod(op.outputs[0].shape) > max([MAX_FOLDED, *(x.size for x in operands)]):
        return False
    # An index that is out of range stays in the graph, where it will be found.
    if any(((x < 0) | (x > last)).any() for x, last in numpy_rules.indices(op, operands)):
        return False
    with np.errstate(all="ignore"):
        results = rule(*operands)
    for variable, x in zip(
        op.outputs, results if op.primitive.multiple_results else [results], strict=True
    ):
        variable.value = np.asarray(x[..., 0, 0], variable.dtype)
        variable.built_in = all(v.built_in for v in op.inputs)
    return True


def _needed(
    ops: Sequence[Op], wanted: Sequence[Variable], aliases: Mapping[Variable, Variable]
) -> tuple[list[Op], set[Variable]]:
    """Return the steps behind some variables, in an order that works, and all they reach."""
    maker = {variable: op for op in ops for variable in op.outputs}
    ordered: list[Op] = []
    entered: set[Variable] = set()
    done: set[Variable] = set()
    stack = list(reversed(wanted))
    while stack:
        variable = stack[-1]
        op = maker.get(variable)
        sources = op.inputs if op else [aliases[variable]] if variable in aliases else []
        missing = [] if variable in done else [v for v in reversed(sources) if v not in done]
        if missing:
            if variable in entered:
                raise RecursionError("A latent's support depends on that latent itself.")
            entered.add(variable)
            stack += missing
            continue
        stack.pop()
        if op and variable not in done:
            ordered.append(op)
        done.update(op.outputs if op else [variable])
    return ordered, done


def _description(graph: Graph, derivatives: bool) -> list[str]:
    number: dict[Variable, int] = {}

    def name(v: Variable) -> str:
        value = "" if v.value is None else v.value.tobytes().hex()
        return f"{number.setdefault(v, len(number))}:{v.dtype}{v.shape}{value}"

    lines = [f"{key} {name(v)}" for key, v in graph.inputs.items()]
    for op in graph.ops:
        lines += [op.name, *map(name, (*op.inputs, *op.outputs))]
        for body in op.bodies:
            lines += ["{", *_description(body, derivatives), "}"]
        if op.name in CUSTOM_DERIVATIVES:
            lines += _described_derivative(op) if derivatives else []
        elif op.name == "scan":
            lines.append(f"{op.carried} {op.params['length']} {op.params['reverse']}")
        elif op.name not in ("cond", "while"):
            lines += _described(op.params)
    return lines + [f"{key} {name(v)}" for key, v in graph.outputs.items()]


def _described_derivative(op: Op) -> list[str]:
    """Name a library's rule of differentiation, and write out any other."""
    if op.name == "custom_vjp_call":
        return ["opaque"]
    name, _, path = op.params["jvp_jaxpr_fun"].debug_info.func_src_info.partition(" at ")
    # `defjvps` wraps anyone's rules in a function of that file.
    if path.startswith(LIBRARIES) and "custom_derivatives.py" not in path:
        return [name]
    try:
        # A rule usually calls the function itself, so the rules within it are left out.
        return _description(derivative_of(op), derivatives=False)
    except Exception:  # a rule that is never needed may fail in any way
        return ["opaque"]


def _described(value: object) -> Iterator[str]:
    if isinstance(value, core.ClosedJaxpr | core.Jaxpr):
        yield from ("{", *_description(_graph_of(value), derivatives=False), "}")
    elif isinstance(value, np.ndarray | jax.Array):
        yield f"{value.dtype}{value.shape}{value.tobytes().hex()}"
    elif isinstance(value, Mapping):
        yield from _described(sorted(value.items()))
    elif isinstance(value, tuple | list):
        yield from ("(", *(text for part in value for text in _described(part)), ")")
    else:
        is_code = callable(value) and not isinstance(value, type)
        yield "opaque" if is_code or " at 0x" in str(value) else str(value)
