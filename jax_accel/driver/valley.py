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

_STRIDES = 1 / 8, -1 / 8, 1 / 64, -1 / 64
_CORRECTIONS, _PRODUCTS = 8, 20


class _Walk(NamedTuple):
    turn: Array
    move: Array
    best: Point
    evaluations: Array


def follow_valley(
    chart: Chart, product: VectorMap, scale: Array, direction: Array, active: Array
) -> tuple[Point, Array]:
    """The lowest point found by a few strides along `direction`, each followed by Newton steps.

    Those leave alone the variable that moved most, and any whose `scale` is zero. They take
    hundreds of products, so the Hessian should be one that has been formed.

    Returns:
        That point, and the evaluations spent.
    """
    # The ramp breaks ties.
    moved = jnp.abs(scale * direction) * jnp.linspace(1, 2, scale.size, dtype=scale.dtype)
    across = Balance(jnp.where((moved == highest(moved)) & (moved > 0), 0, scale), None, None)
    divisor = nonzero(across.scale)

    def correct(carry: _Walk) -> _Walk:
        stage, round_ = jnp.divmod(carry.turn, _CORRECTIONS)
        stride = jnp.asarray(_STRIDES, scale.dtype)[stage]
        move = jnp.where(round_ == 0, stride * direction, carry.move)
        point = chart.evaluate(move)
        pull = jnp.where(across.scale > 0, -point.grad / divisor, 0)
        # The Hessian is that of the start. Its other flat directions have since turned.
        damping = 4 * stride**2
        found = across.solve(
            lambda v: product(v) + damping * scale * (scale * v),
            pull,
            lambda _, rest: largest(rest) <= largest(pull) / 1000,
            active * _PRODUCTS,
        )
        # A stride is given up once four times the promised decrease would not undo its rise.
        hopeful = 2 * dot(pull, found.x) > point.value - chart.point.value
        return _Walk(
            jnp.where(hopeful, carry.turn + 1, (stage + 1) * _CORRECTIONS),
            move + finite_or_zero(found.x / divisor),
            select(point.finite & (point.value < carry.best.value), point, carry.best),
            carry.evaluations + 1,
        )

    def unfinished(carry: _Walk) -> Array:
        return active & (carry.turn < len(_STRIDES) * _CORRECTIONS)

    start = _Walk(jnp.int32(0), jnp.zeros_like(direction), chart.point, jnp.int32(0))
    end = lax.while_loop(unfinished, correct, start)
    return end.best, end.evaluations
