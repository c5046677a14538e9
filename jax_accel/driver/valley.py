"""A look along a curved valley. A point can be the lowest on every line, and yet not in that."""

from typing import NamedTuple

import jax.numpy as jnp
from jax import Array, lax

from jax_accel.branching import select
from jax_accel.driver.chart import Chart
from jax_accel.driver.local import Balance
from jax_accel.numerics import finite_or_zero, nonzero
from jax_accel.reductions import dot, highest, largest
from jax_accel.types import Point, VectorMap

# The first finds the floor beneath the point itself.
_STRIDES = 0, 1 / 8, -1 / 8, 1 / 32, -1 / 32
_CORRECTIONS, _PRODUCTS = 12, 20


class Valley(NamedTuple):
    """The lowest point found, the value on the floor beneath the start, and the gradients spent."""

    best: Point
    beneath: Array
    evaluations: Array

    @classmethod
    def skipped(cls, point: Point) -> "Valley":
        return cls(point, point.value, jnp.int32(0))


class _Walk(NamedTuple):
    turn: Array
    base: Point  # the lowest of this stride
    correction: Array
    damping: Array
    found: Valley


def follow_valley(
    chart: Chart, product: VectorMap, scale: Array, direction: Array, error: Array, active: Array
) -> Valley:
    """A few strides along `direction`, each followed by damped Newton steps back to the floor.

    Those leave alone the variable that moved most, and any whose `scale` is zero. They take
    hundreds of products, so the Hessian should be one that has been formed. They end once a
    gain would be well within the value's `error`.
    """
    # The ramp breaks ties.
    moved = jnp.abs(scale * direction) * jnp.linspace(1, 2, scale.size, dtype=scale.dtype)
    across = Balance(jnp.where((moved == highest(moved)) & (moved > 0), 0, scale), None, None)
    here, divisor = chart.point, nonzero(across.scale)

    def correct(carry: _Walk) -> _Walk:
        stage, round_ = jnp.divmod(carry.turn, _CORRECTIONS)
        stride, fresh = jnp.asarray(_STRIDES, scale.dtype)[stage], round_ == 0
        point = chart.evaluate(
            jnp.where(fresh, stride * direction, carry.base.x - here.x + carry.correction)
        )
        lower = point.finite & (point.value < carry.base.value)
        base = select(fresh | lower, point, carry.base)
        # The Hessian is that of the start, and its other flat directions have since turned.
        damping = jnp.where(fresh, stride**2 / 4, carry.damping * jnp.where(lower, 0.5, 8))
        pull = jnp.where(across.scale > 0, -base.grad / divisor, 0)
        step = across.solve(
            lambda v: product(v) + damping * scale * (scale * v),
            pull,
            lambda _, rest: largest(rest) <= largest(pull) / 1000,
            active * _PRODUCTS,
        ).x
        best, beneath, evaluations = carry.found
        best = select(point.finite & (point.value < best.value), point, best)
        beneath = jnp.where(stage == 0, best.value, beneath)
        # A stride is given up once many times the promised decrease would not undo its rise.
        hopeful = 4 * dot(pull, step) > base.value - best.value + error / 4
        return _Walk(
            jnp.where(hopeful, carry.turn + 1, (stage + 1) * _CORRECTIONS),
            base,
            finite_or_zero(step / divisor),
            damping,
            Valley(best, beneath, evaluations + 1),
        )

    def unfinished(carry: _Walk) -> Array:
        return active & (carry.turn < len(_STRIDES) * _CORRECTIONS)

    zeros = jnp.zeros_like(direction)
    start = _Walk(jnp.int32(0), here, zeros, zeros[0], Valley.skipped(here))
    return lax.while_loop(unfinished, correct, start).found
