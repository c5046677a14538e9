"""What a geometry provides."""

import abc

import equinox as eqx
import jax
import jax.numpy as jnp
import optax
from jax import Array

from jax_accel.trees import pooled
from jax_accel.types import PyTree, Scalar


class Geometry(eqx.Module):
    r"""A convex potential $h$ on a feasible set. Every method takes and returns pytrees.

    A geometry on the whole space defines `value`, `to_dual` and `to_primal`. One on a smaller set
    also overrides `constrained` and `project`, and `repair` if $h$ is steep at the boundary. The
    rest is optional.
    """

    @property
    def constrained(self) -> bool:
        """Whether `project` does anything."""
        return False

    @property
    def penalized(self) -> bool:
        """Whether `penalty` is anything but zero."""
        return False

    @property
    def relative(self) -> bool:
        r"""Whether steps must be measured by $D_h$ alone.

        False promises that $D_h(x, y) \ge \|x - y\|^p / p$ in the Euclidean norm, for $p$ =
        `degree`. That allows projected gradient steps, which reach the boundary exactly.
        """
        return self.degree == 2

    @property
    def open(self) -> bool:
        """Whether the set may have an edge that only `value`, by not being finite, reveals."""
        return self.relative and not self.constrained

    @property
    def degree(self) -> float:
        """The order of the methods that the potential suits."""
        return 2

    @abc.abstractmethod
    def value(self, x: PyTree) -> Array:
        """The potential $h(x)$."""

    @abc.abstractmethod
    def to_dual(self, x: PyTree) -> PyTree:
        r"""The mirror map $\nabla h(x)$."""

    @abc.abstractmethod
    def to_primal(self, w: PyTree) -> PyTree:
        r"""The feasible point that maximises $\langle w, x \rangle - h(x)$, or NaN if none does."""

    def divergence(self, x: PyTree, y: PyTree) -> Array:
        r"""The Bregman divergence $h(x) - h(y) - \langle \nabla h(y), x - y \rangle$."""
        linear = optax.tree.vdot(self.to_dual(y), optax.tree.sub(x, y))
        return self.value(x) - self.value(y) - jnp.real(linear)

    def recenter(self, w: PyTree) -> PyTree:
        """A dual point with the same image as `w`, kept small where the map leaves a choice."""
        return w

    def shrink(self, w: PyTree, weight: Scalar) -> PyTree:
        """The dual point `w` after the penalty's share of a mirror step of `weight`."""
        return w

    def project(self, x: PyTree) -> PyTree:
        """The feasible point nearest to `x` in the Euclidean norm."""
        return x

    def repair(self, x: PyTree) -> PyTree:
        """`x` if the mirror map is finite there, and otherwise a nearby point where it is."""
        return self.project(x)

    def inset(self, x: PyTree) -> PyTree:
        """A point to try in place of the repaired `x`, if the objective is not finite there."""
        return x

    def penalty(self, x: PyTree) -> Scalar:
        return 0.0

    def prox(self, x: PyTree, sizes: PyTree) -> PyTree:
        r"""The feasible $z$ that minimises $\sum_i (z_i - x_i)^2 / 2 t_i$ plus the penalty.

        The step `sizes` $t$ are shaped like `x`, and come from `pool`. The Jacobian in `x` is what
        tells the solver which moves are free.
        """
        return self.project(x)

    def stop_at_kinks(self, x: PyTree, origin: PyTree) -> PyTree:
        """`x`, cut short wherever the way from `origin` crosses a kink of the penalty."""
        return x

    def pool(self, sizes: PyTree) -> PyTree:
        """`sizes`, averaged over each group of entries that `prox` must treat alike."""
        return pooled(sizes) if self.constrained else sizes

    def vertex(self, grad: PyTree) -> PyTree | None:
        r"""The feasible $v$ that minimises $\langle g, v \rangle$ plus the penalty, if known."""
        return None


class EuclideanSet(Geometry):
    r"""$h(x) = \|x\|^2 / 2$ on a convex set, whose mirror step is a projection."""

    @property
    def relative(self) -> bool:
        return False

    def value(self, x: PyTree) -> Array:
        return optax.tree.norm(x, squared=True) / 2

    def to_dual(self, x: PyTree) -> PyTree:
        return x

    def to_primal(self, w: PyTree) -> PyTree:
        return self.project(w)

    def recenter(self, w: PyTree) -> PyTree:
        return self.project(w)

    def divergence(self, x: PyTree, y: PyTree) -> Array:
        return self.value(optax.tree.sub(x, y))


def is_composite(geometry: Geometry | None) -> bool:
    """Whether there is a constraint or a penalty, so that steps go through `prox`."""
    return geometry is not None and (geometry.constrained or geometry.penalized)


def frank_wolfe_gap(geometry: Geometry, x: PyTree, grad: PyTree) -> Array | None:
    """The most that the linearised objective can fall. For a convex one it bounds the error."""
    vertex = geometry.vertex(grad)
    if vertex is None:
        return None
    linear = jnp.real(optax.tree.vdot(grad, optax.tree.sub(x, vertex)))
    gap = linear + geometry.penalty(x) - geometry.penalty(vertex)
    bounded = jnp.stack([jnp.all(~jnp.isinf(leaf)) for leaf in jax.tree.leaves(vertex)])
    return jnp.where(jnp.all(bounded), jnp.maximum(gap, 0), jnp.inf)
