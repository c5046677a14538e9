"""The test for success. It uses the objective alone, and nothing that a method believes.

A point passes if it is stationary, and no way down is found where curvature is negative or zero.
"""

from typing import NamedTuple

import jax.numpy as jnp
from jax import Array

from jax_accel.branching import select
from jax_accel.driver.certificate import gap_is_closed
from jax_accel.driver.local import Balance, local_model
from jax_accel.driver.minimality import look_around
from jax_accel.driver.stationarity import stationarity
from jax_accel.driver.trail import History
from jax_accel.numerics import epsilon, value_noise
from jax_accel.protocols import Problem
from jax_accel.reductions import dot, largest, some, total
from jax_accel.types import Counts, Point


class Verdict(NamedTuple):
    """The audit's findings.

    Attributes:
        converged: the point is a minimiser.
        stationary: it is stationary, at least.
        asymptote: the objective levels off here without a minimum.
        drifting: the objective has all but stopped changing, while the variables head outwards.
        improved: `better` is a lower point.
        final: `better` differs only in last digits, and no Newton step could improve on it.
        sloping: slopes far above their rounding error show a long way down to `better`.
        escaped: `better` lies down a direction that the gradient does not show.
        sagging: the floor of a curved valley is lower nearby.
        decrement: the decrease that Newton's model still promises, doubled.
        noise: the rounding error of the objective.
    """

    converged: Array
    stationary: Array
    asymptote: Array
    drifting: Array
    improved: Array
    final: Array
    sloping: Array
    escaped: Array
    sagging: Array
    better: Point
    decrement: Array
    noise: Array
    balance: Balance
    counts: Counts

    @classmethod
    def skipped(cls, problem: Problem, point: Point) -> "Verdict":
        no, zero = jnp.array(False), jnp.zeros_like(point.value)
        balance = Balance.empty(point.x, problem.geometry)
        return cls(no, no, no, no, no, no, no, no, no, point, zero, zero, balance, Counts().plus())


def audit(problem: Problem, point: Point, history: History, tol: Array, active: Array) -> Verdict:
    """Judge `point`. A `vmap` lane that is not `active` skips the inner loops."""
    start = history.start
    chart, _, balance, _, counts = local = local_model(problem, point)
    limit = active * jnp.minimum(4 * point.x.size + 10, 200 + 2 * history.steps)
    newton = stationarity(local, start, tol, limit, history.strikes)
    around = look_around(local, newton, history, active)
    certified = gap_is_closed(problem.geometry, point, start, tol, 16 * newton.grad_error)

    here, size, unit = chart.point, chart.size, newton.unit
    cleared, harmless, lost = newton.cleared
    converged = newton.holds & ~around.refuted & ~lost & certified
    clears = (
        harmless & ~converged & ~(around.lower & (around.best.value < here.value - newton.noise))
    )
    clears &= ~newton.helps | (cleared.value <= newton.better.value)
    lower = select(clears, cleared, select(around.lower, around.best, newton.better))
    better, move = chart.realize(lower), lower.x - here.x
    sloping = dot(here.grad + lower.grad, move) < -16 * dot(newton.grad_error, jnp.abs(move))
    sloping &= largest(move / unit) > epsilon(move) ** 0.5
    # A value that rises overrules them, or the method would undo the move for ever.
    sloping &= better.value <= point.value + value_noise(point.value)
    # A step that only follows noise also takes some variables outwards, but about as many inwards.
    growth = newton.step * jnp.sign(here.x) / unit
    outwards = some(growth > 1 / 1000) & (total(growth) > total(jnp.abs(growth)) / 2)
    # Far out on a tail, doubling the variables would change little beside the descent so far.
    left = dot(jnp.abs(here.grad) + balance.scale * (balance.scale * size), size)
    levelled = left < epsilon(size) ** (1 / 3) * (start.value - point.value)
    levelled &= largest(size) > 4 * jnp.maximum(largest(start.x), 1)
    # Where cancellation has left no digits, the rounding error allows a rise of any size.
    highest = point.value + jnp.where(around.drowned, 0, newton.noise)
    spent = newton.counts.plus(around.counts)
    if balance.factor is not None:
        spent = spent._replace(products=0)  # products with a Hessian that is formed call nothing
    return Verdict(
        converged=converged,
        stationary=newton.holds,
        asymptote=around.asymptote,
        drifting=~lost & (levelled | ((newton.decrement <= newton.noise) & outwards)),
        improved=(newton.helps | around.lower | clears) & (better.value <= highest),
        final=newton.final & ~(around.lower | clears),
        sloping=sloping,
        escaped=newton.holds & around.lower,
        sagging=around.sagging,
        better=better,
        decrement=newton.decrement,
        noise=newton.noise,
        balance=balance,
        counts=counts.plus(spent),
    )
