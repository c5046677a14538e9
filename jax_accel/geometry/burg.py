"""Burg's entropy."""

import jax
import jax.numpy as jnp
import optax
from jax import Array

from jax_accel.geometry.base import Geometry
from jax_accel.geometry.sets import INSET
from jax_accel.numerics import tiny
from jax_accel.trees import require_real
from jax_accel.types import PyTree


def _floor(x: Array) -> float:
    """What stands for zero: the least number whose square, and so the mirror map, is usable."""
    return 4 * tiny(x) ** 0.5


class Burg(Geometry):
    r"""$h(x) = -\sum_i \log x_i$ on $x > 0$, relative to which Poisson likelihoods are smooth.

    A variable whose optimum is 0 ends negligibly small, but positive.
    """

    @property
    def constrained(self) -> bool:
        return True

    def value(self, x: PyTree) -> Array:
        return -optax.tree.sum(jax.tree.map(jnp.log, x))

    def to_dual(self, x: PyTree) -> PyTree:
        return jax.tree.map(lambda x: -1 / x, x)

    def to_primal(self, w: PyTree) -> PyTree:
        return jax.tree.map(lambda w: jnp.where(w < 0, -1 / w, jnp.nan), w)

    def divergence(self, x: PyTree, y: PyTree) -> Array:
        return optax.tree.sum(jax.tree.map(lambda x, y: (x - y) / y - jnp.log(x / y), x, y))

    def project(self, x: PyTree) -> PyTree:
        require_real("Burg", x)
        return jax.tree.map(lambda x: jnp.where(x < _floor(x), _floor(x), x), x)

    def repair(self, x: PyTree) -> PyTree:
        def leaf(x: Array) -> Array:
            inside = x > _floor(x)
            nearby = jnp.where(jnp.any(inside), INSET * jnp.mean(x, where=inside), 1)
            return jnp.where(x < _floor(x), nearby, x)

        require_real("Burg", x)
        return jax.tree.map(leaf, x)

    def stop_at_kinks(self, x: PyTree, origin: PyTree) -> PyTree:
        # The objective may well be steep at zero, and the way back from the floor is slow.
        return jax.tree.map(lambda x, origin: jnp.maximum(x, origin / 100), x, origin)

    def pool(self, sizes: PyTree) -> PyTree:
        return sizes
