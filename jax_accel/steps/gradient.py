"""Projected gradient steps, whose mirror step uses the gradient at the query point."""

import jax.numpy as jnp
from jax import Array

from jax_accel.geometry import Geometry
from jax_accel.numerics import change, nonzero, norm
from jax_accel.protocols import Problem, Step, Trial
from jax_accel.steps.search import Attempt, first_weight, search_weight
from jax_accel.types import Counts, Point, Scalar


def _descend(problem: Problem, here: Point, size: Scalar) -> Array:
    x = here.x - jnp.asarray(size, here.x.dtype) * here.grad
    return x if problem.geometry is None else problem.geometry.project(x)


class GradientStep(Step):
    """A step of fixed size. It never calls the objective."""

    size: Scalar

    @property
    def evaluates(self) -> bool:
        return False

    def for_geometry(self, geometry: Geometry | None) -> Step:
        return self

    def take(self, problem: Problem, state: None, here: Point, active: Array) -> tuple[Trial, None]:
        return Trial(here._replace(x=_descend(problem, here, self.size)), here.grad, Counts()), None


class AdaptiveGradientStep(Step):
    """A step of size 1/L, where the state L is the curvature met along recent steps."""

    def for_geometry(self, geometry: Geometry | None) -> Step:
        return self

    def init(self, x: Array) -> Array:
        return jnp.zeros((), x.dtype)

    def take(
        self, problem: Problem, state: Array, here: Point, active: Array
    ) -> tuple[Trial, Array]:
        def attempt(weight: Array) -> Attempt:
            point = problem.objective.evaluate(_descend(problem, here, 1 / weight))
            step = point.x - here.x
            length = nonzero(norm(step))
            met = 2 * (change(here, point) - here.grad @ step) / length / length
            accepted = met <= weight
            relaxed = weight * jnp.where(met < weight / 1000, 0.25, 0.8)
            tightened = jnp.clip(jnp.nan_to_num(met, nan=jnp.inf), 2 * weight, 16 * weight)
            return Attempt(point, accepted, jnp.where(accepted, relaxed, tightened), Counts(1))

        last, used = search_weight(attempt, first_weight(state, here, 2), here, active)
        trial = Trial(
            last.point, here.grad, last.counts, last.accepted, 1 / used, 1 / last.next_weight
        )
        return trial, jnp.where(last.accepted, last.next_weight, state)
