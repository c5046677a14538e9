"""Directions in which a stationary point may fail to be a minimum."""

from typing import NamedTuple

import jax.numpy as jnp
from jax import Array

from jax_accel.driver.chart import Chart
from jax_accel.driver.local import Balance
from jax_accel.driver.rounding import Noise, Rounding
from jax_accel.numerics import epsilon, nonzero, scatter, tiny
from jax_accel.reductions import dot, every, largest, some, total, typical
from jax_accel.types import Point, VectorMap

# Growth of a variable beyond this factor, along a flat valley, is taken as running away.
_FAR = 1e6
# Below this factor, a variable has stayed near its start.
_NEAR = 100


class Doubt(NamedTuple):
    direction: Array  # zero if the curvature is positive in every direction examined
    negative: Array
    products: Array


def least_curvature(
    product: VectorMap, balance: Balance, among: Array, travel: Array, unit: Array, steps: Array
) -> Doubt:
    """A direction of negative or zero curvature `among` some variables. Negative `steps` skip it.

    Minimising u·Hu by conjugate gradients either meets negative curvature or wears u down to its
    part in the null space. Here u is mostly the path travelled, since a flat direction that the
    iterates moved along may be an asymptote.
    """
    size, eps = unit.size, epsilon(unit)
    balance = balance._replace(scale=jnp.where(among, balance.scale, 0))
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
    v = jnp.where(live, jnp.where(found.blocked, found.direction, u - found.x), 0)
    v = jnp.where(found.blocked | (largest(v) >= 1e-3), v / nonzero(largest(v)) / scale, 0)
    curvature = dot(v, product(v)) / nonzero(total((scale * v) ** 2))
    direction = jnp.where(curvature < eps**0.75, v / nonzero(largest(v / unit)), 0)
    return Doubt(direction, curvature < -(eps**0.5), found.products + 2)


def radial_axis(here: Point, start: Point, scale: Array) -> Array:
    """The variable near whose axis an objective like f(x / |x|) has come to lie, if there is one.

    Such an objective's slopes cancel along every ray. That variable acts only through the small
    ones, so its curvature is as slight as theirs, times the square of their size. On the tail of a
    ratio it is far slighter, or one of them has none.
    """
    longest, eps = largest(here.x), epsilon(scale)
    axis = jnp.abs(here.x) > longest / 30
    effects = (scale * here.x) ** 2
    turning = axis | ((scale * longest) ** 2 > eps**0.5 * (start.value - here.value))
    alike = 1000 * total(jnp.where(axis, effects, 0)) >= total(effects)
    alone = total(jnp.int32(axis)) == 1
    return axis & alone & every(turning) & alike & _cancel(start.grad * start.x)


def _cancel(terms: Array) -> Array:
    return jnp.abs(total(terms)) < 64 * epsilon(terms) * total(jnp.abs(terms))


def is_scale_invariant(
    chart: Chart, direction: Array, start: Point, noise: Noise, radial: Array
) -> Array:
    """Whether the value stays when the variables that `direction` moves shrink far below the start.

    Such an objective, as of x / |x|, varies more and more abruptly towards the origin. Along a line
    that looks just like a tail. If it may be `radial`, all variables shrink.
    """
    here = chart.point
    # Along a ray, all variables change by the same share of their size.
    share = dot(jnp.abs(direction), chart.size) / nonzero(total(chart.size**2))
    among = jnp.abs(direction) > chart.size * jnp.maximum(share / 100, 1 / 1000)
    moving = jnp.where(radial | among, here.x, 0)
    factor = jnp.minimum(jnp.maximum(largest(start.x), 1) / largest(moving), 1) / 64
    shrunk = chart.evaluate((factor - 1) * moving)
    # The shrunken variables keep the rounding errors of the large ones.
    curvature, error = total((noise.scale * moving) ** 2), dot(noise.grad, jnp.abs(moving))
    blur = (epsilon(factor) / factor) ** 2 * curvature
    blur = jnp.clip((start.value - here.value) / 1000, 0, blur)
    level = jnp.abs(shrunk.value - here.value) <= 2 * noise.value + blur
    level &= jnp.abs(dot(shrunk.grad, factor * moving)) <= 16 * error + blur
    # Variables that another dwarfs may be on a tail of their ratio, which shrinking follows.
    dwarfed = 1e4 * largest(moving) < largest(here.x)
    level &= ~dwarfed | _cancel(jnp.where(among, start.grad * start.x, 0))
    # Where the variables have no effect at all, the origin may just lie on the tail as well.
    return level & (radial | (curvature > 64 * error))


def has_outrun(
    rounding: Rounding, value: Array, growth: Array, flat: Array, level: Array, stationary: Array
) -> Array:
    """Whether the variables ran so far along a tail that no survey can find its slope again.

    The less that is left to see, the less `growth` is needed as evidence. `flat` is a direction
    without curvature, in balanced units, and `level` says that the objective is constant along it.
    """
    far, faint = growth > _FAR, (value != 0) & (jnp.abs(value) < tiny(value) ** 0.5)
    lost = rounding.faded & (epsilon(growth) * growth > 1)
    lost |= rounding.underflowed & (growth > jnp.where(faint, _FAR**0.5, _FAR)) & stationary
    lost |= rounding.faded & (growth > _FAR**0.5) & level
    # A curved valley, as in x (1 - y) = c with x → ∞, trades far variables against near ones.
    traded = jnp.minimum(total(far * flat**2), total((growth < _NEAR) * flat**2))
    return some(lost) | (~level & (traded > total(flat**2) / 10))


def is_wedged(noise: Array, growth: Array, flat: Array) -> Array:
    """Whether a ravine that falls for ever has become so narrow that rounding blurs the value.

    `noise` is relative to the value's scale. The rest is as for `has_outrun`.
    """
    return (noise > epsilon(noise) ** 0.4) & some((growth > _FAR / 100) & (flat != 0))
