"""The moves that a set and a penalty leave free at a point, and the smooth problem along them.

Everything comes from the geometry's `prox`. A proximal gradient step with sizes D lands on the face
where the solution is expected, and the step's Jacobian Z maps any move onto that face. With H the
objective's Hessian, the curvature there is

    K = Zᵀ H Z + (I - Z)ᵀ / D.

The second term is the bending of a curved set or penalty. It also gives the moves that leave the
face a curvature of their own, so that K is positive definite at a strict minimiser.
"""

import jax
import jax.numpy as jnp
from jax import Array

from jax_accel.geometry.base import Geometry, is_composite
from jax_accel.models.objective import Objective
from jax_accel.numerics import epsilon, held_noise, interpolate, nonzero, scatter
from jax_accel.reductions import dot, some, typical
from jax_accel.types import Point, Scalar, VectorMap


class Face:
    """The whole space, where every move is free.

    Attributes:
        grad: the gradient of the objective plus the penalty, along the face.
        noise: the rounding error of the value, beyond that of a point where the gradient vanishes.
    """

    noise: Scalar = 0.0

    def __init__(self, here: Point) -> None:
        self.here, self.grad = here, here.grad

    def restrict(self, product: VectorMap) -> VectorMap:
        """K's product, from H's."""
        return product

    def path(self, move: Array) -> tuple[Array, Array]:
        """The direction for `probe` that makes `move`, and the change predicted for all of it."""
        return move, dot(self.grad, move)

    def probe(
        self, objective: Objective, direction: Array, slope: Array, t: Array, wary: Array
    ) -> tuple[Point, Array, Array]:
        """The point at `t` along `direction`, the change that slopes imply, and the slope there.

        If `wary`, the point stops just short of any boundary.
        """
        point = objective.evaluate(self.here.x + jnp.where(t > 0, t * direction, 0))
        ahead = dot(point.grad, direction)
        return point, t * (slope + ahead) / 2, ahead

    def pair(self, direction: Array, t: Array, point: Point) -> tuple[Array, Array]:
        """The move to a `point` that `probe` found, and K times that move."""
        return t * direction, point.grad - self.here.grad


class ProxFace(Face):
    """The face that a proximal gradient step of `sizes` finds.

    Attributes:
        normal: the subgradient of the penalty and the set where that step lands.
        residual: the step, divided by minus its sizes. It vanishes just at a stationary point.
    """

    def __init__(self, geometry: Geometry, here: Point, sizes: Array, lean: Array | float = 0.0):
        self.here, self.geometry, self.sizes = here, geometry, sizes
        self.source = here.x - sizes * here.grad + lean
        self.landing, self._jacobian = jax.linearize(self.prox, self.source)
        self.normal = (self.source - self.landing) / sizes
        self.residual = here.grad + self.normal
        self.grad = self.reduce(self.residual)
        self.noise = held_noise(here)

    def prox(self, x: Array) -> Array:
        return self.geometry.prox(x, self.sizes)

    def onto(self, move: Array) -> Array:
        return self._jacobian(move)

    def reduce(self, grad: Array) -> Array:
        """The transpose of `onto`."""
        return self.onto(self.sizes * grad) / self.sizes

    def pair(self, direction: Array, t: Array, point: Point) -> tuple[Array, Array]:
        move, change = point.x - self.here.x, point.grad - self.here.grad
        return move, self.reduce(change + (move - self.onto(move)) / self.sizes)

    def restrict(self, product: VectorMap) -> VectorMap:
        def restricted(move: Array) -> Array:
            along = self.onto(move.astype(self.sizes.dtype))
            curved = self.reduce(product(along.astype(move.dtype)).astype(along.dtype))
            return (curved + (move - along) / self.sizes).astype(move.dtype)

        return restricted

    def restrict_matrix(self, hessian: Array) -> Array:
        identity = jnp.eye(len(hessian), dtype=hessian.dtype)
        curved = jax.vmap(self.reduce)(jax.vmap(self.reduce)(hessian).T)
        return curved + (identity - jax.vmap(self.onto)(identity)) / self.sizes

    @property
    def gradient_step(self) -> Array:
        """The move whose path is that of proximal gradient steps."""
        return -self.sizes * self.residual

    def path(self, move: Array) -> tuple[Array, Array]:
        # On a curved face `prox` shortens a move by Z. To first order, 3Z - 2Z² makes up for that.
        along = self.onto(move - self.gradient_step)
        leaving = dot(self.residual - self.grad, self.here.x - self.landing)
        return 3 * along - 2 * self.onto(along), dot(self.grad, move) - jnp.maximum(leaving, 0)

    def probe(
        self, objective: Objective, direction: Array, slope: Array, t: Array, wary: Array
    ) -> tuple[Point, Array, Array]:
        # Across the face the path follows the gradient. Along it, `direction` overrules that.
        here, sizes = self.here, nonzero(t) * self.sizes
        source = here.x + t * direction - sizes * here.grad
        origin = jnp.where(here.x == 0, self.landing, here.x)
        x = self.geometry.stop_at_kinks(self.geometry.prox(source, sizes), origin)
        point = objective.evaluate(
            jnp.where(t > 0, interpolate(here.x, x, jnp.where(wary, 0.99, 1)), here.x)
        )
        move = point.x - here.x
        arrival = dot(point.grad + (source - x) / sizes, move)
        ahead = jnp.where(some(move != 0), arrival / t, slope)
        return point, arrival - dot(point.grad - here.grad, move) / 2, ahead


def face_at(geometry: Geometry | None, here: Point, sizes: Array) -> Face:
    """The face at `here`, given an estimate `sizes` of the inverse of the Hessian's diagonal."""
    if geometry is None or not is_composite(geometry):
        return Face(here)
    return ProxFace(geometry, here, 1 / geometry.pool(1 / sizes))


def safe_sizes(geometry: Geometry, here: Point, diagonal: Array) -> Array:
    """Step sizes for a Hessian `diagonal`, cut so that a step does not round away the point."""
    size, slope = geometry.pool(jnp.abs(here.x)), geometry.pool(jnp.abs(here.grad))
    # A variable near zero borrows a size from the others, so that a step can still take it there.
    size = jnp.where(size > 0, jnp.maximum(size, typical(size * slope) / nonzero(slope)), 1)
    # Entries that share a size may lie on a curved face, which only a short step sees clearly.
    marks = jnp.abs(scatter(size.size, 0, size))
    alone, stiffness = geometry.pool(marks) == marks, geometry.pool(diagonal)
    reach = jnp.where(alone, 4 * size, size / 8)
    # One stiff entry among them can also make the step too short to show in their last digits.
    visible = jnp.clip(slope / (256 * epsilon(size) * size), stiffness / 1024, stiffness)
    return 1 / nonzero(jnp.where(alone, stiffness, visible) + slope / reach)
