"""Follows which variable each entry of a tangent is a multiple of, until entries are mixed."""

import math
from itertools import repeat

import numpy as np
from jax.extend.core import JaxprEqn

from jax_accel.models.cost import shape_of

# For each entry the number of its variable, and no number twice. None if there is no such array.
Owners = np.ndarray | None

_IN_ORDER = frozenset(
    "add add_any sub mul div neg select_n convert_element_type copy "
    "reshape squeeze broadcast_in_dim".split()
)


def owners_after(step: JaxprEqn, operands: list[Owners]) -> list[Owners]:
    """Those of a linear step's results, given those of the operands that are tangents."""
    name, params, first = step.primitive.name, step.params, operands[0]
    mixed: list[Owners] = [None] * len(step.outvars)
    if first is None or not all(x is not None and np.array_equal(x, first) for x in operands):
        return mixed
    if name == "slice":
        strides = params["strides"] or repeat(None)
        return [first[tuple(map(slice, params["start_indices"], params["limit_indices"], strides))]]
    if name == "split":
        return list(np.split(first, np.cumsum(params["sizes"])[:-1], params["axis"]))
    if name == "unstack":
        return list(map(np.asarray, np.moveaxis(first, params["axis"], 0)))
    if name == "transpose":
        return [first.transpose(params["permutation"])]
    if name not in _IN_ORDER or (name == "reshape" and params["dimensions"] is not None):
        return mixed
    shape = shape_of(step.outvars[0])
    return [first.reshape(shape)] if math.prod(shape) == first.size else mixed
