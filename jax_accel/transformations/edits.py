"""Parameters that the caller projects, prunes or freezes between updates."""

import jax
import jax.numpy as jnp
from jax import Array

from jax_accel.numerics import epsilon, finite_or_zero, tiny
from jax_accel.types import PyTree

# In units of the rate. A whole step would throw an entry far off a bound that it barely leaves.
_NUDGE = 0.01


def follow_edits(master: PyTree, params: PyTree) -> PyTree:
    """The wide copy of narrow `params`, reset wherever they differ by more than their rounding."""

    def leaf(master: Array, x: Array) -> Array:
        x = jnp.asarray(x)
        edited = jnp.abs(x - master) > epsilon(x) * (2 * jnp.abs(master) + tiny(x))
        return jnp.where(edited, x, master)

    return jax.tree.map(leaf, master, params)


def held_entries(slope: PyTree, query: PyTree, lead: PyTree, count: Array) -> PyTree:
    """The entries that a rotation must not mix with the others.

    One that has neither moved nor a slope is frozen by a mask. One that is exactly 0 after a step
    was put there, and its slope presses on that bound for ever.
    """
    return jax.tree.map(
        lambda grad, x, lead: ((grad == 0) & (lead == 0)) | ((x == 0) & (count > 1)),
        slope,
        query,
        lead,
    )


def without(held: PyTree, tree: PyTree) -> PyTree:
    return jax.tree.map(lambda held, x: jnp.where(held, 0, x), held, tree)


def with_signs(held: PyTree, slope: PyTree, direction: PyTree) -> PyTree:
    """`direction`, but a slight step for each `held` entry, so that it can leave its bound."""

    def leaf(held: Array, grad: Array, direction: Array) -> Array:
        return jnp.where(held, _NUDGE * jnp.sign(finite_or_zero(grad)), direction)

    return jax.tree.map(leaf, held, slope, direction)
