"""Keeps the flattening of a grid, such as an image's gradient, apart from the work that made it.

XLA would fuse the two into one flat loop. That finds each row and column by a division, and so is
not vectorised.
"""

import math

from jax import Array, lax
from jax.extend.core import JaxprEqn

from jax_accel.models.cost import shape_of
from jax_accel.models.interpreter import bind, is_real

MIN_GRID_ENTRIES = 1000


def unfused(x: Array) -> Array:
    """`x`, through a loop that never runs. Some versions of XLA fuse across a plain barrier."""
    never = lax.optimization_barrier(False)
    return lax.while_loop(lambda c: c[0], lambda c: (False, c[1] * c[1]), (never, x))[1]


def is_flattening(step: JaxprEqn) -> bool:
    if step.primitive.name != "reshape" or math.prod(shape_of(step.invars[0])) < MIN_GRID_ENTRIES:
        return False
    before, after = ([n for n in shape_of(v) if n > 1] for v in (step.invars[0], step.outvars[0]))
    return len(after) < len(before) and is_real(step)


def from_memory(step: JaxprEqn, x: Array) -> Array:
    return bind(step, [unfused(x)], step.params)[0]
