"""A look along one line, at every scale, where the quadratic model says nothing."""

from typing import NamedTuple

import jax.numpy as jnp
from jax import Array, lax

from jax_accel.branching import select, when
from jax_accel.driver.chart import Chart
from jax_accel.driver.lines import Lines
from jax_accel.driver.rounding import Noise
from jax_accel.numerics import epsilon, scatter, tiny
from jax_accel.reductions import dot, every, total
from jax_accel.types import Point

# Multiples of the direction, each tried with both signs: 8^-8, ..., 8^3.
_RATIO, _LOWEST, _RUNGS = 8.0, -8, 12
_EDGE_RUNGS, _BISECTIONS = 2, 24
_CHOSEN, _LINES = 3, 18
# A rise counts once it is this many times the rounding error.
_CLEAR = 900.0
# Three levels of slope, this far apart, show how a slope dies away. The lowest is rounding.
_LEVELS = 8.0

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


def survey(chart: Chart, direction: Array, errors: Noise, active: Array, wobble: Array) -> Survey:
    """Probe both ways along `direction`, whose length is about that of the variables.

    Slopes count as evidence beside values, because a constant offset does not blur them. A
    rise within `wobble` counts only if the slope confirms it.
    """
    start, noise = chart.point, errors.value
    # Near underflow an objective drops to zero abruptly, as a hinge would.
    slope_floor = dot(errors.grad, jnp.abs(direction)) + tiny(noise) ** 0.65
    # A slope's error grows by this much for each length of the direction.
    blur = 4 * epsilon(noise) * total((errors.scale * direction) ** 2)

    def multiple(side: Array, rung: Array) -> Array:
        return (1 - 2 * side).astype(noise.dtype) * _RATIO ** (rung + _LOWEST).astype(noise.dtype)

    def visit(index: Array, carry: _Found) -> _Found:
        best, lowest, level, first_rise = carry
        rung, side = index // 2, index % 2
        t, far = multiple(side, rung), rung > -_LOWEST
        point = chart.evaluate(t * direction)
        rise = point.value - start.value
        # Rounding grows with distance, so a small fall in value counts only if the slopes show it.
        spread = 1 + jnp.abs(t)
        ahead = dot(t * point.grad, direction)
        fall = (dot(t * start.grad, direction) + ahead) / 2
        # If the values show no fall, a point where the slope has turned may lie far past the dip.
        fall = jnp.where(rise < -noise, fall, jnp.maximum(fall, ahead))
        fall += (slope_floor * spread + blur * jnp.abs(t)) * jnp.abs(t)
        fall = jnp.where(rise < -noise * spread / epsilon(noise) ** 0.5, rise, fall)
        # Far out and past a ridge lies another basin, or one where the formula loses its digits.
        elsewhere = far & (first_rise[side] < _RUNGS)
        fall = jnp.where(point.finite & (rise <= noise) & ~elsewhere, fall, jnp.inf)
        best, lowest = select(fall < lowest, (point, fall), (best, lowest))
        flat = rise <= _CLEAR * (noise + slope_floor * jnp.abs(t))
        level &= flat | ~jnp.isfinite(rise)
        flat |= rise <= wobble
        excess = (ahead - errors.trifle) / jnp.abs(t)
        flat &= excess <= _CLEAR * slope_floor + 16 * blur * jnp.abs(t)
        # Overflow says nothing, and a tail can run right up to it. Only the nearest is an edge.
        flat |= ~point.finite & (rung > _EDGE_RUNGS)
        risen = jnp.minimum(first_rise, jnp.where(flat, _RUNGS, rung))
        # A rise that is gone again farther out was rounding, in steps too coarse for any nudge.
        risen = jnp.where(flat & (rise <= noise) & ~far, _RUNGS, risen)
        return best, lowest, level, jnp.where(jnp.arange(2) == side, risen, first_rise)

    carry = start, jnp.zeros_like(noise), jnp.array(True), jnp.full(2, _RUNGS, jnp.int32)
    best, lowest, level, first_rise = lax.fori_loop(
        jnp.int32(0), jnp.int32(2 * _RUNGS), visit, carry
    )
    rung, other = jnp.minimum(*first_rise), jnp.maximum(*first_rise)
    one_sided = active & (other >= jnp.maximum(rung + 2, 1 - _LOWEST))
    uphill = multiple(first_rise[0] != rung, jnp.maximum(rung, -_LOWEST))
    asymptote = when(
        one_sided,
        lambda _: _has_tail(chart, uphill * direction, jnp.abs(uphill) * slope_floor),
        one_sided,
    )
    evaluations = 2 * _RUNGS + one_sided.astype(jnp.int32) * 3 * _BISECTIONS
    return Survey(best, lowest < 0, other == 0, level, asymptote, evaluations)


def survey_around(chart: Chart, lines: Lines, noise: Noise, active: Array) -> Survey:
    """`survey` of the `lines` in turn, and if the first rises, of random ones as far as `blank`.

    Where several variables have no curvature at all, as at the origin of a product of three or
    more, the way down can be a narrow cone.
    """
    _, first, second, path, blank = lines
    skipped = every(second == 0) | every(second == first), every(path == 0)
    several = total(jnp.int32(blank != 0)) > 1

    def unfinished(carry: tuple[Survey, Array]) -> Array:
        found, count = carry
        wanted = (count < _CHOSEN) | (several & ~found.level & (count < _LINES))
        return active & wanted & ~found.lower & ~found.asymptote

    def look(carry: tuple[Survey, Array]) -> tuple[Survey, Array]:
        old, count = carry
        direction = blank * (scatter(blank.size, 298 + count, blank) / 1.5) ** 5
        for index, line in enumerate([first, second, path]):
            direction = jnp.where(count == index, line, direction)
        # At the end of a tail the value may be nothing but rounding, too coarse for any nudge.
        wobble = jnp.where(count == _CHOSEN - 1, 16 * jnp.abs(chart.point.value), 0)
        new = survey(chart, direction, noise, active & (count < _CHOSEN), wobble)
        kept = select((count == 0) | new.lower | new.asymptote, new, old)
        count += 1
        for index, skip in enumerate(skipped, 1):
            count += (count == index) & skip
        return kept._replace(evaluations=old.evaluations + new.evaluations), count

    return lax.while_loop(unfinished, look, (Survey.skipped(chart.point), jnp.int32(0)))[0]


def _has_tail(chart: Chart, uphill: Array, slope_floor: Array) -> Array:
    """Whether a slope that runs down to a flat region fades like exp(-t), or ends like a hinge.

    An exponential crosses the three levels at equal intervals, and a hinge at growing ones.
    """

    def crossing(level: Array, _: None) -> tuple[Array, tuple[Array, Array]]:
        def bisect(_: Array, bracket: tuple[Array, Array, Array]) -> tuple[Array, Array, Array]:
            low, high, above = bracket
            middle = (low + high) / 2
            slope = jnp.abs(dot(chart.evaluate(middle * uphill).grad, uphill))
            return select(slope <= level, (middle, high, above), (low, middle, slope))

        _, high, above = lax.fori_loop(0, _BISECTIONS, bisect, (0 * level, 0 * level + 1, level))
        # Cancellation, as in 1 - sigmoid(t), cuts a tail off. The next level starts from the cut.
        return _LEVELS * above, (high, above > 2 * level)

    (first, second, third), cut = lax.scan(crossing, slope_floor, length=3)[1]
    even = second - first > 0.65 * (third - second) + 2.0 ** (2 - _BISECTIONS)
    # A hinge is a cut too, but from there its slope multiplies within a few of the finest steps.
    gradual = third - first > 2.0 ** (10 - _BISECTIONS) + 4096 * epsilon(uphill)
    fades = jnp.where(cut[0] | cut[1], (even | gradual) & (third < 1), even)
    # If the whole slope is squeezed into the far end, the iterates have left it far behind.
    return fades | (first == 1)
