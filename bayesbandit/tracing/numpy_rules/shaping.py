"""Steps that move elements to places that are known beforehand."""

import numpy as np

from bayesbandit.tracing.numpy_rules.table import Rule, alike, rule_for
from bayesbandit.tracing.op import Op


@rule_for("reshape", "squeeze")
def _reshape(op: Op) -> Rule:
    shape = op.outputs[0].shape
    if op.name == "reshape" and (order := op.params["dimensions"]) is not None:
        return lambda x: x.transpose(*order, -2, -1).reshape(shape + x.shape[-2:])
    return lambda x: x.reshape(shape + x.shape[-2:])


@rule_for("broadcast_in_dim")
def _broadcast(op: Op) -> Rule:
    shape = op.outputs[0].shape
    sizes = dict(zip(op.params["broadcast_dimensions"], op.inputs[0].shape, strict=True))
    aligned = tuple(sizes.get(axis, 1) for axis in range(len(shape)))
    if aligned == shape:
        return lambda x: x.reshape(shape + x.shape[-2:])
    return lambda x: np.broadcast_to(x.reshape(aligned + x.shape[-2:]), shape + x.shape[-2:])


@rule_for("transpose")
def _transpose(op: Op) -> Rule:
    return lambda x: x.transpose(*op.params["permutation"], -2, -1)


@rule_for("rev")
def _reverse(op: Op) -> Rule:
    return lambda x: np.flip(x, op.params["dimensions"])


@rule_for("tile")
def _tile(op: Op) -> Rule:
    return lambda x: np.tile(x, (*op.params["reps"], 1, 1))


@rule_for("slice")
def _slice(op: Op) -> Rule:
    starts, limits = op.params["start_indices"], op.params["limit_indices"]
    cut = tuple(map(slice, starts, limits, op.params["strides"] or [1] * len(starts)))
    return lambda x: x[cut]


@rule_for("concatenate")
def _concatenate(op: Op) -> Rule:
    return lambda *parts: np.concatenate(alike(parts), op.params["dimension"])


@rule_for("stack")
def _stack(op: Op) -> Rule:
    return lambda *parts: np.stack(alike(parts), op.params["axis"])


@rule_for("split")
def _split(op: Op) -> Rule:
    ends = np.cumsum(op.params["sizes"])[:-1]
    return lambda x: np.split(x, ends, op.params["axis"])


@rule_for("unstack")
def _unstack(op: Op) -> Rule:
    return lambda x: list(np.moveaxis(x, op.params["axis"], 0))


@rule_for("iota")
def _iota(op: Op) -> Rule:
    shape, dtype = op.outputs[0].shape, op.outputs[0].dtype
    return lambda: np.indices(shape, dtype)[op.params["dimension"]][..., None, None]


@rule_for("pad")
def _pad(op: Op) -> Rule:
    """Pad, and then cut where the padding is negative."""
    padded, inside, kept = list[int](), list[slice](), list[slice]()
    sizes = op.outputs[0].shape
    for (low, high, gap), size in zip(op.params["padding_config"], sizes, strict=True):
        cut = max(-low, 0)
        padded.append(cut + size + max(-high, 0))
        inside.append(slice(max(low, 0), padded[-1] - max(high, 0), gap + 1))
        kept.append(slice(cut, cut + size))

    def pad(x: np.ndarray, filler: np.ndarray) -> np.ndarray:
        result = np.full((*padded, *np.broadcast_shapes(x.shape[-2:], filler.shape)), filler)
        result[tuple(inside)] = x
        return result[tuple(kept)]

    return pad
