"""The test for success. It uses the objective alone, and nothing that a method believes.

A point passes if it is stationary and no direction of negative or zero curvature leads downhill.
"""

from typing import NamedTuple

import jax.numpy as jnp
from jax import Array

from jax_accel.driver.certificate import gap_is_closed
from jax_accel.driver.flatness import follows_ravine, hides_slope, least_curvature
from jax_accel.driver.local import Balance, local_model
from jax_accel.driver.stationarity import stationarity
from jax_accel.driver.survey import Survey, survey
from jax_accel.numerics import epsilon, largest, nonzero, scatter, select, tiny, when
from jax_accel.protocols import Problem
from jax_accel.types import Counts, Point

# Growth of a variable beyond this factor, along a flat valley, is taken as running away.
_FAR = 1e6
# Following a curved ravine takes more steps than this.
_CRAWL = 50


class Verdict(NamedTuple):
    """The audit's findings.

    Attributes:
        converged: the point is a minimiser.
        asymptote: the objective levels off here without a minimum.
        drifting: the objective has stopped changing, but Newton's step still leads outwards.
        improved: `better` is a lower point.
        escaped: `better` lies down a direction that the gradient does not show.
        decrement: the decrease that Newton's model still promises, doubled.
        noise: the rounding error of the objective.
    """

    converged: Array
    asymptote: Array
    drifting: Array
    improved: Array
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
        return cls(no, no, no, no, no, point, zero, zero, balance, Counts().plus())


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
    chart, product, balance, counts = local_model(problem, point)
    limit = active * jnp.minimum(4 * point.x.size + 10, 200 + 2 * steps)
    newton = stationarity(chart, product, balance, start, tol, limit, strikes)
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
    surveyed = active & jnp.any(direction != 0) & (stationary | ~newton.helps)
    noise = newton.noise + stationary * newton.decrement
    slope_noise = newton.grad_error + stationary * jnp.abs(here.grad)
    line = when(
        surveyed,
        lambda _: survey(chart, direction, noise, slope_noise, surveyed),
        Survey.skipped(here),
    )

    growth = size / (jnp.abs(start.x) + 1)
    asymptote = line.asymptote | jnp.any(unmodelled & (epsilon(size) * growth > 1))
    asymptote |= line.level & jnp.any(unmodelled & (growth > _FAR**0.5))
    # Near underflow a tail has no slope or curvature left to survey.
    asymptote |= stationary & jnp.any((balance.scale < tiny(size) ** 0.35) & (growth > _FAR))
    flat = doubt.direction * nonzero(balance.scale)
    asymptote |= ~line.level & follows_ravine(flat, growth > _FAR)
    refuted = line.lower | asymptote | (doubt.negative & line.cramped)
    # With no slope and no curvature in any variable, nothing tells a minimum from a plateau.
    refuted |= line.level & jnp.all(balance.scale == 0)
    # A straight, level valley also leaves a long Newton step, but one that changes nothing.
    straight = jnp.any(doubt.direction != 0) & (newton.better.value <= here.value + newton.noise)
    crawled = ~newton.within_tol & (~straight | (strikes > 0)) & (steps > _CRAWL)
    refuted |= crawled & hides_slope(newton.rounding, step, size)
    refuted |= ~gap_is_closed(problem.geometry, point, start, tol, 16 * newton.grad_error)

    better = chart.realize(select(line.lower, line.best, newton.better))
    outwards = jnp.any(step * jnp.sign(here.x) > unit / 1000)
    # Products with a Hessian that has been formed call nothing.
    products = newton.counts.products + doubt.products if balance.factor is None else 0
    return Verdict(
        converged=stationary & ~refuted,
        asymptote=asymptote,
        drifting=(newton.decrement <= newton.noise) & outwards,
        improved=(newton.helps | line.lower) & (better.value <= point.value + newton.noise),
        escaped=stationary & line.lower,
        better=better,
        decrement=newton.decrement,
        noise=newton.noise,
        balance=balance,
        counts=counts.plus(Counts(newton.counts.gradients + line.evaluations, products=products)),
    )
