"""Conversions between optax's updates and the points that methods produce."""

import jax
import jax.numpy as jnp
from jax import Array

from jax_accel.numerics import epsilon
from jax_accel.types import PyTree


def widened(params: PyTree) -> PyTree:
    """A copy in at least float32. Donation fails if the state shares a buffer with `params`."""
    return jax.tree.map(lambda x: jnp.array(x, jnp.result_type(x, jnp.float32)), params)


def descent_slope(grads: PyTree, params: PyTree) -> PyTree:
    """The gradients in at least float32, once they are known to match `params`.

    As everywhere in optax, the caller conjugates the gradient of complex parameters.
    """
    if params is None:
        raise ValueError("This transformation needs `params`: call update(grads, state, params).")

    def leaf(grad: Array, x: Array) -> Array:
        if jnp.shape(grad) != jnp.shape(x):
            raise ValueError(
                f"A gradient has shape {jnp.shape(grad)}, but its parameter has {jnp.shape(x)}."
            )
        return jnp.asarray(grad, jnp.result_type(x, jnp.float32))

    return jax.tree.map(leaf, grads, params)


def updates_towards(target: PyTree, params: PyTree, grads: PyTree, constrained: bool) -> PyTree:
    """The updates, in the dtypes of `grads`, that take `params` to `target`."""

    def leaf(target: Array, x: Array, grad: Array) -> Array:
        update = (target - x).astype(jnp.result_type(grad))
        # Falling a few ulps short keeps `x + update` from rounding onto or past a boundary.
        return update * (1 - 2 * epsilon(update)) if constrained else update

    return jax.tree.map(leaf, target, params, grads)
