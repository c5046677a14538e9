"""A geometry on trees, seen from the packed vectors that methods work with."""

from collections.abc import Callable

import equinox as eqx
from jax import Array

from jax_accel.geometry.base import Geometry
from jax_accel.layout import Layout
from jax_accel.types import PyTree, VectorMap


class Packed(Geometry):
    inner: Geometry
    layout: Layout = eqx.field(static=True)

    def _through(self, function: Callable[[PyTree], PyTree], x: Array) -> Array:
        return self.layout.pack(function(self.layout.unpack(x)))

    @property
    def constrained(self) -> bool:
        return self.inner.constrained

    @property
    def degree(self) -> float:
        return self.inner.degree

    def value(self, x: Array) -> Array:
        return self.inner.value(self.layout.unpack(x))

    def to_dual(self, x: Array) -> Array:
        return self._through(self.inner.to_dual, x)

    def to_primal(self, w: Array) -> Array:
        return self._through(self.inner.to_primal, w)

    def recenter(self, w: Array) -> Array:
        return self._through(self.inner.recenter, w)

    def project(self, x: Array) -> Array:
        return self._through(self.inner.project, x)

    def repair(self, x: Array) -> Array:
        return self._through(self.inner.repair, x)

    def face(self, x: Array, grad: Array) -> VectorMap:
        onto = self.inner.face(self.layout.unpack(x), self.layout.unpack(grad))
        return lambda move: self._through(onto, move)


def packed(geometry: Geometry | None, layout: Layout) -> Geometry | None:
    return None if geometry is None else Packed(geometry, layout)
