"""A look along a curved valley. A point can be the lowest on every line, and yet not in that."""

import jax.numpy as jnp
from jax import Array, lax

from jax_accel.branching import select
from jax_accel.driver.chart import Chart
from jax_accel.driver.local import Balance
from jax_accel.numerics import finite_or_zero, nonzero
from jax_accel.reductions import highest, largest
from jax_accel.types import Point, VectorMap

_STRIDES = 1 / 8, -1 / 8, 1 / 64, -1 / 64
_CORRECTIONS, _PRODUCTS = 8, 20
VALLEY_EVALUATIONS = len(_STRIDES) * _CORRECTIONS


def follow_valley(
    chart: Chart, product: VectorMap, scale: Array, direction: Array, active: Array
) -> Point:
    """The lowest point found by a few strides along `direction`, each followed by Newton steps.

    Those leave alone the variable that moved most, and any whose `scale` is zero. They take
    hundreds of products, so the Hessian should be one that has been formed.
    """
    # The ramp breaks ties.
    moved = jnp.abs(scale * direction) * jnp.linspace(1, 2, scale.size, dtype=scale.dtype)
    across = Balance(jnp.where((moved == highest(moved)) & (moved > 0), 0, scale), None, None)
    divisor = nonzero(across.scale)

    def correct(index: Array, carry: tuple[Array, Point]) -> tuple[Array, Point]:
        move, best = carry
        stride = jnp.asarray(_STRIDES, scale.dtype)[index // _CORRECTIONS]
        move = jnp.where(index % _CORRECTIONS == 0, stride * direction, move)
        point = chart.evaluate(move)
        pull = jnp.where(across.scale > 0, -point.grad / divisor, 0)
        found = across.solve(
            product, pull, lambda _, rest: largest(rest) <= largest(pull) / 1000, active * _PRODUCTS
        )
        best = select(point.finite & (point.value < best.value), point, best)
        return move + finite_or_zero(found.x / divisor), best

    start = jnp.zeros_like(direction), chart.point
    return lax.fori_loop(0, VALLEY_EVALUATIONS, correct, start)[1]
