"""One geometry out of what a user passes: trees of geometries, and penalties."""

import math
from collections.abc import Callable
from typing import Any

import jax
import optax
from jax import Array

from jax_accel.geometry.base import EuclideanSet, Geometry
from jax_accel.geometry.norms import Euclidean
from jax_accel.geometry.sets import Box
from jax_accel.penalties import ElasticNet, Penalty
from jax_accel.trees import along_prefix
from jax_accel.types import PyTree, Scalar


class Penalized(EuclideanSet):
    """A penalty on the whole space, or on a box if it acts on each entry alone."""

    domain: Euclidean | Box
    term: Penalty

    @property
    def constrained(self) -> bool:
        return self.domain.constrained

    @property
    def penalized(self) -> bool:
        return True

    def project(self, x: PyTree) -> PyTree:
        return self.domain.project(x)

    def inset(self, x: PyTree) -> PyTree:
        return self.domain.inset(x)

    def penalty(self, x: PyTree) -> Array:
        return self.term.value(x)

    def prox(self, x: PyTree, sizes: PyTree) -> PyTree:
        return self.project(self.term.prox(x, sizes))

    def shrink(self, w: PyTree, weight: Scalar) -> PyTree:
        return self.term.prox(w, weight)

    def stop_at_kinks(self, x: PyTree, origin: PyTree) -> PyTree:
        return self.project(self.term.stop_at_kinks(x, origin))

    def pool(self, sizes: PyTree) -> PyTree:
        return self.term.pool(sizes)

    def vertex(self, grad: PyTree) -> PyTree | None:
        if self.constrained and isinstance(self.term, ElasticNet):
            return self.project(self.term.vertex(grad))
        return None


def _is_part(node: Any) -> bool:
    return node is None or isinstance(node, Geometry | Penalty)


class Product(Geometry):
    """A geometry for each branch of the parameter tree. The potential is their sum."""

    parts: PyTree

    @property
    def members(self) -> list[Geometry]:
        return jax.tree.leaves(self.parts, _is_part)

    def each(self, function: Callable[..., Any], *trees: PyTree) -> PyTree:
        """`function` of every part and of its branches of `trees`."""
        name = "geometries or penalties"
        return along_prefix(name, function, self.parts, *trees, is_leaf=_is_part)

    def _sum(self, function: Callable[..., Any], *trees: PyTree) -> Array:
        return optax.tree.sum(self.each(function, *trees))

    @property
    def constrained(self) -> bool:
        return any(h.constrained for h in self.members)

    @property
    def penalized(self) -> bool:
        return any(h.penalized for h in self.members)

    @property
    def relative(self) -> bool:
        return any(h.relative for h in self.members)

    @property
    def open(self) -> bool:
        return any(h.open for h in self.members)

    @property
    def degree(self) -> float:
        # A sum of higher powers is less convex than the same power of the whole.
        return 2 if all(h.degree == 2 for h in self.members) else math.nan

    def value(self, x: PyTree) -> Array:
        return self._sum(lambda h, x: h.value(x), x)

    def divergence(self, x: PyTree, y: PyTree) -> Array:
        return self._sum(lambda h, x, y: h.divergence(x, y), x, y)

    def penalty(self, x: PyTree) -> Array:
        return self._sum(lambda h, x: h.penalty(x), x)

    def to_dual(self, x: PyTree) -> PyTree:
        return self.each(lambda h, x: h.to_dual(x), x)

    def to_primal(self, w: PyTree) -> PyTree:
        return self.each(lambda h, w: h.to_primal(w), w)

    def recenter(self, w: PyTree) -> PyTree:
        return self.each(lambda h, w: h.recenter(w), w)

    def shrink(self, w: PyTree, weight: Scalar) -> PyTree:
        return self.each(lambda h, w: h.shrink(w, weight), w)

    def project(self, x: PyTree) -> PyTree:
        return self.each(lambda h, x: h.project(x), x)

    def repair(self, x: PyTree) -> PyTree:
        return self.each(lambda h, x: h.repair(x), x)

    def inset(self, x: PyTree) -> PyTree:
        return self.each(lambda h, x: h.inset(x), x)

    def prox(self, x: PyTree, sizes: PyTree) -> PyTree:
        return self.each(lambda h, x, sizes: h.prox(x, sizes), x, sizes)

    def stop_at_kinks(self, x: PyTree, origin: PyTree) -> PyTree:
        return self.each(lambda h, x, origin: h.stop_at_kinks(x, origin), x, origin)

    def pool(self, sizes: PyTree) -> PyTree:
        return self.each(lambda h, sizes: h.pool(sizes), sizes)

    def vertex(self, grad: PyTree) -> PyTree | None:
        vertex = self.each(lambda h, grad: h.vertex(grad), grad)
        return vertex if len(jax.tree.leaves(vertex)) == len(jax.tree.leaves(grad)) else None


def _pair(geometry: Geometry | None, penalty: Penalty | None) -> Geometry:
    geometry = geometry or Euclidean()
    if penalty is None:
        return geometry
    if isinstance(geometry, Euclidean) or (
        isinstance(geometry, Box) and isinstance(penalty, ElasticNet)
    ):
        return Penalized(geometry, penalty)
    raise ValueError(
        f"This penalty cannot be paired with {type(geometry).__name__.lstrip('_')}: together they "
        "have no proximal step in closed form. Any penalty works without a geometry, and l1 and "
        "elastic_net with a Box. Where x >= 0 those two are smooth, so add them to the objective."
    )


def combine(geometry: PyTree, penalty: PyTree = None) -> Geometry | None:
    """The one geometry that a `geometry` and a `penalty` argument describe; None for neither."""
    for name, tree, kind, example in (
        ("geometry", geometry, Geometry, "geometry.Simplex()"),
        ("penalty", penalty, Penalty, "penalties.l1(0.1)"),
    ):
        for part in jax.tree.leaves(tree, _is_part):
            if part is not None and not isinstance(part, kind):
                raise TypeError(
                    f"{name} must be an instance such as jax_accel.{example}, or a tree of them, "
                    f"but holds {part!r}."
                )
    if _is_part(geometry) and _is_part(penalty):
        return None if geometry is None and penalty is None else _pair(geometry, penalty)
    if _is_part(geometry):
        return Product(jax.tree.map(lambda p: _pair(geometry, p), penalty, is_leaf=_is_part))
    if _is_part(penalty):
        return Product(jax.tree.map(lambda h: _pair(h, penalty), geometry, is_leaf=_is_part))
    # One level at a time, since either tree may be the deeper one in any branch.
    parts = along_prefix(
        "geometries",
        lambda h, p: combine(h, p) or Euclidean(),
        geometry,
        penalty,
        is_leaf=lambda node: node is not geometry,
    )
    return Product(parts)
