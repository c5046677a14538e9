"""What a geometry provides."""

import abc
from collections.abc import Callable

import equinox as eqx
import jax.numpy as jnp
import optax
from jax import Array

from jax_accel.types import PyTree


class Geometry(eqx.Module):
    r"""A convex potential $h$ on a feasible set. Every method takes and returns pytrees.

    A geometry on the whole space defines `value`, `to_dual` and `to_primal`. One on a smaller set
    also overrides `constrained`, `project`, `repair` and `face`.
    """

    @property
    def constrained(self) -> bool:
        return False

    @property
    def degree(self) -> float:
        r"""The $p$ for which $D_h(x, y) \ge \|x - y\|^p / p$."""
        return 2

    @abc.abstractmethod
    def value(self, x: PyTree) -> Array:
        """The potential $h(x)$."""

    @abc.abstractmethod
    def to_dual(self, x: PyTree) -> PyTree:
        r"""The mirror map $\nabla h(x)$."""

    @abc.abstractmethod
    def to_primal(self, w: PyTree) -> PyTree:
        r"""The feasible point that maximises $\langle w, x \rangle - h(x)$."""

    def divergence(self, x: PyTree, y: PyTree) -> Array:
        r"""The Bregman divergence $h(x) - h(y) - \langle \nabla h(y), x - y \rangle$."""
        linear = optax.tree.vdot(self.to_dual(y), optax.tree.sub(x, y))
        return self.value(x) - self.value(y) - jnp.real(linear)

    def recenter(self, w: PyTree) -> PyTree:
        """A dual point with the same image as `w`, kept small where the map leaves a choice."""
        return w

    def project(self, x: PyTree) -> PyTree:
        """The feasible point nearest to `x` in the Euclidean norm."""
        return x

    def repair(self, x: PyTree) -> PyTree:
        """`x` if it is strictly feasible, and otherwise a nearby point that is."""
        return x

    def face(self, x: PyTree, grad: PyTree) -> Callable[[PyTree], PyTree]:
        """A linear map onto the moves from `x` that leave the binding constraints in place."""
        return lambda move: move


def check_geometry(geometry: object) -> None:
    if geometry is not None and not isinstance(geometry, Geometry):
        raise TypeError(
            f"geometry must be an instance such as jax_accel.geometry.Simplex(), not {geometry!r}."
        )
