"""Conversions between optax's updates and the points that methods produce."""

import jax
import jax.numpy as jnp
import numpy as np
import optax
from jax import Array

from jax_accel.numerics import epsilon, tiny
from jax_accel.types import PyTree, Scalar
from jax_accel.validation import check_number


def is_masked(node: object) -> bool:
    return isinstance(node, optax.MaskedNode)


def check_learning_rate(learning_rate: optax.ScalarOrSchedule) -> None:
    if not callable(learning_rate):
        check_number("learning_rate", learning_rate, inclusive=True)


def rate_at(learning_rate: optax.ScalarOrSchedule, count: Array) -> Scalar:
    return learning_rate(count) if callable(learning_rate) else learning_rate


def _wide_dtype(x: Array) -> np.dtype:
    dtype = jnp.result_type(x)
    if not jnp.issubdtype(dtype, jnp.inexact):
        raise TypeError(
            f"Parameters must be floating-point, but one is {dtype}. Convert it, or leave it out "
            "of the tree that the optimizer sees."
        )
    return jnp.promote_types(dtype, jnp.float32)


def widened(params: PyTree) -> PyTree:
    """A copy in at least float32. Donation fails if the state shares a buffer with `params`."""
    return jax.tree.map(lambda x: jnp.array(x, _wide_dtype(x)), params)


def is_narrow(params: PyTree) -> bool:
    """Whether some parameter is too narrow to add up small steps."""
    return any(_wide_dtype(x) != jnp.result_type(x) for x in jax.tree.leaves(params))


def descent_slope(grads: PyTree, params: PyTree) -> PyTree:
    """The gradients in at least float32, once they are known to match `params`.

    As everywhere in optax, the caller conjugates the gradient of complex parameters.
    """
    if params is None:
        raise ValueError("This transformation needs `params`: call update(grads, state, params).")

    def leaf(x: Array, grad: Array) -> Array:
        if is_masked(x):
            return x  # `partition` masks `params`, but not the keyword `grad`
        if jnp.shape(grad) != jnp.shape(x):
            raise ValueError(
                f"A gradient has shape {jnp.shape(grad)}, but its parameter has {jnp.shape(x)}."
            )
        return jnp.asarray(grad, _wide_dtype(x))

    return jax.tree.map(leaf, params, grads, is_leaf=is_masked)


def safe_step(weight: Scalar, slope: PyTree) -> PyTree:
    """`weight * slope`, without the entries that could make a finite point non-finite.

    Each entry is judged alone, since a verdict on the whole tree would cost a second pass.
    """

    def leaf(grad: Array) -> Array:
        info = jnp.finfo(grad.dtype)
        step = jnp.asarray(weight, info.dtype) * grad
        # Less than half the spacing of the largest numbers cannot round any of them to infinity.
        return jnp.where(jnp.abs(step) < float(info.max) * epsilon(step) / 8, step, 0)

    return jax.tree.map(leaf, slope)


def updates_towards(
    target: PyTree, params: PyTree, grads: PyTree, feasible: PyTree = None
) -> PyTree:
    """The updates, in the dtypes of `grads`, that take `params` to `target`.

    Under a constraint, `feasible` is `params`, or at the first step the start moved into the set.
    """

    def leaf(target: Array, x: Array, grad: Array, inside: Array | None = None) -> Array:
        x, dtype = jnp.asarray(x), jnp.result_type(grad)
        update = (target - x).astype(dtype)
        if inside is not None:
            # A weight that underflows to 0 has no logarithm. Falling a few ulps short keeps
            # `x + update` from rounding onto or past a boundary, unless `x` has yet to cross it.
            floored = jnp.where(jnp.abs(target) < tiny(x), jnp.sign(x) * tiny(x), target)
            short = (floored - x).astype(dtype) * (1 - 2 * epsilon(update))
            update = jnp.where((target == 0) & (jnp.sign(inside) != jnp.sign(x)), update, short)
        if x.dtype != target.dtype or dtype != target.dtype:
            # A finite target can still be out of the range of a narrower type.
            update = jnp.where(jnp.isfinite((x + update).astype(x.dtype)), update, 0)
        return update

    return jax.tree.map(leaf, target, params, grads, *(() if feasible is None else (feasible,)))
