"""The test for success. It uses the objective alone, and nothing that a method believes.

A point passes if it is stationary, and no way down is found where curvature is negative or zero.
"""

from typing import NamedTuple

import jax.numpy as jnp
from jax import Array

from jax_accel.branching import select, when
from jax_accel.driver.certificate import gap_is_closed
from jax_accel.driver.flatness import has_outrun, least_curvature
from jax_accel.driver.local import Balance, local_model
from jax_accel.driver.stationarity import stationarity
from jax_accel.driver.survey import Survey, survey_around
from jax_accel.numerics import epsilon, largest, nonzero, scatter
from jax_accel.protocols import Problem
from jax_accel.types import Counts, Point


class Verdict(NamedTuple):
    """The audit's findings.

    Attributes:
        converged: the point is a minimiser.
        asymptote: the objective levels off here without a minimum.
        drifting: the objective has stopped changing, but Newton's step still leads outwards.
        improved: `better` is a lower point.
        sloping: slopes far above their rounding error show a long way down to `better`.
        escaped: `better` lies down a direction that the gradient does not show.
        decrement: the decrease that Newton's model still promises, doubled.
        noise: the rounding error of the objective.
    """

    converged: Array
    asymptote: Array
    drifting: Array
    improved: Array
    sloping: Array
    escaped: Array
    better: Point
    decrement: Array
    noise: Array
    balance: Balance
    counts: Counts

    @classmethod
    def skipped(cls, problem: Problem, point: Point) -> "Verdict":
        no, zero = jnp.array(False), jnp.zeros_like(point.value)
        balance = Balance.empty(point.x, problem.geometry)
        return cls(no, no, no, no, no, no, point, zero, zero, balance, Counts().plus())


def audit(
    problem: Problem,
    point: Point,
    start: Point,
    tol: Array,
    steps: Array,
    strikes: Array,
    active: Array,
) -> Verdict:
    """Judge `point`, reached from `start`. `steps`, the work done so far, bounds the effort.

    A `vmap` lane that is not `active` skips the inner loops.
    """
    chart, product, balance, _, counts = local = local_model(problem, point)
    limit = active * jnp.minimum(4 * point.x.size + 10, 200 + 2 * steps)
    newton = stationarity(local, start, tol, limit, strikes)
    here, size, unit, step = chart.point, chart.size, newton.unit, newton.step
    stationary, unmodelled = newton.holds, newton.rounding.unmodelled

    travel = here.x - start.x
    doubt = least_curvature(
        product, balance, travel, unit, jnp.where(active & stationary, steps, -1)
    )
    # A variable without usable curvature is tried along the way it came, or towards the origin.
    jitter = scatter(unit.size, 201, unit)
    retrace = jnp.where(here.x == 0, jitter, jnp.sign(here.x) * unit * jnp.abs(jitter))
    retrace = jnp.where(jnp.abs(travel) > size / 64, travel, retrace)
    retrace = jnp.where(unmodelled & chart.free & ~doubt.negative, retrace, 0)
    direction = jnp.where(stationary, doubt.direction + retrace, step / largest(step / unit))
    surveyed = active & jnp.any(direction != 0) & (stationary | ~newton.helps | newton.concave)
    noise = newton.noise + stationary * newton.decrement
    slope_noise = newton.grad_error + stationary * jnp.abs(here.grad)
    blank = jnp.where(stationary & chart.free & newton.rounding.underflowed, unit, 0)
    line = when(
        surveyed,
        lambda _: survey_around(chart, direction, blank, noise, slope_noise, surveyed),
        Survey.skipped(here),
    )

    growth, flat = size / (jnp.abs(start.x) + 1), doubt.direction * nonzero(balance.scale)
    asymptote = line.asymptote | has_outrun(
        newton.rounding, here.value, growth, flat, line.level, stationary
    )
    refuted = line.lower | asymptote | (doubt.negative & line.cramped)
    # With no slope and no curvature in any variable, nothing tells a minimum from a plateau.
    refuted |= line.level & jnp.all(balance.scale == 0)
    refuted |= ~gap_is_closed(problem.geometry, point, start, tol, 16 * newton.grad_error)

    lower = select(line.lower, line.best, newton.better)
    better, move = chart.realize(lower), lower.x - here.x
    sloping = (here.grad + lower.grad) @ move < -16 * newton.grad_error @ jnp.abs(move)
    sloping &= largest(move / unit) > epsilon(move) ** 0.5
    outwards = jnp.any(step * jnp.sign(here.x) > unit / 1000)
    # Products with a Hessian that has been formed call nothing.
    products = newton.counts.products + doubt.products if balance.factor is None else 0
    return Verdict(
        converged=stationary & ~refuted,
        asymptote=asymptote,
        drifting=(newton.decrement <= newton.noise) & outwards,
        improved=(newton.helps | line.lower) & (better.value <= point.value + newton.noise),
        sloping=sloping,
        escaped=stationary & line.lower,
        better=better,
        decrement=newton.decrement,
        noise=newton.noise,
        balance=balance,
        counts=counts.plus(Counts(newton.counts.gradients + line.evaluations, products=products)),
    )
