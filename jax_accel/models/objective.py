"""An objective on vectors, with whichever derivatives it supports."""

from collections.abc import Callable
from functools import cached_property

import jax
import jax.numpy as jnp
from jax import Array, lax
from jax.extend.core import Jaxpr

from jax_accel.hardware import hardware
from jax_accel.models.condensing import condensed
from jax_accel.models.cost import entries_per_row, equations
from jax_accel.models.interpreter import has_explicit_mesh
from jax_accel.models.rewriting import rewritten
from jax_accel.models.substitution import substituted
from jax_accel.numerics import epsilon, nonzero
from jax_accel.reductions import largest
from jax_accel.types import Point, VectorMap

# How JAX reports an operation that lacks a differentiation rule.
_UNSUPPORTED = (ValueError, TypeError, NotImplementedError)

Linearizer = Callable[[VectorMap, Array], VectorMap]


def check_scalar(value: object) -> Array:
    """The objective's output, if it is one real floating-point number."""
    if not isinstance(value, jax.Array | float):
        raise TypeError(
            f"The objective must return a real scalar, but returned a {type(value).__name__}. "
            "To return (value, extra) from minimize's objective, pass has_aux=True."
        )
    if jnp.ndim(value) != 0:
        raise ValueError(
            f"The objective must return a scalar, but returned shape {jnp.shape(value)}. "
            "Reduce it with jnp.sum, or use jax.vmap to solve a batch of problems."
        )
    if not jnp.issubdtype(jnp.result_type(value), jnp.floating):
        raise TypeError(
            "The objective must return a real floating-point scalar, "
            f"but returned {jnp.result_type(value)}."
        )
    return jnp.asarray(value)


def _forward(field: VectorMap, x: Array) -> VectorMap:
    return jax.linearize(field, x)[1]


def _reverse(field: VectorMap, x: Array) -> VectorMap:
    # Every field here is a gradient, so its Jacobian equals its transpose.
    pullback = jax.vjp(field, x)[1]
    return lambda v: pullback(v)[0]


def _differences(field: VectorMap, x: Array) -> VectorMap:
    def product(v: Array) -> Array:
        step = epsilon(x) ** (1 / 3) / nonzero(largest(v / jnp.maximum(jnp.abs(x), 1)))
        return (field(x + step * v) - field(x - step * v)) / (2 * step)

    return product


def _forward_gradient(fun: VectorMap, x: Array) -> tuple[Array, Array]:
    def partial_derivative(index: Array) -> Array:
        return jax.jvp(fun, (x,), (jax.nn.one_hot(index, x.size, dtype=x.dtype),))[1]

    return fun(x), lax.map(partial_derivative, jnp.arange(x.size), batch_size=min(x.size, 64))


class Objective:
    """A scalar function of vectors shaped like `like`.

    Gradients use reverse mode, or forward mode for a `while_loop`. Higher derivatives use forward
    mode, reverse mode for a `custom_vjp`, and central differences if the gradient has no
    derivative of its own, as with a callback.

    A `penalty` counts in the values of `value` and `evaluate`, and in no derivative.
    """

    def __init__(self, fun: VectorMap, like: Array, penalty: VectorMap | None = None) -> None:
        self._penalty = penalty
        self.like = jax.ShapeDtypeStruct(like.shape, like.dtype)
        self.fun = substituted(lambda x: check_scalar(fun(x)).astype(like.dtype))
        # Inlined `jit` differentiates once, however often the solver evaluates.
        self._reverse_gradient = jax.jit(jax.value_and_grad(self.fun), inline=True)
        self._evaluate = jax.jit(rewritten(self.value_and_grad), inline=True)
        self._hessian = jax.jit(rewritten(self._exact_hessian), inline=True)

    def _traces(self, function: Callable[[Array], object]) -> bool:
        try:
            jax.eval_shape(function, self.like)
        except _UNSUPPORTED:
            return False
        return True

    @cached_property
    def forward_only(self) -> bool:
        return not self._traces(self._reverse_gradient)

    def value_and_grad(self, x: Array) -> tuple[Array, Array]:
        return _forward_gradient(self.fun, x) if self.forward_only else self._reverse_gradient(x)

    @cached_property
    def jaxpr(self) -> Jaxpr:
        """The computation of the value and gradient."""
        return jax.make_jaxpr(self.value_and_grad)(self.like).jaxpr

    @cached_property
    def primitives(self) -> set[str]:
        return {equation.primitive.name for equation, _ in equations(self.jaxpr)}

    @property
    def reverse_only(self) -> bool:
        return any(name.startswith("custom_vjp") for name in self.primitives)

    @cached_property
    def linearize(self) -> Linearizer:
        """`linearize(field, x)` is the derivative at `x` of the gradient or of one like it."""
        exact = _reverse if self.reverse_only else _forward
        if not self._traces(lambda x: exact(self.gradient, x)(x)):
            return _differences
        if has_explicit_mesh(self.jaxpr):
            # What a linearisation stores belongs to that mesh, and `vmap` cannot pass it to a loop.
            # If the lanes are sharded, adding `0 * x` shards a `v` that they have in common.
            return lambda field, x: lambda v: exact(field, x)(v + 0 * x)
        return exact

    def evaluate(self, x: Array) -> Point:
        """The point at `x`. To differentiate it, use `value_and_grad`."""
        value, grad = self._evaluate(x)
        return Point(x, self.penalized(value, x), grad)

    def is_finite_at(self, x: Array) -> Array:
        return Point(x, *self.value_and_grad(x)).finite

    def value(self, x: Array) -> Array:
        return self.penalized(self.fun(x), x)

    def penalized(self, value: Array, x: Array) -> Array:
        return value if self._penalty is None else value + self._penalty(x)

    def gradient(self, x: Array) -> Array:
        return self.value_and_grad(x)[1]

    def hessian_product(self, x: Array) -> VectorMap:
        return self.linearize(self.gradient, x)

    def hessian(self, x: Array) -> Array:
        return self._hessian(x)

    def _exact_hessian(self, x: Array) -> Array:
        return self.matrix_of(self.hessian_product(x), x.dtype)

    def matrix_of(self, product: VectorMap, dtype: jnp.dtype) -> Array:
        """The whole matrix of a `product` that stands for this objective's Hessian."""
        identity = jnp.eye(self.like.size, dtype=dtype)
        like = jax.ShapeDtypeStruct(self.like.shape, dtype)
        # Differences are not linear step by step.
        short = None if self.linearize is _differences else condensed(product, like)
        if short is None:
            return apply_to_rows(product, identity)
        return rewritten(jax.vmap(short))(identity)


def apply_to_rows(product: VectorMap, rows: Array) -> Array:
    """`product` of every row, as few block products as memory allows."""
    count = len(rows)
    blocks = min(-(-entries_per_row(product, rows[0]) * count // hardware().block_entries), count)
    block = rewritten(jax.vmap(product))
    if blocks <= 1:
        return block(rows)
    # Equal blocks compile the product once.
    padded = jnp.pad(rows, ((0, -count % blocks), (0, 0))).reshape(blocks, -1, rows.shape[1])
    return lax.map(block, padded).reshape(-1, rows.shape[1])[:count]
