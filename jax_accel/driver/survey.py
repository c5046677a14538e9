"""A look at the objective along one line, at every scale, where the quadratic model says nothing."""

from typing import NamedTuple

import jax.numpy as jnp
from jax import Array, lax

from jax_accel.driver.local import Face
from jax_accel.numerics import change, select, tiny, when
from jax_accel.types import Point

# Multiples of the direction, each tried with both signs: 8^-8, ..., 8^3.
_RATIO, _LOWEST, _RUNGS = 8.0, -8, 12
_BISECTIONS = 24
# A rise counts once it is this many times the rounding error.
_CLEAR = 2000


class Survey(NamedTuple):
    """What lies along a line.

    Attributes:
        best: the lowest point found.
        lower: whether that is lower than the start by more than rounding.
        cramped: whether even the shortest move raised the objective on both sides.
        level: whether the objective never rose.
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


def survey(face: Face, direction: Array, noise: Array, slope_noise: Array) -> Survey:
    """Probe both ways along `direction`, whose length is about that of the variables.

    `noise` and `slope_noise` bound the rounding error of the value and of each partial derivative.
    """
    start = face.point
    clear = _CLEAR * (noise + tiny(noise))

    def visit(index: Array, carry: tuple[Point, Array, Array]) -> tuple[Point, Array, Array]:
        best, lowest, first_rise = carry
        rung, side = index // 2, index % 2
        move = (1 - 2 * side) * _RATIO ** (rung + _LOWEST).astype(noise.dtype) * direction
        point = face.evaluate(move)
        rise = point.value - start.value
        # A fall shows in the values or, under a large offset, in the slopes alone.
        fall = change(start, point, noise) + slope_noise @ jnp.abs(move)
        fall = jnp.where((rise < -2 * noise) & point.finite, rise, fall)
        best, lowest = select(fall < lowest, (point, fall), (best, lowest))
        return best, lowest, first_rise.at[side].min(jnp.where(rise <= clear, _RUNGS, rung))

    carry = start, jnp.zeros_like(noise), jnp.full(2, _RUNGS, jnp.int32)
    best, lowest, first_rise = lax.fori_loop(jnp.int32(0), jnp.int32(2 * _RUNGS), visit, carry)
    side, rung = jnp.argmin(first_rise), jnp.min(first_rise)
    one_sided = jnp.max(first_rise) - rung >= 2
    uphill = (1 - 2 * side).astype(noise.dtype) * _RATIO ** (rung + _LOWEST).astype(noise.dtype)
    asymptote = when(one_sided, lambda: _has_tail(face, uphill * direction, clear), one_sided)
    evaluations = 2 * _RUNGS + one_sided.astype(jnp.int32) * (_BISECTIONS + 1)
    cramped = jnp.max(first_rise) == 0
    return Survey(best, lowest < 0, cramped, rung == _RUNGS, asymptote, evaluations)


def _has_tail(face: Face, uphill: Array, clear: Array) -> Array:
    """Whether a slope that runs down to a flat region fades like exp(-t), or ends like a hinge.

    From where the slope becomes clear, go five decay lengths back towards the flat region. A hinge
    of any power up to 5 has ended by then, while an exponential keeps 0.7% of its height.
    """

    def bisect(index: Array, carry: tuple[Array, ...]) -> tuple[Array, ...]:
        low, high, height, decay, _ = carry
        t = jnp.where(index < _BISECTIONS, (low + high) / 2, jnp.maximum(high - 5 * decay, 0))
        point = face.evaluate(t * uphill)
        rise = point.value - face.point.value
        risen = ~(rise <= clear)
        above = select(risen, (t, rise, rise / (point.grad @ uphill)), (high, height, decay))
        return jnp.where(risen, low, t), *above, rise > height / 1000

    zero = jnp.zeros_like(clear)
    carry = zero, zero + 1, clear, zero + 1, jnp.array(False)
    return lax.fori_loop(0, _BISECTIONS + 1, bisect, carry)[-1]
