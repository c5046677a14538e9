"""Signs that the dtype cannot resolve the objective at a point, so that nothing vouches for it."""

import jax.numpy as jnp
from jax import Array

from jax_accel.driver.local import Local
from jax_accel.driver.rounding import default_tolerance, value_scale
from jax_accel.driver.stationarity import Stationarity
from jax_accel.numerics import epsilon, nonzero
from jax_accel.reductions import dot, largest, some, total
from jax_accel.types import Point


def is_plunging(local: Local, newton: Stationarity) -> Array:
    """Whether the curvature is plainly negative along the short entries of the Newton step.

    So it is on the way into a singularity, as of log(x - 1), which no survey can come closer to.
    Where curvature is only rounding, the step is long.
    """
    scale = local.balance.scale
    short = jnp.where(newton.long, 0, newton.step)
    short /= nonzero(largest(scale * short))
    return 16 * dot(short, local.product(short)) < -total((scale * short) ** 2)


def is_drowned(local: Local, newton: Stationarity, start: Point) -> Array:
    """Whether rounding hides where a variable belongs.

    Cancellation can, as in lgamma(k + y) - lgamma(k) for k → ∞. A redundant variable's slope is
    rounding too, but it adds little error to the value. So can a feature narrower than the nudges,
    which then find an error larger than the value has ever been. And a set that ties variables
    together can round a small, stiff one as coarsely as the large ones.
    """
    here, size, scale = local.chart.point, local.chart.size, local.balance.scale
    rounding, values = newton.rounding, value_scale(here, start)
    blind = 64 * rounding.grad > scale * (scale * newton.unit)
    blind |= rounding.unmodelled & (1000 * rounding.value > values)  # its curvature is noise too
    usual = values + total(jnp.where(blind, 0, scale * size) ** 2)
    cancelled = some(blind) & (rounding.value > 100 * epsilon(size) * usual)
    travelled = largest((here.x - start.x) / newton.unit) > 0.01
    narrow = travelled & some(rounding.unmodelled) & (newton.noise > values)
    visible = default_tolerance(size) * jnp.abs(here.value) + 16 * epsilon(size) * values
    coarse = some(size > 4 * jnp.abs(here.x)) & ~newton.within_tol
    coarse &= newton.decrement > visible + 16 * rounding.value
    return (cancelled | narrow | coarse) & (values > 0)
