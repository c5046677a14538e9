"""Faster reductions for arrays whose last axis is short, such as N points in three dimensions.

On a CPU, XLA vectorises a reduction along that axis, which leaves most lanes empty. Taking the
columns one by one is several times faster, and changes only the order of the additions.
"""

import functools
from collections.abc import Callable

import jax.numpy as jnp
from jax import Array, lax
from jax.extend.core import JaxprEqn

from jax_accel.models.cost import dtype_of, shape_of

_REDUCTIONS: dict[str, tuple[Callable, Callable]] = {
    "reduce_sum": (jnp.sum, lax.add),
    "reduce_max": (jnp.max, lax.max),
    "reduce_min": (jnp.min, lax.min),
}
# The longest last axis that is split, if it is reduced and if it is kept.
_REDUCED, _KEPT = 10, 4


def is_short_reduction(step: JaxprEqn) -> bool:
    if step.primitive.name not in _REDUCTIONS or len(shape := shape_of(step.invars[0])) < 2:
        return False
    floating = jnp.issubdtype(dtype_of(step.invars[0]), jnp.floating)
    longest = _REDUCED if len(shape) - 1 in step.params["axes"] else _KEPT
    return floating and 0 not in shape and 1 < shape[-1] <= longest


def by_columns(step: JaxprEqn, x: Array) -> Array:
    (whole, pair), columns = _REDUCTIONS[step.primitive.name], jnp.unstack(x, axis=-1)
    others = [axis for axis in step.params["axes"] if axis < columns[0].ndim]
    if len(others) < len(step.params["axes"]):
        return whole(functools.reduce(pair, columns), others)
    return jnp.stack([whole(column, others) for column in columns], axis=-1)
