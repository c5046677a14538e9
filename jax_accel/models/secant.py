"""Limited-memory BFGS corrections to a metric, as a few matrix-vector products.

With the pairs as the rows of S and Y, scaled so that s·y = 1, and R the part of S Yᵀ in which s is
no newer than y, the corrected inverse metric is

    (I - Sᵀ R⁻ᵀ Y) M (I - Yᵀ R⁻¹ S) + Sᵀ R⁻ᵀ R⁻¹ S.

R⁻¹ is kept itself. A pair is added with one product, the oldest are dropped by masking them, and
the base metric M may change at any time.
"""

from typing import NamedTuple

import jax.numpy as jnp
from jax import Array, ShapeDtypeStruct, lax

from jax_accel.models.kernels.fusion import stored
from jax_accel.reductions import totals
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
    live: Array
    added: Array
    unit: Array  # √(s·y) of the newest pair: dividing by it keeps a gradient in float32's range


def pair_dtype(x: Array | ShapeDtypeStruct) -> jnp.dtype:
    return jnp.dtype("float32") if x.size >= _COMPACT_SIZE else x.dtype


def no_pairs(x: Array, memory: int) -> Pairs:
    dtype = pair_dtype(x)
    return Pairs(
        steps=jnp.zeros((memory, x.size), dtype),
        changes=jnp.zeros((memory, x.size), dtype),
        inverse=jnp.zeros((memory, memory), dtype),
        live=jnp.zeros(memory, bool),
        added=jnp.zeros((), jnp.int32),
        unit=jnp.ones((), x.dtype),
    )


def apply_metric(pairs: Pairs, base: VectorMap, grad: Array) -> Array:
    """The inverse metric times `grad`."""

    def live(coefficients: Array) -> Array:
        return jnp.where(pairs.live, coefficients, 0)

    grad = (grad * (1 / pairs.unit)).astype(pairs.steps.dtype)
    first = live(pairs.inverse @ live(pairs.steps @ grad))
    direction = stored(base(grad - first @ pairs.changes).astype(grad.dtype))
    second = live(live(first - pairs.changes @ direction) @ pairs.inverse)
    return pairs.unit * (direction + second @ pairs.steps)


def latest(pairs: Pairs) -> tuple[Array, Array, Array]:
    """The step and the change that were added last, and their slot."""
    index = (pairs.added - 1) % len(pairs.steps)
    step, change = (lax.dynamic_index_in_dim(rows, index, 0, False) for rows in pairs[:2])
    return step, change, index


def remember(pairs: Pairs, step: Array, change: Array, curvature: Array) -> Pairs:
    """Add a pair whose `curvature` is s·y. One without positive curvature takes an inert slot.

    Where the objective looks quadratic, the step is first made conjugate to the previous one. That
    gives the iterates of an exact line search (conjugate gradients) without its evaluations.
    """
    memory, dtype = len(pairs.steps), pairs.steps.dtype
    valid = (curvature > 0) & jnp.isfinite(curvature)
    unit = jnp.where(valid, jnp.sqrt(curvature), pairs.unit)
    step, change = (jnp.where(valid, v * (1 / unit), 0).astype(dtype) for v in (step, change))
    change = stored(change)

    index = jnp.arange(memory)
    slot = pairs.added % memory
    last_step, last_change, last = latest(pairs)
    others = pairs.live & (index != slot)
    overlaps = jnp.where(others, pairs.steps @ change, 0)
    forward, backward = jnp.sum(last_change * step), jnp.sum(overlaps, where=index == last)
    conjugate = (jnp.abs(forward - backward) < _SYMMETRY) & (forward * backward < 1 - 1e-4)
    conjugate &= backward != 0
    forward, backward = jnp.where(conjugate, jnp.stack([forward, backward]), 0)
    rescale = lax.rsqrt(1 - forward * backward)
    # R⁻¹ S maps the previous y to a unit vector, so the corrected y needs no second product.
    column = jnp.where(others, rescale * (backward * (index == last) - pairs.inverse @ overlaps), 0)

    def put(rows: Array, new: Array, axis: int = 0) -> Array:
        return lax.dynamic_update_index_in_dim(rows, new, slot, axis)

    return Pairs(
        steps=put(pairs.steps, rescale * (step - forward * last_step)),
        changes=put(pairs.changes, rescale * (change - backward * last_change)),
        inverse=put(put(pairs.inverse, column, 1), (index == slot).astype(dtype)),
        live=others | (valid & (index == slot)),
        added=pairs.added + 1,
        unit=unit,
    )


def newest(pairs: Pairs, keep: Array | int) -> Array:
    """The mask of live pairs after all but the newest `keep` are dropped."""
    memory = len(pairs.steps)
    return pairs.live & ((pairs.added - 1 - jnp.arange(memory)) % memory < keep)


def update_diagonal(diagonal: Array, step: Array, change: Array, curvature: Array) -> Array:
    """A diagonal inverse metric, fitted to a pair: rescaled, then given BFGS's diagonal update.

    This learns the units of the variables (Gilbert and Lemaréchal, 1989).
    """
    shrink = lax.rsqrt(curvature)
    step, change = shrink * step, shrink * change
    stiff, soft = diagonal * change * change, step * step / diagonal
    fit, spread = (1 / whole for whole in totals(stiff, soft))
    updated = fit * diagonal / jnp.maximum(1 + fit * stiff - spread * soft, 1e-3)
    return jnp.where((updated > 0) & jnp.isfinite(updated), updated, diagonal)
