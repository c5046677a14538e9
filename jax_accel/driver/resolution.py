"""Signs that the dtype cannot resolve the objective at a point, so that nothing vouches for it."""

import jax.numpy as jnp
from jax import Array

from jax_accel.driver.local import Local
from jax_accel.driver.stationarity import Stationarity
from jax_accel.numerics import epsilon, nonzero
from jax_accel.reductions import dot, largest, some, total
from jax_accel.types import Point


def is_plunging(local: Local, step: Array) -> Array:
    """Whether the curvature is plainly negative along those entries of `step` that are short.

    So it is on the way into a singularity, as of log(x - 1), which no survey can come closer to.
    Where curvature is only rounding, the step is long.
    """
    scale = local.balance.scale
    short = jnp.where(jnp.abs(step) < epsilon(step) ** 0.5 * local.chart.size, step, 0)
    short /= nonzero(largest(scale * short))
    return 16 * dot(short, local.product(short)) < -total((scale * short) ** 2)


def is_drowned(local: Local, newton: Stationarity, start: Point) -> Array:
    """Whether rounding hides where a variable belongs.

    Cancellation can, as in lgamma(k + y) - lgamma(k) for k → ∞. A redundant variable's slope is
    rounding too, but it adds little error to the value. So can a feature narrower than the nudges,
    which then find an error larger than the value has ever been.
    """
    here, size, scale = local.chart.point, local.chart.size, local.balance.scale
    rounding, values = newton.rounding, jnp.abs(here.value) + jnp.abs(start.value)
    blind = 64 * rounding.grad > scale * (scale * newton.unit)
    blind |= rounding.unmodelled & (1000 * rounding.value > values)  # its curvature is noise too
    usual = values + total(jnp.where(blind, 0, scale * size) ** 2)
    cancelled = some(blind) & (rounding.value > 100 * epsilon(size) * usual)
    travelled = largest((here.x - start.x) / newton.unit) > 0.01
    narrow = travelled & some(rounding.unmodelled) & (newton.noise > values)
    return (cancelled | narrow) & (values > 0)


def is_wedged(value: Array, start: Point, noise: Array, growth: Array, flat: Array) -> Array:
    """Whether a ravine that falls for ever has become so narrow that rounding blurs the `value`.

    `flat` is the ravine's direction, and `growth` how far each variable has come.
    """
    blurred = noise > epsilon(value) ** 0.4 * (jnp.abs(value) + jnp.abs(start.value))
    return blurred & some((growth > 1e4) & (flat != 0))
