"""A damped Newton step with a line search, for objectives whose Hessian is cheap."""

import jax.numpy as jnp
from jax import Array

from jax_accel.geometry.base import is_composite
from jax_accel.models.balance import dense_balance
from jax_accel.models.curvature import curvature_floor, damped_hessian
from jax_accel.models.face import Face, ProxFace, safe_sizes
from jax_accel.numerics import epsilon, finite_or_zero, value_noise
from jax_accel.protocols import Problem, Trial
from jax_accel.reductions import largest
from jax_accel.steps.line_search import line_search, longest_step
from jax_accel.subproblems.cholesky import cholesky_solve
from jax_accel.types import Counts, Point

_LONGEST_MOVE = 10


def newton_step(
    problem: Problem, damping: Array, here: Point, active: Array
) -> tuple[Trial, Array]:
    objective, geometry, _ = problem
    hessian = jnp.where(active, finite_or_zero(objective.hessian(here.x)), 0)
    face = Face(here)
    if geometry is not None and is_composite(geometry):
        face = ProxFace(geometry, here, safe_sizes(geometry, here, dense_balance(hessian) ** 2))
        hessian = face.restrict_matrix(hessian)
    # A start with negative curvature is far from any minimiser, so its first steps are cautious.
    retry, failed = jnp.where(damping == 0, 0.1, 0), damping < 0
    damping = jnp.maximum(jnp.abs(damping), 4 * epsilon(damping))
    scale, factor, damping = damped_hessian(hessian, curvature_floor(face), damping, retry)
    move = -cholesky_solve(factor, face.grad / scale) / scale
    eps, length, size = epsilon(scale), largest(scale * move), largest(scale * here.x)
    negligible = length < eps**0.8 * size
    if isinstance(face, ProxFace):
        move = jnp.where(failed, face.gradient_step, move)
    direction, slope = face.path(move)
    longest = longest_step(here.x, direction, _LONGEST_MOVE)
    # Along a direction without curvature, the gradient's rounding error would make each step longer
    # than the last. Such steps are cut short, and damped more unless the value falls.
    aimless = -slope < length * jnp.minimum(64 * eps * size, 16 * damping * length)
    longest = jnp.where(aimless, jnp.minimum(longest, size / length / 4), longest)
    found = line_search(objective, face, direction, slope, 0.25, active, negligible, longest)

    moved, raised = found.t > 0, 4 * damping
    if isinstance(face, ProxFace):
        # A singular face gives moves that end at a boundary at once. A negative damping asks for a
        # gradient step, which can always leave a wrong face.
        raised = jnp.where(moved, jnp.maximum(raised, jnp.sqrt(damping / found.t) / 100), -1e-3)
        moved |= ~failed
    aimless &= here.value - found.point.value <= value_noise(here.value)
    eased = jnp.where(aimless, jnp.minimum(64 * damping, eps**0.5), damping / 8)
    trial = Trial(found.point, found.point.grad, Counts(found.trials, hessians=1), moved)
    return trial, jnp.where(found.t < 0.25, jnp.minimum(raised, 1), eased)
