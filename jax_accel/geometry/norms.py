"""Powers of the Euclidean norm, on the whole space."""

import equinox as eqx
import optax
from jax import Array

from jax_accel.geometry.base import Geometry
from jax_accel.numerics import nonzero, norm
from jax_accel.types import PyTree
from jax_accel.validation import check_number


class Euclidean(Geometry):
    r"""$h(x) = \|x\|^2 / 2$, whose mirror map is the identity."""

    def value(self, x: PyTree) -> Array:
        return optax.tree.norm(x, squared=True) / 2

    def to_dual(self, x: PyTree) -> PyTree:
        return x

    def to_primal(self, w: PyTree) -> PyTree:
        return w

    def divergence(self, x: PyTree, y: PyTree) -> Array:
        return self.value(optax.tree.sub(x, y))


class Power(Geometry):
    r"""$h(x) = 2^{p-2} \|x - c\|^p / p$ for $p \ge 2$: the potential that order $p$ needs.

    The norm is over the whole tree. The center $c$ is the origin unless it is given.
    """

    p: float = eqx.field(static=True)
    center: PyTree = None

    def __check_init__(self) -> None:
        check_number("Power's p", self.p, 2, inclusive=True)

    @property
    def degree(self) -> float:
        return self.p

    def _offset(self, x: PyTree) -> PyTree:
        return x if self.center is None else optax.tree.sub(x, self.center)

    def value(self, x: PyTree) -> Array:
        return 2 ** (self.p - 2) / self.p * norm(self._offset(x)) ** self.p

    def to_dual(self, x: PyTree) -> PyTree:
        offset = self._offset(x)
        return optax.tree.scale((2 * norm(offset)) ** (self.p - 2), offset)

    def to_primal(self, w: PyTree) -> PyTree:
        offset = optax.tree.scale(nonzero(2 * norm(w)) ** ((2 - self.p) / (self.p - 1)), w)
        return offset if self.center is None else optax.tree.add(self.center, offset)
