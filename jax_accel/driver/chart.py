"""A problem near one point, as a smooth function of moves from it. That is all the audit sees."""

import jax.numpy as jnp
from jax import Array

from jax_accel.branching import select
from jax_accel.models.face import ProxFace
from jax_accel.numerics import epsilon, finite_or_zero, nonzero, scatter, tiny
from jax_accel.protocols import Problem
from jax_accel.reductions import dot, typical
from jax_accel.types import Point, VectorMap


class Chart:
    """The objective itself, where there is no constraint or penalty.

    Attributes:
        point: the point, with the chart's gradient.
        free: the variables that can move.
        size: the size by which to judge each variable's error.
        slack: the error in each variable that the constraint or penalty rounds away.
    """

    free: Array | bool = True
    slack: Array | float = 0.0

    def __init__(self, problem: Problem, point: Point, product: VectorMap) -> None:
        self._problem, self._product, self.point = problem, product, point
        self.size = jnp.abs(point.x)

    def _evaluate(self, x: Array) -> Point:
        objective, geometry, _ = self._problem
        if geometry is None or not geometry.open:
            return objective.evaluate(x)
        inside = jnp.isfinite(geometry.value(x))
        point = objective.evaluate(jnp.where(inside, x, self.point.x))
        return select(inside, point, Point(x, point.value + jnp.inf, point.grad * jnp.nan))

    def evaluate(self, move: Array) -> Point:
        return self._evaluate(self.point.x + move)

    def mismatch(self, move: Array) -> tuple[Array, Array]:
        """What the quadratic model fails to predict of the value and gradient after `move`."""
        return self._mismatch(self.point, self.evaluate(move), 0)

    def own_error(self) -> Array | float:
        """The rounding error that the chart itself adds to the gradient."""
        return 0.0

    def _mismatch(self, start: Point, end: Point, normal: Array | int) -> tuple[Array, Array]:
        move = end.x - start.x
        rise = dot((start.grad + end.grad) / 2 + normal, move)
        return end.value - start.value - rise, end.grad - start.grad - self._product(move)

    def realize(self, point: Point) -> Point:
        """The problem's own point that a point of the chart stands for."""
        geometry = self._problem.geometry
        if geometry is None or not geometry.open:
            return point
        # The mirror map may keep to a smaller set than the one where the potential is finite.
        return self._evaluate(geometry.to_primal(geometry.to_dual(point.x)))


class FaceChart(Chart):
    """Moves of the input to `prox`, so that every point is feasible (Robinson's normal map).

    The gradient is zero just where the problem is stationary, whatever the face, and its Jacobian
    is the face's curvature K. A move across the face counts as a rise, though `prox` undoes it.
    """

    def __init__(self, problem: Problem, point: Point, product: VectorMap, sizes: Array) -> None:
        geometry = problem.geometry
        assert geometry is not None
        self._jitter = jitter = scatter(point.x.size, 0, point.x)
        # A constraint that is met but not pressed on must count as free, or a maximum on the
        # boundary would pass. A user's projection may have any derivative there, so lean inwards.
        source = point.x - sizes * point.grad
        shake = jitter * (16 * epsilon(source) * jnp.abs(source) + tiny(source) ** 0.5)
        shaken = geometry.prox(source + shake, sizes) + geometry.prox(source - shake, sizes)
        lean = shaken / 2 - geometry.prox(source, sizes)
        self.face = face = ProxFace(geometry, point, sizes, lean)

        self.free = (face.onto(sizes * jitter) != 0) | (face.landing != point.x)
        self.size = jnp.maximum(jnp.abs(point.x), geometry.pool(jnp.abs(point.x)))
        # No step can set a normal more finely than the last digits of the input to `prox`.
        last_digits = (4 * epsilon(source) * jnp.abs(source) + jnp.abs(lean)) / sizes
        self._coarseness = jnp.where(self.free & (face.normal != 0), last_digits, 0)
        correction = jnp.clip(_sharp_normal(face) - face.normal, -last_digits, last_digits)
        residual = face.residual + finite_or_zero(correction)
        self.point = point._replace(grad=jnp.where(self.free, residual, 0))
        force = jnp.abs(face.normal)
        rounded = epsilon(source) * typical(force * jnp.abs(point.x)) / nonzero(force)
        self.slack = jnp.where(force > typical(force) / 16, rounded, 0)
        self._problem, self._product = problem, product
        # The input whose image is the point itself, moved onto the face if it is not there yet.
        self._source = face.source + face.onto(point.x - face.landing)
        self._origin, self._normal = self._land(jnp.zeros_like(source))

    def _land(self, move: Array) -> tuple[Point, Array]:
        source = self._source + jnp.where(self.free, move, 0)
        x = self.face.prox(source)
        return self._evaluate(x), (source - x) / self.face.sizes

    def evaluate(self, move: Array) -> Point:
        here, origin = self.point, self._origin
        point, normal = self._land(move)
        grad = here.grad + self.face.reduce(point.grad - origin.grad) + (normal - self._normal)
        grad = jnp.where(self.free, grad, move / self.face.sizes)
        return Point(here.x + move, here.value + (point.value - origin.value), grad)

    def mismatch(self, move: Array) -> tuple[Array, Array]:
        # A nudge may cross a weak constraint, so the objective and `prox` are measured apart.
        value, grad = self._mismatch(self._origin, *self._land(move))
        return value, jnp.where(self.free, self.face.reduce(grad), 0)

    def own_error(self) -> Array:
        source = self._source * (1 + 2 * epsilon(self.size) * jnp.sign(self._jitter))
        normal = (source - self.face.prox(source)) / self.face.sizes
        return jnp.where(self.free, jnp.abs(normal - self._normal), 0) + self._coarseness

    def realize(self, point: Point) -> Point:
        return super().realize(self._land(point.x - self.point.x)[0])


def _sharp_normal(face: ProxFace) -> Array:
    """The face's normal without the rounding error of x, which would pass for a slope where flat.

    A far longer step along the normal lands at the same point, and divides that error by more.
    """
    sizes = face.sizes / epsilon(face.sizes) ** 0.5
    source = face.landing + sizes * face.normal
    return (source - face.geometry.prox(source, sizes)) / sizes
