"""Buying a Hessian under a constraint or penalty: first find the face on which it will serve."""

import jax.numpy as jnp
from jax import Array

from jax_accel.models.balance import dense_balance
from jax_accel.models.face import ProxFace, safe_sizes
from jax_accel.numerics import change, finite_or_zero, interpolate
from jax_accel.protocols import Problem
from jax_accel.steps.inner import Model, solve_model
from jax_accel.steps.newton import newton_step
from jax_accel.steps.search import Attempt, search_weight
from jax_accel.types import Counts, Point

# What finding the face usually costs, and the most that it may, in factorisations.
TYPICAL_FACTORISATIONS, _MAX_FACTORISATIONS = 10, 60
_RTOL = 1e-4


def proximal_newton(
    problem: Problem, here: Point, hessian: Array, damping: float, active: Array
) -> tuple[Point, Array, Counts]:
    """Move towards the quadratic model's minimiser.

    Returns:
        The point reached, the curvature on the minimiser's face, and the evaluations spent.
    """
    geometry = problem.geometry
    assert geometry is not None
    hessian = finite_or_zero(hessian)
    diagonal = dense_balance(hessian) ** 2
    hessian += jnp.diag(damping * diagonal)
    model, limit = Model(geometry, here, hessian), active * _MAX_FACTORISATIONS
    goal, normal, _ = solve_model(model, newton_step, 0 * here.value, diagonal, _RTOL, limit)

    def attempt(weight: Array) -> Attempt:
        point = problem.objective.evaluate(interpolate(here.x, goal.x, 1 / weight))
        # The objective may be infinite on the boundary alone.
        factor = jnp.where((weight == 1) & ~point.finite, 1.01, 4)
        return Attempt(point, change(here, point, normal=normal) <= 0, factor * weight, Counts(1))

    found, _ = search_weight(attempt, jnp.ones_like(here.value), here, active)
    face = ProxFace(geometry, goal, safe_sizes(geometry, goal, diagonal))
    return found.point, face.restrict_matrix(hessian), found.counts
