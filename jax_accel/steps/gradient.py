"""Proximal gradient steps, whose mirror step uses the gradient at the query point."""

import jax.numpy as jnp
from jax import Array

from jax_accel.geometry.base import Geometry, is_composite
from jax_accel.numerics import nonzero, norm
from jax_accel.protocols import Problem, Step, Trial
from jax_accel.steps.bregman import AdaptiveBregmanStep, BregmanStep
from jax_accel.steps.search import Attempt, first_weight, search_weight, smooth_divergence
from jax_accel.types import Counts, Point, Scalar


def _descend(problem: Problem, here: Point, size: Scalar) -> tuple[Array, Array | None]:
    """Where the step lands, and the subgradient there of any penalty and constraint."""
    sizes = jnp.full_like(here.x, size)
    x = here.x - sizes * here.grad
    if problem.geometry is None or not is_composite(problem.geometry):
        return x, None
    landing = problem.geometry.prox(x, sizes)
    return landing, (x - landing) / sizes


class GradientStep(Step):
    """A step of fixed size. It never calls the objective."""

    size: Scalar

    @property
    def evaluates(self) -> bool:
        return False

    def for_geometry(self, geometry: Geometry | None) -> Step:
        return BregmanStep() if geometry is not None and geometry.relative else self

    def take(self, problem: Problem, state: None, here: Point, active: Array) -> tuple[Trial, None]:
        x, _ = _descend(problem, here, self.size)
        return Trial(here._replace(x=x), here.grad, Counts()), None


class AdaptiveGradientStep(Step):
    """A step of size 1/L, where the state L is the curvature met along recent steps."""

    def for_geometry(self, geometry: Geometry | None) -> Step:
        return AdaptiveBregmanStep() if geometry is not None and geometry.relative else self

    def init(self, x: Array) -> Array:
        return jnp.zeros((), x.dtype)

    def take(
        self, problem: Problem, state: Array, here: Point, active: Array
    ) -> tuple[Trial, Array]:
        def attempt(weight: Array) -> Attempt:
            x, normal = _descend(problem, here, 1 / weight)
            point = problem.objective.evaluate(x)
            length = nonzero(norm(x - here.x))
            met = 2 * smooth_divergence(problem, here, point) / length / length
            accepted = met <= weight
            relaxed = weight * jnp.where(met < weight / 1000, 0.25, 0.8)
            tightened = jnp.clip(jnp.nan_to_num(met, nan=jnp.inf), 2 * weight, 16 * weight)
            weight = jnp.where(accepted, relaxed, tightened)
            return Attempt(point, accepted, weight, Counts(1), normal)

        normal = -here.grad if is_composite(problem.geometry) else None
        last, used = search_weight(attempt, first_weight(state, here, 2), here, active, normal)
        credits = 1 / used, 1 / last.next_weight
        trial = Trial(last.point, here.grad, last.counts, last.accepted, *credits, last.normal)
        return trial, jnp.where(last.accepted, last.next_weight, state)
