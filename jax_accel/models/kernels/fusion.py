"""Limits on what XLA fuses into one loop."""

import math

import jax.numpy as jnp
from jax import Array, lax
from jax.extend.core import JaxprEqn

from jax_accel.models.cost import shape_of
from jax_accel.models.interpreter import bind, is_real

MIN_GRID_ENTRIES = 1000


def stored(x: Array) -> Array:
    """`x`, computed once for all its users. XLA repeats a formula in each, but not a quotient."""
    return x / jnp.where(jnp.isnan(x), x, 1)


def unfused(x: Array) -> Array:
    """`x`, apart from even a single user, through a loop that never runs.

    Some versions of XLA fuse across a plain barrier.
    """
    never = lax.optimization_barrier(False)
    return lax.while_loop(lambda c: c[0], lambda c: (False, c[1] * c[1]), (never, x))[1]


def is_flattening(step: JaxprEqn) -> bool:
    if step.primitive.name != "reshape" or math.prod(shape_of(step.invars[0])) < MIN_GRID_ENTRIES:
        return False
    before, after = ([n for n in shape_of(v) if n > 1] for v in (step.invars[0], step.outvars[0]))
    return len(after) < len(before) and is_real(step)


def from_memory(step: JaxprEqn, x: Array) -> Array:
    """Flatten a grid, such as an image's gradient, apart from the work that made it.

    One flat loop for both would find each row and column by a division, and not be vectorised.
    """
    return bind(step, [unfused(x)], step.params)[0]
