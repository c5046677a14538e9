"""Linear conjugate gradients that stop at, and report, a direction without curvature."""

from collections.abc import Callable
from typing import NamedTuple

import jax.numpy as jnp
from jax import Array, lax
from jax.typing import ArrayLike

from jax_accel.branching import select
from jax_accel.numerics import epsilon, nonzero
from jax_accel.reductions import dot, largest
from jax_accel.types import VectorMap


class Conjugate(NamedTuple):
    """Where conjugate gradients ended. If `blocked`, `direction` has no positive curvature."""

    x: Array
    residual: Array
    direction: Array
    blocked: Array
    products: Array


def conjugate_gradients(
    product: VectorMap,
    precondition: VectorMap,
    rhs: Array,
    done: Callable[[Array, Array], Array],
    limit: ArrayLike,
    indefinite: bool = False,
) -> Conjugate:
    """Solve a system of norm near 1, until `done(x, residual)` or `limit` products.

    If it may be `indefinite`, negative curvature does not block.
    """
    unit = nonzero(largest(rhs))

    def unfinished(carry: tuple[Conjugate, Array]) -> Array:
        state, _ = carry
        return (
            ~done(unit * state.x, unit * state.residual) & ~state.blocked & (state.products < limit)
        )

    def iterate(carry: tuple[Conjugate, Array]) -> tuple[Conjugate, Array]:
        state, previous = carry
        smoothed = precondition(state.residual)
        energy = dot(state.residual, smoothed)
        direction = smoothed + energy / previous * state.direction
        curved = product(direction)
        curvature = dot(direction, curved)
        strength = jnp.abs(curvature) if indefinite else curvature
        blocked = ~(strength > epsilon(rhs) * dot(direction, direction))
        x, residual = select(
            blocked,
            (state.x, state.residual),
            (
                state.x + energy / curvature * direction,
                state.residual - energy / curvature * curved,
            ),
        )
        return Conjugate(x, residual, direction, blocked, state.products + 1), energy

    zeros = jnp.zeros_like(rhs)
    start = Conjugate(zeros, rhs / unit, zeros, jnp.array(False), jnp.int32(0))
    end, _ = lax.while_loop(unfinished, iterate, (start, jnp.ones_like(unit)))
    return end._replace(x=unit * end.x, residual=unit * end.residual)
