"""Directions in which a stationary point may fail to be a minimum."""

from typing import NamedTuple

import jax.numpy as jnp
from jax import Array

from jax_accel.driver.local import Balance
from jax_accel.driver.rounding import Rounding
from jax_accel.numerics import epsilon, largest, nonzero, scatter, typical
from jax_accel.types import VectorMap


class Doubt(NamedTuple):
    direction: Array  # zero if the curvature is positive in every direction examined
    negative: Array
    products: Array


def least_curvature(
    product: VectorMap, balance: Balance, travel: Array, unit: Array, steps: Array
) -> Doubt:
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
    return Doubt(direction, curvature < -(eps**0.5), found.products + 2)


def follows_ravine(flat: Array, far: Array) -> Array:
    """Whether a curved, flat valley trades variables that ran `far` against ones that did not.

    Such a valley, as in x (1 - y) = c with x → ∞, narrows until rounding hides its slope.
    """
    share = jnp.sum(flat**2, where=far) / jnp.sum(flat**2)
    return (share > 0.1) & (share < 0.9)


def hides_slope(rounding: Rounding, step: Array, size: Array) -> Array:
    """Whether the last digits of other variables hide the slope of a large one that still moves.

    That is how a ravine ends in floating point, if it is too narrow to be seen as flat.
    """
    eps = epsilon(size)
    hidden = rounding.unmodelled & (rounding.grad <= 16 * eps * rounding.stiffness)
    return jnp.any(hidden & (size > 16) & (jnp.abs(step) > eps ** (1 / 3) * size))
