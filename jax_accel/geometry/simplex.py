"""The probability simplex."""

import math

import equinox as eqx
import jax
import jax.numpy as jnp
import optax
from jax import Array, lax
from jax.scipy.special import rel_entr, xlogy

from jax_accel.geometry.base import Geometry
from jax_accel.geometry.sets import INSET
from jax_accel.numerics import epsilon, tiny
from jax_accel.trees import require_real
from jax_accel.types import PyTree

Axis = int | tuple[int, ...] | None


def project_onto_simplex(x: Array, sizes: Array, axis: Axis) -> tuple[Array, Array]:
    """The projection `max(x - sizes * ν, 0)`, and its support.

    Newton's method finds ν in a few passes (Michelot, 1986), which is faster than a sort. Each pass
    shifts the point itself, so the last one restores the digits that a large input lost.
    """

    def total(terms: Array, support: Array) -> Array:
        return jnp.sum(jnp.where(support, terms, 0), axis, keepdims=True)

    def shifted(x: Array, sizes: Array, support: Array) -> Array:
        return x - sizes * ((total(x, support) - 1) / total(sizes, support))

    frozen, rates = lax.stop_gradient((x, sizes))
    order = frozen / rates
    first = order == jnp.max(order, axis, keepdims=True)

    def narrow(carry: tuple[Array, Array, Array]) -> tuple[Array, Array, Array]:
        point, support, _ = carry
        point = shifted(point, rates, support)
        kept = support & ((point >= 0) | first)
        return point, kept, jnp.any(kept != support)

    point = shifted(frozen, rates, (frozen >= 0) | first)
    start = point, (point >= 0) | first, jnp.array(True)
    point, support, _ = lax.while_loop(lambda carry: carry[2], narrow, start)
    point = jnp.maximum(shifted(point, rates, support), 0)
    # An input whose last digit exceeds 1 settles nothing, but the result must still be feasible.
    point = jnp.where(total(point, support) == 0, first, point)
    mass = total(point, support)
    point /= jnp.where(jnp.abs(mass - 1) > 16 * epsilon(x), mass, 1)
    # The value is the accurate one; the derivative is that of a single shift.
    direct = shifted(x, sizes, support)
    point += direct - lax.stop_gradient(direct)
    return jnp.where(support | jnp.isnan(point), point, 0), support


class Simplex(Geometry):
    r"""Negative entropy, $h(x) = \sum_i x_i \log x_i$, on the probability simplex.

    Each leaf sums to 1 over `axis`: over all its entries by default, and over each row of a
    stochastic matrix with `axis=-1`.
    """

    axis: Axis = eqx.field(static=True, default=None)

    @property
    def constrained(self) -> bool:
        return True

    @property
    def relative(self) -> bool:
        return False

    def value(self, x: PyTree) -> Array:
        return optax.tree.sum(jax.tree.map(lambda x: xlogy(x, x), x))

    def to_dual(self, x: PyTree) -> PyTree:
        # The gradient has an extra constant, which softmax would discard.
        return jax.tree.map(lambda x: jnp.log(jnp.maximum(x, tiny(x))), x)

    def to_primal(self, w: PyTree) -> PyTree:
        return jax.tree.map(lambda w: jax.nn.softmax(w, axis=self.axis), w)

    def divergence(self, x: PyTree, y: PyTree) -> Array:
        return optax.tree.sum(jax.tree.map(rel_entr, x, y))

    def recenter(self, w: PyTree) -> PyTree:
        def leaf(w: Array) -> Array:
            # A weight that sank on below underflow would take as long to come back.
            return jnp.maximum(w - jnp.max(w, self.axis, keepdims=True), math.log(tiny(w)) - 1)

        return jax.tree.map(leaf, w)

    def project(self, x: PyTree) -> PyTree:
        return self.prox(x, optax.tree.ones_like(x))

    def prox(self, x: PyTree, sizes: PyTree) -> PyTree:
        require_real("Simplex", x)
        return jax.tree.map(lambda x, t: project_onto_simplex(x, t, self.axis)[0], x, sizes)

    def pool(self, sizes: PyTree) -> PyTree:
        return sizes

    def repair(self, x: PyTree) -> PyTree:
        def positive(x: Array) -> Array:
            return jnp.all(x > 0, self.axis, keepdims=True)

        def leaf(x: Array, nearest: Array) -> Array:
            sums = jnp.sum(x, self.axis, keepdims=True)
            inside = positive(x) & (jnp.abs(sums - 1) <= 8 * epsilon(x))
            inset = jnp.where(positive(nearest), 0, INSET)
            mixed = (1 - inset) * nearest + inset * sums.size / x.size
            return jnp.where(inside, x, mixed).astype(x.dtype)

        return jax.tree.map(leaf, x, self.project(x))

    def vertex(self, grad: PyTree) -> PyTree:
        def leaf(grad: Array) -> Array:
            least = (grad == jnp.min(grad, self.axis, keepdims=True)).astype(grad.dtype)
            return least / jnp.sum(least, self.axis, keepdims=True)

        return jax.tree.map(leaf, grad)
