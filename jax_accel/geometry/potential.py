"""The geometry of any potential, with its mirror map inverted numerically."""

from collections.abc import Callable
from functools import partial

import jax
import jax.numpy as jnp
from jax import Array, lax

from jax_accel.branching import select
from jax_accel.geometry.base import Geometry
from jax_accel.layout import Layout
from jax_accel.models.objective import Objective
from jax_accel.subproblems.legendre import inverse_hessian, invert_gradient
from jax_accel.trees import as_setting, spread
from jax_accel.types import PyTree


class _Potential(Geometry):
    h: Callable[[PyTree], Array]
    inside: PyTree

    def value(self, x: PyTree) -> Array:
        return self.h(x)

    def to_dual(self, x: PyTree) -> PyTree:
        return jax.tree.map(jnp.conj, jax.grad(self.h)(x))

    def _packed(self, layout: Layout) -> Objective:
        return Objective(lambda x: self.h(layout.unpack(x)), jnp.zeros(layout.size, layout.dtype))

    def _interior_point(self, layout: Layout, like: PyTree) -> Array:
        if self.inside is not None:
            inside = spread("from_potential's inside", self.inside, like)
            return layout.pack(jax.tree.map(lambda p, x: p.astype(x.dtype), inside, like))
        levels = jnp.array([0, 1, 0.5 / layout.size, -1], layout.dtype)
        candidates = levels[:, None] * jnp.ones(layout.size, layout.dtype)
        finite = lax.map(self._packed(layout).is_finite_at, candidates)
        return candidates[jnp.argmax(finite)]

    def to_primal(self, w: PyTree) -> PyTree:
        layout = Layout(w)
        h, target = self._packed(layout), layout.pack(w)
        root = lax.custom_root(
            lambda x: h.gradient(x) - target,
            self._interior_point(layout, w),
            lambda _, start: invert_gradient(h, target, start),
            partial(lax.custom_linear_solve, solve=inverse_hessian, symmetric=True),
        )
        return layout.restore(root)

    def repair(self, x: PyTree) -> PyTree:
        layout = Layout(x)
        vector = layout.pack(x)
        usable = self._packed(layout).is_finite_at(vector)
        return layout.restore(select(usable, vector, self._interior_point(layout, x)))


def from_potential(h: Callable[[PyTree], Array], inside: PyTree = None) -> Geometry:
    """The geometry of a strictly convex, twice differentiable `h`.

    The feasible set is wherever `h` is finite, and its gradient must grow without bound towards
    the edge. The inverse mirror map is solved by Newton's method, and can be differentiated.

    Args:
        h: a function of the parameter tree.
        inside: a point where `h` is finite. It is needed only if that is so at none of the points
            with all entries 0, 1, 1/2n or -1.

    >>> import jax.numpy as jnp, jax_accel as ja
    >>> quartic = ja.geometry.from_potential(lambda x: jnp.sum(x**4 / 4 + x**2 / 2))
    >>> print(quartic.to_primal(jnp.array([2.0, -10.0])).round(4))
    [ 1. -2.]
    """
    if not callable(h):
        raise TypeError(f"h must be a function of the parameters, but got {h!r}.")
    return _Potential(h, as_setting("from_potential's inside", inside))
