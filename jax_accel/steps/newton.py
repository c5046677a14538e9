"""A damped Newton step with a line search, for objectives whose Hessian is cheap."""

import jax.numpy as jnp
from jax import Array

from jax_accel.models.curvature import factored
from jax_accel.models.objective import Objective
from jax_accel.numerics import epsilon
from jax_accel.protocols import Trial
from jax_accel.steps.line_search import line_search
from jax_accel.types import Counts, Point


def next_damping(damping: Array, t: Array) -> Array:
    """Damp more after a step that had to be cut to `t` of its length, and less after a full one."""
    return jnp.where(t < 0.25, jnp.minimum(4 * damping, 1), damping / 16)


def newton_step(
    objective: Objective, damping: Array, here: Point, active: Array
) -> tuple[Trial, Array]:
    hessian = jnp.where(active, objective.hessian(here.x), 0)
    damping = jnp.maximum(damping, 4 * epsilon(damping))
    curvature, damping = factored(hessian, here.x, here.grad, damping)
    direction = -jnp.where(curvature.usable, curvature.solve(here.grad), here.grad)
    found = line_search(objective, here, direction, here.grad @ direction, 0.25, active)
    trial = Trial(found.point, found.point.grad, Counts(found.count, hessians=1), found.t > 0)
    return trial, next_damping(damping, found.t)
