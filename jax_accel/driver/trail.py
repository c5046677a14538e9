"""Where a solve was some time ago, which shows a creep that no single point does."""

from typing import NamedTuple

import jax.numpy as jnp
from jax import Array

from jax_accel.branching import when
from jax_accel.numerics import value_noise
from jax_accel.reductions import some, total
from jax_accel.types import Point

_FIRST_MARK = 32
# Creeping variables grow by this factor while the value changes by at most this share.
_GROWTH, _CHANGE = 1.3, 0.01


class Trail(NamedTuple):
    """The objective and the variables' reach at the last two step counts that were powers of 2."""

    values: Array
    reaches: Array

    @classmethod
    def start(cls, point: Point) -> "Trail":
        unknown = jnp.full(2, jnp.inf, point.value.dtype)
        return cls(unknown, unknown)

    def after(self, point: Point, x0: Array, steps: Array) -> "Trail":
        def mark(old: Trail) -> Trail:
            new = point.value, _reach(point.x, x0)
            return Trail(*(jnp.stack([pair[1], last]) for pair, last in zip(old, new, strict=True)))

        return when((steps >= _FIRST_MARK) & (steps & (steps - 1) == 0), mark, self)

    def creeps_along(self, direction: Array, point: Point, start: Point) -> Array:
        """Whether the variables have long been growing along `direction`, for next to no gain."""
        reach, unit = _reach(point.x, start.x), 1 + jnp.abs(start.x)
        outwards = jnp.abs(total(direction / unit * (point.x / unit)))
        slight = _CHANGE * jnp.minimum(jnp.abs(point.value), start.value - point.value)
        gains = self.values - point.value + value_noise(point.value)
        crept = (reach > _GROWTH * self.reaches) & (gains < slight)
        return some(crept) & (outwards > reach * _reach(direction, start.x) / 2)


class History(NamedTuple):
    """What an audit is told of the solve so far.

    Attributes:
        steps: the work done, which bounds the audit's own.
        strikes: the audits in a row that saw no progress.
        sagged: whether any audit found a valley that led on.
    """

    start: Point
    trail: Trail
    steps: Array
    strikes: Array
    sagged: Array


def _reach(x: Array, x0: Array) -> Array:
    return jnp.sqrt(total((x / (1 + jnp.abs(x0))) ** 2))
