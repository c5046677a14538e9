"""A geometry on trees, seen from the packed vectors that methods work with."""

from collections.abc import Callable

import equinox as eqx
import jax
import jax.numpy as jnp
from jax import Array

from jax_accel.geometry.base import Geometry
from jax_accel.layout import Layout
from jax_accel.types import PyTree, Scalar


class Packed(Geometry):
    inner: Geometry
    layout: Layout = eqx.field(static=True)

    def _through(self, function: Callable[..., PyTree], x: Array, *rest: PyTree) -> Array:
        return self.layout.pack(function(self.layout.unpack(x), *rest))

    def _real_sizes(self, sizes: Array) -> PyTree:
        """One size for the two parts of each complex number."""
        return jax.tree.map(
            lambda t: (t.real + t.imag) / 2 if jnp.iscomplexobj(t) else t, self.layout.unpack(sizes)
        )

    @property
    def constrained(self) -> bool:
        return self.inner.constrained

    @property
    def penalized(self) -> bool:
        return self.inner.penalized

    @property
    def relative(self) -> bool:
        return self.inner.relative

    @property
    def open(self) -> bool:
        return self.inner.open

    @property
    def degree(self) -> float:
        return self.inner.degree

    def value(self, x: Array) -> Array:
        return self.inner.value(self.layout.unpack(x)).astype(x.dtype)

    def divergence(self, x: Array, y: Array) -> Array:
        return self.inner.divergence(self.layout.unpack(x), self.layout.unpack(y)).astype(x.dtype)

    def penalty(self, x: Array) -> Array:
        return jnp.asarray(self.inner.penalty(self.layout.unpack(x)), x.dtype)

    def to_dual(self, x: Array) -> Array:
        return self._through(self.inner.to_dual, x)

    def to_primal(self, w: Array) -> Array:
        return self._through(self.inner.to_primal, w)

    def recenter(self, w: Array) -> Array:
        return self._through(self.inner.recenter, w)

    def shrink(self, w: Array, weight: Scalar) -> Array:
        return self._through(self.inner.shrink, w, weight)

    def project(self, x: Array) -> Array:
        return self._through(self.inner.project, x)

    def repair(self, x: Array) -> Array:
        return self._through(self.inner.repair, x)

    def inset(self, x: Array) -> Array:
        return self._through(self.inner.inset, x)

    def prox(self, x: Array, sizes: Array) -> Array:
        return self._through(self.inner.prox, x, self._real_sizes(sizes))

    def stop_at_kinks(self, x: Array, origin: Array) -> Array:
        return self._through(self.inner.stop_at_kinks, x, self.layout.unpack(origin))

    def pool(self, sizes: Array) -> Array:
        def both_parts(size: Array, like: Array) -> Array:
            return size * (1 + 1j) if jnp.iscomplexobj(like) else size

        shared = self.inner.pool(self._real_sizes(sizes))
        return self.layout.pack(jax.tree.map(both_parts, shared, self.layout.unpack(sizes)))

    def vertex(self, grad: Array) -> Array | None:
        vertex = self.inner.vertex(self.layout.unpack(grad))
        return None if vertex is None else self.layout.pack(vertex)


def packed(geometry: Geometry | None, layout: Layout) -> Geometry | None:
    return None if geometry is None else Packed(geometry, layout)
