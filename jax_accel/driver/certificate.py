"""The Frank-Wolfe gap as a condition for success on a bounded set."""

import jax.numpy as jnp
from jax import Array

from jax_accel.geometry.base import Geometry, frank_wolfe_gap
from jax_accel.numerics import held_noise, value_noise
from jax_accel.types import Point


def gap_is_closed(
    geometry: Geometry | None, point: Point, start: Point, tol: Array, grad_error: Array
) -> Array:
    """Whether the gap is within `tol` of the first one, or within what `grad_error` explains."""
    vertex = None if geometry is None else geometry.vertex(point.grad)
    if geometry is None or vertex is None:
        return jnp.array(True)
    gap, first = (frank_wolfe_gap(geometry, p.x, p.grad) for p in (point, start))
    assert gap is not None
    assert first is not None
    # Wherever the vertex takes weight from, it pays that variable's error.
    error = grad_error + value_noise(point.grad)
    floor = error @ jnp.abs(vertex - point.x) + held_noise(point)
    return jnp.isinf(gap) | (gap <= jnp.where(jnp.isinf(first), 0, tol * first) + floor)
