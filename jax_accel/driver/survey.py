"""A look along one line, at every scale, where the quadratic model says nothing."""

from typing import NamedTuple

import jax.numpy as jnp
from jax import Array, lax

from jax_accel.branching import select, when
from jax_accel.driver.chart import Chart
from jax_accel.numerics import epsilon, scatter, tiny
from jax_accel.types import Point

# Multiples of the direction, each tried with both signs: 8^-8, ..., 8^3.
_RATIO, _LOWEST, _RUNGS = 8.0, -8, 12
_BISECTIONS, _LINES = 24, 16
# Three levels of slope, this far apart, show how a slope dies away. The lowest is rounding.
_LEVELS = 30.0

_Found = tuple[Point, Array, Array, Array]


class Survey(NamedTuple):
    """What lies along a line.

    Attributes:
        best: the lowest point found.
        lower: whether that is lower than the start by more than rounding.
        cramped: whether even the shortest move raised the objective on both sides.
        level: whether the value never rose.
        asymptote: whether it levels off on one side without ever reaching its limit.
        evaluations: the gradients spent.
    """

    best: Point
    lower: Array
    cramped: Array
    level: Array
    asymptote: Array
    evaluations: Array

    @classmethod
    def skipped(cls, point: Point) -> "Survey":
        no = jnp.array(False)
        return cls(point, no, no, no, no, jnp.int32(0))


def survey(
    chart: Chart, direction: Array, noise: Array, slope_noise: Array, active: Array
) -> Survey:
    """Probe both ways along `direction`, whose length is about that of the variables.

    `noise` and `slope_noise` bound the rounding error of the value and of each partial derivative.
    Slopes count as evidence beside values, because a constant offset does not blur them.
    """
    start = chart.point
    # Near underflow an objective drops to zero abruptly, as a hinge would.
    slope_floor = slope_noise @ jnp.abs(direction) + tiny(noise) ** 0.65

    def multiple(side: Array, rung: Array) -> Array:
        return (1 - 2 * side).astype(noise.dtype) * _RATIO ** (rung + _LOWEST).astype(noise.dtype)

    def visit(index: Array, carry: _Found) -> _Found:
        best, lowest, level, first_rise = carry
        rung, side = index // 2, index % 2
        t = multiple(side, rung)
        point = chart.evaluate(t * direction)
        rise = point.value - start.value
        # Rounding grows with distance, so a small fall in value counts only if the slopes show it.
        spread = 1 + jnp.abs(t)
        ahead = t * point.grad @ direction
        fall = (t * start.grad @ direction + ahead) / 2
        # If the values show no fall, a point where the slope has turned may lie far past the dip.
        fall = jnp.where(rise < -noise, fall, jnp.maximum(fall, ahead))
        fall += slope_floor * jnp.abs(t) * spread
        fall = jnp.where(rise < -noise * spread / epsilon(noise) ** 0.5, rise, fall)
        fall = jnp.where(point.finite & (rise <= noise), fall, jnp.inf)
        best, lowest = select(fall < lowest, (point, fall), (best, lowest))
        flat = rise <= _LEVELS**2 * (noise + slope_floor * jnp.abs(t))
        level &= flat | ~jnp.isfinite(rise)
        flat &= ahead / jnp.abs(t) <= _LEVELS**2 * slope_floor
        return best, lowest, level, first_rise.at[side].min(jnp.where(flat, _RUNGS, rung))

    carry = start, jnp.zeros_like(noise), jnp.array(True), jnp.full(2, _RUNGS, jnp.int32)
    best, lowest, level, first_rise = lax.fori_loop(
        jnp.int32(0), jnp.int32(2 * _RUNGS), visit, carry
    )
    rung = jnp.min(first_rise)
    one_sided = active & (jnp.max(first_rise) >= jnp.maximum(rung + 2, 1 - _LOWEST))
    uphill = multiple(jnp.argmin(first_rise), rung)
    asymptote = when(
        one_sided,
        lambda _: _has_tail(chart, uphill * direction, jnp.abs(uphill) * slope_floor),
        one_sided,
    )
    evaluations = 2 * _RUNGS + one_sided.astype(jnp.int32) * 3 * _BISECTIONS
    cramped = jnp.max(first_rise) == 0
    return Survey(best, lowest < 0, cramped, level, asymptote, evaluations)


def survey_around(
    chart: Chart, first: Array, blank: Array, noise: Array, slope_noise: Array, active: Array
) -> Survey:
    """`survey` of `first`, and if that rises, of random lines as far as `blank` in each variable.

    Where several variables have no curvature at all, as at the origin of a product of three or
    more, the way down can be a narrow cone.
    """

    def unfinished(carry: tuple[Survey, Array]) -> Array:
        found, count = carry
        doubtful = ~found.lower & ~found.level & (jnp.count_nonzero(blank) > 1)
        return active & ((count == 0) | (doubtful & (count < _LINES)))

    def look(carry: tuple[Survey, Array]) -> tuple[Survey, Array]:
        old, count = carry
        lopsided = blank * (scatter(blank.size, 300 + count, blank) / 1.5) ** 5
        new = survey(chart, jnp.where(count == 0, first, lopsided), noise, slope_noise, active)
        kept = select((count == 0) | new.lower, new, old)
        return kept._replace(evaluations=old.evaluations + new.evaluations), count + 1

    return lax.while_loop(unfinished, look, (Survey.skipped(chart.point), jnp.int32(0)))[0]


def _has_tail(chart: Chart, uphill: Array, slope_floor: Array) -> Array:
    """Whether a slope that runs down to a flat region fades like exp(-t), or ends like a hinge.

    An exponential crosses the three levels at equal intervals. The intervals of a hinge shrink.
    """

    def crossing(level: Array) -> Array:
        def bisect(_: Array, bracket: tuple[Array, Array]) -> tuple[Array, Array]:
            low, high = bracket
            middle = (low + high) / 2
            below = jnp.abs(chart.evaluate(middle * uphill).grad @ uphill) <= level
            return select(below, (middle, high), (low, middle))

        return lax.fori_loop(0, _BISECTIONS, bisect, (0 * level, 0 * level + 1))[1]

    first, second, third = lax.map(
        crossing, slope_floor * _LEVELS ** jnp.arange(3, dtype=uphill.dtype)
    )
    even = second - first > 0.6 * (third - second) + 2.0 ** (2 - _BISECTIONS)
    # If the whole slope is squeezed into the far end, the iterates have left it far behind.
    return even | (first == 1)
