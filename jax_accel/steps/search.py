"""The search for a regularisation weight that adaptive steps share."""

from collections.abc import Callable
from typing import NamedTuple

import jax.numpy as jnp
from jax import Array, lax

from jax_accel.branching import select
from jax_accel.numerics import nonzero, norm, reconcile, value_noise
from jax_accel.protocols import Problem
from jax_accel.types import Counts, Point

_MAX_TRIALS = 60


class Attempt(NamedTuple):
    """A trial point, whether it is good enough, and the weight to try after it either way."""

    point: Point
    accepted: Array
    next_weight: Array
    counts: Counts
    normal: Array | None = None


def smooth_divergence(problem: Problem, here: Point, point: Point) -> Array:
    """How far the objective at `point`, without its penalty, lies above its tangent at `here`."""
    geometry, noise, step = problem.geometry, value_noise(here.value), point.x - here.x
    rise = point.value - here.value - here.grad @ step
    if geometry is not None and geometry.penalized:
        rise -= geometry.penalty(point.x) - geometry.penalty(here.x)
        noise += value_noise(geometry.penalty(here.x))  # type: ignore[arg-type]
    return reconcile(jnp.zeros_like(noise), rise, (point.grad - here.grad) @ step / 2, noise)


def first_weight(weight: Array, here: Point, order: int) -> Array:
    """`weight` if it is set, and otherwise one for a step as long as `x`, or of 1 per variable."""
    guess = nonzero(norm(here.grad)) / jnp.maximum(norm(here.x), here.x.size**0.5) ** (order - 1)
    return jnp.where(weight > 0, weight, guess)


def search_weight(
    attempt: Callable[[Array], Attempt],
    weight: Array,
    here: Point,
    active: Array,
    normal: Array | None = None,
) -> tuple[Attempt, Array]:
    """Attempt steps until one is accepted or they vanish. Also returns the last weight tried.

    If attempts carry a normal, `normal` must be an array shaped like it.
    """

    def unfinished(carry: tuple[Attempt, Array, Array]) -> Array:
        last, _, trials = carry
        return active & ~last.accepted & (trials < _MAX_TRIALS)

    def iterate(carry: tuple[Attempt, Array, Array]) -> tuple[Attempt, Array, Array]:
        last, _, trials = carry
        new = attempt(last.next_weight)
        vanished = jnp.all(new.point.x == here.x)
        new = new._replace(accepted=new.accepted & ~vanished, counts=last.counts.plus(new.counts))
        return new, last.next_weight, jnp.where(vanished, _MAX_TRIALS, trials + 1)

    start = Attempt(here, jnp.array(False), weight, Counts().plus(), normal)
    last, used, _ = lax.while_loop(unfinished, iterate, (start, weight, jnp.int32(0)))
    point, next_weight = select(last.accepted, (last.point, last.next_weight), (here, weight))
    return last._replace(point=point, next_weight=next_weight), used
