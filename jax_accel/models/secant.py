"""Limited-memory BFGS corrections to a metric, as a few matrix-vector products.

With the pairs as the rows of S and Y, scaled so that s·y = 1, and R the part of S Yᵀ in which s is
no newer than y, the corrected inverse metric is

    (I - Sᵀ R⁻ᵀ Y) M (I - Yᵀ R⁻¹ S) + Sᵀ R⁻ᵀ R⁻¹ S.

R⁻¹ is kept itself. A pair is added with one product and dropped by clearing its row and column, and
the base metric M may change at any time.
"""

from typing import NamedTuple

import jax.numpy as jnp
from jax import Array

from jax_accel.types import VectorMap

# From this size on, reading the pairs is a large part of a step, so they are kept in float32.
_COMPACT_SIZE = 2000
# Two pairs are treated as coming from one quadratic if they are this close to symmetric.
_SYMMETRY = 0.05


class Pairs(NamedTuple):
    """A ring buffer of steps and of the changes in the gradient that they caused."""

    steps: Array
    changes: Array
    inverse: Array
    count: Array
    unit: Array  # √(s·y) of the newest pair: dividing by it keeps a gradient in float32's range


def pair_dtype(x: Array) -> jnp.dtype:
    return jnp.dtype("float32") if x.size >= _COMPACT_SIZE else x.dtype


def no_pairs(x: Array, memory: int) -> Pairs:
    dtype = pair_dtype(x)
    return Pairs(
        steps=jnp.zeros((memory, x.size), dtype),
        changes=jnp.zeros((memory, x.size), dtype),
        inverse=jnp.zeros((memory, memory), dtype),
        count=jnp.zeros((), jnp.int32),
        unit=jnp.ones((), x.dtype),
    )


def apply_metric(pairs: Pairs, base: VectorMap, grad: Array) -> Array:
    """The inverse metric times `grad`."""
    dtype = pairs.steps.dtype
    grad = grad / pairs.unit
    first = pairs.inverse @ (pairs.steps @ grad.astype(dtype))
    direction = base(grad - first @ pairs.changes)
    second = (first - pairs.changes @ direction.astype(dtype)) @ pairs.inverse
    return pairs.unit * (direction + second @ pairs.steps)


def remember(pairs: Pairs, step: Array, change: Array, curvature: Array) -> Pairs:
    """Add a pair whose `curvature` is s·y. One without positive curvature takes an inert slot.

    Where the objective looks quadratic, the step is first made conjugate to the previous one. That
    gives the iterates of an exact line search (conjugate gradients) without its evaluations.
    """
    memory, dtype = len(pairs.steps), pairs.steps.dtype
    valid = (curvature > 0) & jnp.isfinite(curvature)
    unit = jnp.where(valid, jnp.sqrt(curvature), pairs.unit)
    step, change = (jnp.where(valid, v / unit, 0).astype(dtype) for v in (step, change))

    slot, last = pairs.count % memory, (pairs.count - 1) % memory
    last_step, last_change = pairs.steps[last], pairs.changes[last]
    overlaps = pairs.steps @ change
    forward, backward = last_change @ step, overlaps[last]
    remaining = 1 - forward * backward
    conjugate = (jnp.abs(forward - backward) < _SYMMETRY) & (remaining > 1e-4)
    conjugate &= pairs.inverse[last, last] != 0
    forward, backward = jnp.where(conjugate, forward, 0), jnp.where(conjugate, backward, 0)
    rescale = jnp.where(conjugate, remaining, 1) ** -0.5
    step = rescale * (step - forward * last_step)
    change = rescale * (change - backward * last_change)

    index = jnp.arange(memory)
    inverse = jnp.where((index == slot)[:, None] | (index == slot), 0, pairs.inverse)
    # R⁻¹ S y for the corrected y: R⁻¹ S maps the previous y to a unit vector.
    column = rescale * (backward * (index == last) - inverse @ overlaps)
    column = jnp.where(index == slot, valid, column)
    return Pairs(
        steps=pairs.steps.at[slot].set(step),
        changes=pairs.changes.at[slot].set(change),
        inverse=jnp.where(index == slot, column[:, None], inverse),
        count=pairs.count + 1,
        unit=unit,
    )


def forget(pairs: Pairs, keep: Array | int) -> Pairs:
    """Drop all but the newest `keep` pairs."""
    memory = len(pairs.steps)
    kept = (pairs.count - 1 - jnp.arange(memory)) % memory < keep
    return pairs._replace(inverse=jnp.where(kept[:, None] & kept, pairs.inverse, 0))


def update_diagonal(diagonal: Array, step: Array, change: Array, curvature: Array) -> Array:
    """A diagonal inverse metric, fitted to a pair: rescaled, then given BFGS's diagonal update.

    This learns the units of the variables (Gilbert and Lemaréchal, 1989).
    """
    step, change = step / jnp.sqrt(curvature), change / jnp.sqrt(curvature)
    stiffness = ((diagonal * change) @ change) / diagonal
    pushed = stiffness * step
    updated = stiffness + change**2 - pushed**2 / (pushed @ step)
    updated = 1 / jnp.maximum(updated, 1e-3 * stiffness)
    return jnp.where((updated > 0) & jnp.isfinite(updated), updated, diagonal)
