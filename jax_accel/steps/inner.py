"""A quadratic or cubic model with a constraint or penalty, minimised by repeated steps on faces."""

from collections.abc import Callable
from typing import Any, NamedTuple

import jax.numpy as jnp
from jax import Array, lax

from jax_accel.geometry import Geometry
from jax_accel.models.face import ProxFace, safe_sizes
from jax_accel.models.objective import Objective
from jax_accel.numerics import epsilon, nonzero, norm
from jax_accel.protocols import Problem, Trial
from jax_accel.subproblems.quadratic import regularizer_gradient
from jax_accel.types import Point, Scalar, VectorMap


class Model(Objective):
    r"""$f(x) + g \cdot s + s \cdot H s / 2 + \sigma \|s\|^3 / 3$ at $x + s$, plus the penalty.

    `hessian` is the matrix, or a function that multiplies by it.
    """

    def __init__(
        self, geometry: Geometry, here: Point, hessian: Array | VectorMap, weight: Scalar = 0.0
    ) -> None:
        super().__init__(lambda x: self.value_and_grad(x)[0], here.x, geometry.penalty)  # type: ignore[arg-type]
        self.geometry, self.here, self._weight = geometry, here, weight
        self._product = hessian if callable(hessian) else hessian.__matmul__
        self._matrix = None if callable(hessian) else hessian
        self._level = here.value - geometry.penalty(here.x)

    def value_and_grad(self, x: Array) -> tuple[Array, Array]:
        step = x - self.here.x
        curved, pull = self._product(step), regularizer_gradient(step, self._weight, 3)
        rise = (self.here.grad + curved / 2 + pull / 3) @ step
        return self._level + rise, self.here.grad + curved + pull

    def _regularizer_product(self, x: Array, v: Array) -> Array:
        step = x - self.here.x
        length = norm(step)
        return self._weight * (length * v + (v @ step)[..., None] * (step / nonzero(length)))

    def hessian_product(self, x: Array) -> VectorMap:
        return lambda v: self._product(v) + self._regularizer_product(x, v)

    def hessian(self, x: Array) -> Array:
        assert self._matrix is not None
        return self._matrix + self._regularizer_product(x, jnp.eye(x.size, dtype=x.dtype))


class Solved(NamedTuple):
    point: Point  # with the model's value and gradient
    normal: Array
    evaluations: Array


def solve_model(
    model: Model,
    take: Callable[[Problem, Any, Point, Array], tuple[Trial, Any]],
    state: Any,
    diagonal: Array,
    rtol: Scalar,
    limit: Array | int,
) -> Solved:
    """Take up to `limit` steps, until the residual has fallen by `rtol` or to its rounding error.

    `diagonal` estimates that of the Hessian.
    """
    problem, start = Problem(model, model.geometry), model.here
    sizes = safe_sizes(model.geometry, start, diagonal)

    def residual(point: Point) -> Array:
        return norm(jnp.sqrt(sizes) * ProxFace(model.geometry, point, sizes).residual)

    floor = epsilon(sizes) * norm(jnp.abs(start.x) / jnp.sqrt(sizes))
    target = jnp.maximum(rtol * residual(start), floor)

    def iterate(carry: tuple[Point, Any, Array, Array, Array]) -> tuple:
        point, state, steps, evaluations, going = carry
        trial, state = take(problem, state, point, going)
        going = trial.moved & (residual(trial.point) > target) & (steps + 1 < limit)
        return trial.point, state, steps + 1, evaluations + trial.counts.gradients, going

    first = start, state, jnp.int32(0), jnp.int32(0), jnp.asarray(limit > 0)
    point, _, _, evaluations, _ = lax.while_loop(lambda carry: carry[-1], iterate, first)
    return Solved(point, ProxFace(model.geometry, point, sizes).normal, evaluations)
