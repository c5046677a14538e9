"""The test for success. It uses the objective alone, and nothing that a method believes.

A point passes if it is stationary and no direction of negative or zero curvature leads downhill.
It is stationary if the Newton step is within tolerance in every variable, or if both the gradient
and the decrease that it promises are within their measured rounding errors.
"""

from typing import NamedTuple

import jax.numpy as jnp
from jax import Array, lax

from jax_accel.driver.local import Balance, Face, local_curvature
from jax_accel.driver.survey import Survey, survey
from jax_accel.numerics import (
    change,
    epsilon,
    largest,
    nonzero,
    scatter,
    select,
    tiny,
    typical,
    value_noise,
    when,
)
from jax_accel.protocols import Problem, is_constrained
from jax_accel.types import Counts, Point, VectorMap

_NOISE_PROBES = 4
_FAR = 1e6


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
    def skipped(cls, point: Point) -> "Verdict":
        no, zero = jnp.array(False), jnp.zeros_like(point.value)
        return cls(no, no, no, no, no, point, zero, zero, Balance.empty(point.x), Counts().plus())


class _Rounding(NamedTuple):
    value: Array
    grad: Array  # the error of evaluating the gradient
    stiffness: Array  # |H| |x|: how the gradient responds to relative errors in x
    unmodelled: Array  # the variables whose curvature predicted next to nothing
    interior: Array  # whether the objective is finite all around


def _measure_rounding(
    face: Face, product: VectorMap, scale: Array, size: Array, start: Point
) -> _Rounding:
    """Nudge the point, and take as rounding whatever the quadratic model fails to predict."""
    here, eps = face.point, epsilon(size)
    # A variable near zero still needs a nudge that registers beside the data it is added to.
    natural = jnp.sqrt(jnp.abs(here.value) + jnp.abs(start.value)) / nonzero(scale)
    needed = (64 * jnp.abs(here.grad) / nonzero(scale) + eps**0.75 * typical(scale * size)) / scale
    needed = jnp.where(scale > 0, needed, jnp.inf)
    nudge = eps**0.75 * size + jnp.minimum(jnp.minimum(eps**0.75 * natural, eps**0.5), needed)

    def probe(index: Array, most: list[Array]) -> list[Array]:
        signs = scatter(size.size, 100 + index // 2, size) * (1 - 2 * (index % 2)).astype(
            size.dtype
        )
        point = face.evaluate(signs * nudge)
        move = point.x - here.x
        predicted, stiffness = lax.map(product, jnp.stack([move, signs * size]))
        errors = (
            point.value - here.value - (here.grad + point.grad) @ move / 2,
            point.grad - here.grad - predicted,
            stiffness,
        )
        return [jnp.maximum(a, jnp.abs(b)) for a, b in zip(most, errors, strict=True)]

    least = [eps * jnp.abs(here.value), jnp.zeros_like(size), scale * (scale * size)]
    most = lax.fori_loop(0, _NOISE_PROBES, probe, least)
    interior = jnp.isfinite(sum(map(jnp.sum, most)))
    value, grad, stiffness = select(interior, most, least)
    unmodelled = (grad > 0.2 * scale * (scale * nudge)) | (scale < tiny(scale) ** 0.35)
    return _Rounding(value, grad, stiffness, unmodelled, interior)


def audit(
    problem: Problem, point: Point, start: Point, tol: Array, steps: Array, active: Array
) -> Verdict:
    """Judge `point`, reached from `start`. `steps`, the work done so far, bounds the effort.

    A `vmap` lane that is not `active` skips the inner loops.
    """
    face = Face(problem, point)
    here, eps, constrained = face.point, epsilon(point.x), is_constrained(problem.geometry)
    product, balance, counts = local_curvature(face)
    live, scale = balance.scale > 0, nonzero(balance.scale)
    size = jnp.abs(here.x) + constrained * largest(here.x)
    unit = jnp.maximum(jnp.maximum(size, jnp.abs(start.x)), 1)
    rounding = _measure_rounding(face, product, balance.scale, size, start)

    # A variable whose optimum is 0 has no size of its own. It borrows one from the others, through
    # the curvature, or from the start if all are 0.
    fine = jnp.maximum(tol**1.5, 4 * eps)
    borrowed = fine * (typical(balance.scale * size) + eps * typical(balance.scale * start.x))
    borrowed += 4 * typical(jnp.where(live, rounding.grad / scale, 0))
    own = jnp.where(start.x == 0, unit, jnp.maximum(size, jnp.abs(start.x)))
    slack = jnp.minimum(borrowed / scale, tol * own)
    evaluation_error = 4 * rounding.grad + balance.scale * (balance.scale * slack)
    grad_error = 4 * eps * rounding.stiffness + evaluation_error

    # The residual must be far below tol, or a flat direction could hide behind a stiff one.
    target = (fine * rounding.stiffness + evaluation_error) / scale
    # Float64 has digits to spare. Float32 needs a step that is exact below the gradient's noise.
    target, aim = (16 * target, 16 * target) if eps < 1e-10 else (target, target / 8)
    newton = balance.solve(
        product,
        -here.grad / scale,
        lambda step, residual: jnp.all(jnp.abs(residual) <= aim) & jnp.any(step != 0),
        active * jnp.minimum(4 * here.x.size + 10, 200 + 2 * steps),
    )
    solved = jnp.all(jnp.abs(newton.residual) <= target)
    balanced_grad = jnp.where(live, here.grad / scale, 0)
    descent = -balance.precondition(balanced_grad)
    decrement = jnp.maximum(-balanced_grad @ newton.x, -balanced_grad @ descent)
    step = jnp.where(jnp.any(newton.x != 0), newton.x, descent) / scale
    quiet = jnp.abs(here.grad) <= grad_error
    step = jnp.clip(jnp.where(live | quiet, step, -jnp.sign(here.grad) * unit), -unit, unit)

    # Beside a barrier the Newton step is tiny though the minimiser is far. So the slope must also
    # have turned upwards by the edge of the tolerance.
    used = largest(step / nonzero(tol * size + slack))
    at_step, at_edge = _unstack(lax.map(face.evaluate, jnp.stack([step, step / nonzero(used)])))
    # At a degenerate minimum the step covers only part of the error: a third, for a quartic.
    within_tol = solved & jnp.all(live | quiet) & (used <= 1 / 4) & ~(at_edge.grad @ step < 0)
    noise = rounding.value + grad_error @ (4 * eps * size + slack)
    # Near a degenerate minimum at the origin the value is exact, so its noise sets no floor.
    collapsed = largest(size) < collapse_ratio(size) * largest(start.x)
    collapsed &= typical(scale * size) < collapse_ratio(size) * typical(scale * start.x)
    spent = (decrement <= 16 * noise) | collapsed
    stationary = within_tol | (rounding.interior & jnp.all(quiet) & spent)
    noise = 8 * noise + value_noise(here.value)
    newton_helps = (~stationary | (used > 1 / 4)) & (change(here, at_step, noise) < 0)

    travel = here.x - start.x
    doubt = _least_curvature(
        product, balance, travel, unit, jnp.where(active & stationary, steps, -1)
    )
    # A variable without usable curvature is tried along the way it came, or towards the origin.
    jitter = scatter(unit.size, 201, unit)
    retrace = jnp.where(here.x == 0, jitter, jnp.sign(here.x) * unit * jnp.abs(jitter))
    retrace = jnp.where(jnp.abs(travel) > size / 64, travel, retrace)
    retrace = jnp.where(rounding.unmodelled & face.free & ~doubt.negative, retrace, 0)
    direction = jnp.where(stationary, doubt.direction + retrace, step / largest(step / unit))
    surveyed = active & jnp.any(direction != 0) & (stationary | ~newton_helps)
    line = when(
        surveyed,
        lambda _: survey(
            face,
            direction,
            noise + stationary * decrement,
            grad_error + stationary * jnp.abs(here.grad),
            surveyed,
        ),
        Survey.skipped(here),
    )
    # With no slope and no curvature in any variable, nothing tells a minimum from a plateau.
    plateau = line.level & ~jnp.any(live) & (not constrained)
    growth = size / (jnp.abs(start.x) + 1)
    asymptote = line.asymptote | jnp.any(rounding.unmodelled & (eps * growth > 1))
    asymptote |= ~line.level & _follows_ravine(doubt.direction * scale, growth > _FAR)
    refuted = line.lower | asymptote | plateau | (doubt.negative & line.cramped)
    products = 2 * _NOISE_PROBES + newton.count + doubt.products if balance.factor is None else 0
    return Verdict(
        converged=stationary & ~refuted,
        asymptote=asymptote,
        drifting=(decrement <= noise) & jnp.any(step * jnp.sign(here.x) > unit / 1000),
        improved=newton_helps | line.lower,
        escaped=stationary & line.lower,
        better=select(line.lower, line.best, at_step),
        decrement=decrement,
        noise=noise,
        balance=balance,
        counts=counts.plus(Counts(_NOISE_PROBES + 2 + line.evaluations, products=products)),
    )


def collapse_ratio(x: Array) -> float:
    """How far the variables must have shrunk to count as heading for the origin."""
    return 8 * epsilon(x) ** 0.5


def _follows_ravine(flat: Array, far: Array) -> Array:
    """Whether a curved, flat valley trades variables that ran `far` against ones that did not.

    Such a valley, as in x (1 - y) = c with x → ∞, narrows until rounding hides its slope.
    """
    share = jnp.sum(flat**2, where=far) / jnp.sum(flat**2)
    return (share > 0.1) & (share < 0.9)


def _unstack(points: Point) -> list[Point]:
    return [Point(*fields) for fields in zip(*points, strict=True)]


class _Doubt(NamedTuple):
    direction: Array  # zero if the curvature is positive in every direction examined
    negative: Array
    products: Array


def _least_curvature(
    product: VectorMap, balance: Balance, travel: Array, unit: Array, steps: Array
) -> _Doubt:
    """A direction of negative or zero curvature. Negative `steps` skip the search.

    Minimising u·Hu by conjugate gradients either meets negative curvature or wears u down to its
    part in the null space. Here u is mostly the path travelled, since a flat direction that the
    iterates moved along may be an asymptote.
    """
    size, eps = unit.size, epsilon(unit)
    live, scale = balance.scale > 0, nonzero(balance.scale)
    jitter = scatter(size, 200, unit)
    u = balance.scale * travel
    u = jnp.where(live, u / nonzero(typical(u)) + jitter / 16, 0)
    limit = jnp.minimum(2 * size + 4, 20 + steps // 2)
    found = balance.solve(
        product,
        product(u / scale) / scale,
        lambda part, residual: (largest(u - part) < 1e-3) | (largest(residual) < 64 * eps),
        jnp.where(steps < 0, 0, limit),
    )
    v = jnp.where(found.blocked, found.direction, u - found.x)
    v = jnp.where(found.blocked | (largest(v) >= 1e-3), v / nonzero(largest(v)) / scale, 0)
    curvature = v @ product(v) / nonzero(jnp.sum((scale * v) ** 2))
    direction = jnp.where(curvature < eps**0.75, v / nonzero(largest(v / unit)), 0)
    return _Doubt(direction, curvature < -(eps**0.5), found.count + 2)
