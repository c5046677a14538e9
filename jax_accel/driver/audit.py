"""The test for success. It uses the objective alone, and nothing that a method believes.

A point passes if it is stationary and no direction of negative or zero curvature leads downhill.
It is stationary if the Newton step is within tolerance in every variable, or if both the gradient
and the decrease that it promises are within their measured rounding errors.
"""

from typing import NamedTuple

import jax.numpy as jnp
from jax import Array, lax

from jax_accel.driver.certificate import gap_is_closed
from jax_accel.driver.chart import FaceChart
from jax_accel.driver.flatness import follows_ravine, least_curvature
from jax_accel.driver.local import Balance, local_model
from jax_accel.driver.rounding import NOISE_PROBES, collapse_ratio, measure_rounding
from jax_accel.driver.survey import Survey, survey
from jax_accel.numerics import (
    change,
    epsilon,
    largest,
    nonzero,
    scatter,
    select,
    typical,
    value_noise,
    when,
)
from jax_accel.protocols import Problem
from jax_accel.types import Counts, Point

# Growth of a variable beyond this factor, along a flat valley, is taken as running away.
_FAR = 1e6
# Following a curved ravine takes more steps than this.
_CRAWL = 50
# Curvature that overstates a change in slope by this factor belongs to a barrier.
_MISJUDGED = 1e3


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

    Each of the `strikes`, an audit in a row that saw no progress, is evidence that the gradient's
    rounding error is larger than measured, and doubles the allowance for it.

    A `vmap` lane that is not `active` skips the inner loops.
    """
    chart, product, balance, counts = local_model(problem, point)
    here, size, eps = chart.point, chart.size, epsilon(point.x)
    live, scale = balance.scale > 0, nonzero(balance.scale)
    unit = jnp.maximum(jnp.maximum(size, jnp.abs(start.x)), 1)
    rounding = measure_rounding(chart, product, balance.scale, start)

    # A variable whose optimum is 0 has no size of its own. It borrows one from the others, through
    # the curvature, or from the start if all are 0.
    fine = jnp.maximum(tol**2, 4 * eps)
    borrowed = fine * (typical(balance.scale * size) + eps * typical(balance.scale * start.x))
    borrowed += 8 * typical(jnp.where(live, rounding.grad / scale, 0))
    own = jnp.where(start.x == 0, unit, jnp.maximum(size, jnp.abs(start.x)))
    slack = jnp.minimum(borrowed / scale + chart.slack, tol * own / 8)
    evaluation_error = 4 * rounding.grad + balance.scale * (balance.scale * slack)
    # Float64 has digits to spare. Float32 needs a step that is exact below the gradient's noise.
    spare, margin = (16, 2) if eps < 1e-10 else (1, 8)
    # A boundary cuts steps short, which leaves part of their error behind.
    grad_error = (
        4 if isinstance(chart, FaceChart) else 1
    ) * spare * 4 * eps * rounding.stiffness + evaluation_error

    # The residual must be far below tol, or a flat direction could hide behind a stiff one.
    target = (spare * fine * rounding.stiffness + evaluation_error) / scale
    newton = balance.solve(
        product,
        -here.grad / scale,
        lambda step, residual: jnp.all(jnp.abs(residual) <= target / margin) & jnp.any(step != 0),
        active * jnp.minimum(4 * here.x.size + 10, 200 + 2 * steps),
    )
    solved = jnp.all(jnp.abs(newton.residual) <= target)
    balanced_grad = jnp.where(live, here.grad / scale, 0)
    descent = -balance.precondition(balanced_grad)
    decrement = jnp.maximum(-balanced_grad @ newton.x, -balanced_grad @ descent)
    step = jnp.where(jnp.any(newton.x != 0), newton.x, descent) / scale
    quiet = jnp.abs(here.grad) <= grad_error * 2 ** strikes.astype(size.dtype)
    step = jnp.clip(jnp.where(live | quiet, step, -jnp.sign(here.grad) * unit), -unit, unit)

    # Beside a barrier the Newton step is tiny though the minimiser is far. So the slope must also
    # have turned upwards by the edge of the tolerance.
    used = largest(step / nonzero(tol * size + slack))
    # A variable that has sunk far towards a barrier at zero, and is pulled back, is lifted.
    pulled = -here.grad * jnp.sign(here.x) > scale * (scale * size) / _MISJUDGED
    lift = jnp.where(pulled & (size < tol * unit / 8), jnp.sign(here.x) * tol * unit / 8, 0)
    moves = jnp.stack([step, step / nonzero(used), lift])
    at_step, at_edge, lifted = _unstack(lax.map(chart.evaluate, moves))
    pull = -lifted.grad * jnp.sign(lift)
    stranded = (pull > 0) & (scale * (scale * jnp.abs(lift)) > _MISJUDGED * pull)
    # At a degenerate minimum the step covers only part of the error: a third, for a quartic.
    within_tol = solved & jnp.all(live | quiet) & (used <= 1 / 4) & ~(at_edge.grad @ step < 0)
    noise = rounding.value + grad_error @ (4 * eps * size + slack)
    # Near a degenerate minimum at the origin the value is exact, so its noise sets no floor.
    collapsed = largest(size) < collapse_ratio(size) * largest(start.x)
    collapsed &= typical(scale * size) < collapse_ratio(size) * typical(scale * start.x)
    # Along a flat direction, the chart's own rounding passes for a slope.
    spent = decrement <= 16 * noise + jnp.sum((chart.coarseness / scale) ** 2) / (16 * eps)
    # Whatever the noise seems to be, a long step that lowers the value as predicted disproves it.
    drop = here.value - at_step.value
    descending = (drop > decrement / 4) & (drop > 4 * value_noise(here.value)) & ~collapsed
    descending &= jnp.any((jnp.abs(step) > size / 100) & (size > tol * own))
    at_floor = rounding.interior & jnp.all(quiet) & (spent | collapsed) & ~descending
    stationary = within_tol | at_floor
    stationary &= ~jnp.any(stranded)
    noise = 8 * jnp.where(descending, jnp.minimum(noise, drop / 16), noise) + value_noise(
        here.value
    )
    newton_helps = (~stationary | (used > 1 / 4)) & (change(here, at_step, noise) < 0)

    travel = here.x - start.x
    doubt = least_curvature(
        product, balance, travel, unit, jnp.where(active & stationary, steps, -1)
    )
    # A variable without usable curvature is tried along the way it came, or towards the origin.
    jitter = scatter(unit.size, 201, unit)
    retrace = jnp.where(here.x == 0, jitter, jnp.sign(here.x) * unit * jnp.abs(jitter))
    retrace = jnp.where(jnp.abs(travel) > size / 64, travel, retrace)
    retrace = jnp.where(rounding.unmodelled & chart.free & ~doubt.negative, retrace, 0)
    direction = jnp.where(stationary, doubt.direction + retrace, step / largest(step / unit))
    surveyed = active & jnp.any(direction != 0) & (stationary | ~newton_helps)
    line = when(
        surveyed,
        lambda _: survey(
            chart,
            direction,
            noise + stationary * decrement,
            grad_error + stationary * jnp.abs(here.grad),
            surveyed,
        ),
        Survey.skipped(here),
    )
    # With no slope and no curvature in any variable, nothing tells a minimum from a plateau.
    plateau = line.level & ~jnp.any(live)
    growth = size / (jnp.abs(start.x) + 1)
    asymptote = line.asymptote | jnp.any(rounding.unmodelled & (eps * growth > 1))
    asymptote |= line.level & jnp.any(rounding.unmodelled & (growth > _FAR**0.5))
    # In a ravine that narrows for ever, the last digits of one variable come to hide the slope of
    # another, which has grown and is still far from pinned down.
    hidden = rounding.unmodelled & (rounding.grad <= 16 * eps * rounding.stiffness)
    hidden &= (
        (size > jnp.maximum(jnp.abs(start.x), 16))
        & jnp.all(doubt.direction == 0)
        & (steps > _CRAWL)
    )
    asymptote |= (
        stationary & ~within_tol & jnp.any(hidden & (jnp.abs(step) > eps ** (1 / 3) * size))
    )
    asymptote |= ~line.level & follows_ravine(doubt.direction * scale, growth > _FAR)
    refuted = line.lower | asymptote | plateau | (doubt.negative & line.cramped)
    products = 2 * NOISE_PROBES + newton.products + doubt.products if balance.factor is None else 0
    certified = gap_is_closed(problem.geometry, point, start, tol, 16 * grad_error)
    better = select(line.lower, line.best, at_step)
    if isinstance(chart, FaceChart):
        better = better._replace(x=better.x + jnp.where(stranded, lift, 0))
        newton_helps |= jnp.any(stranded)
    better = chart.realize(better)
    return Verdict(
        converged=stationary & ~refuted & certified,
        asymptote=asymptote,
        drifting=(decrement <= noise) & jnp.any(step * jnp.sign(here.x) > unit / 1000),
        improved=(newton_helps | line.lower) & (better.value <= point.value + noise),
        escaped=stationary & line.lower,
        better=better,
        decrement=decrement,
        noise=noise,
        balance=balance,
        counts=counts.plus(Counts(NOISE_PROBES + len(moves) + line.evaluations, products=products)),
    )


def _unstack(points: Point) -> list[Point]:
    return [Point(*fields) for fields in zip(*points, strict=True)]
