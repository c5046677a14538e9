"""The probability simplex."""

from collections.abc import Callable

import jax
import jax.numpy as jnp
import optax
from jax import Array
from jax.scipy.special import rel_entr, xlogy

from jax_accel.geometry.base import Geometry
from jax_accel.numerics import epsilon, tiny
from jax_accel.types import PyTree

# The share of the uniform distribution that is mixed into a start on the boundary.
_INSET = 1e-3


class Simplex(Geometry):
    r"""Negative entropy, $h(x) = \sum_i x_i \log x_i$. Each leaf is one probability simplex."""

    @property
    def constrained(self) -> bool:
        return True

    def value(self, x: PyTree) -> Array:
        return optax.tree.sum(jax.tree.map(lambda x: xlogy(x, x), x))

    def to_dual(self, x: PyTree) -> PyTree:
        # The gradient has an extra constant, which softmax would discard.
        return jax.tree.map(lambda x: jnp.log(jnp.maximum(x, tiny(x))), x)

    def to_primal(self, w: PyTree) -> PyTree:
        return jax.tree.map(lambda w: jax.nn.softmax(w, axis=None), w)

    def divergence(self, x: PyTree, y: PyTree) -> Array:
        return optax.tree.sum(jax.tree.map(rel_entr, x, y))

    def recenter(self, w: PyTree) -> PyTree:
        return jax.tree.map(lambda w: w - jnp.max(w), w)

    def project(self, x: PyTree) -> PyTree:
        # A shift leaves the projection unchanged, and keeps the sum accurate for large inputs.
        project = optax.projections.projection_simplex
        return jax.tree.map(lambda x: project(x).astype(x.dtype), self.recenter(x))

    def repair(self, x: PyTree) -> PyTree:
        def leaf(x: Array) -> Array:
            inside = jnp.all(x > 0) & (jnp.abs(jnp.sum(x) - 1) <= 8 * epsilon(x))
            nearest = self.project(x)
            inset = jnp.where(jnp.all(nearest > 0), 0, _INSET)
            return jnp.where(inside, x, (1 - inset) * nearest + inset / x.size).astype(x.dtype)

        return jax.tree.map(leaf, x)

    def face(self, x: PyTree, grad: PyTree) -> Callable[[PyTree], PyTree]:
        def leaf(move: Array, x: Array, grad: Array) -> Array:
            # The largest weight absorbs what the others gain or lose.
            pivot = jnp.arange(x.size).reshape(x.shape) == jnp.argmax(x)
            binding = (x <= 4 * epsilon(x)) & (grad > jnp.sum(grad, where=pivot))
            free = jnp.where(pivot | binding, 0, move)
            return jnp.where(pivot, -jnp.sum(free), free)

        return lambda move: jax.tree.map(leaf, move, x, grad)
