"""The lines along which an audit distrusts Newton's model."""

from typing import NamedTuple

import jax.numpy as jnp
from jax import Array

from jax_accel.branching import select
from jax_accel.driver.flatness import Doubt, least_curvature
from jax_accel.driver.local import Local
from jax_accel.driver.stationarity import Stationarity
from jax_accel.numerics import epsilon, nonzero, scatter
from jax_accel.reductions import dot, every, largest, some, total
from jax_accel.types import Point


class Lines(NamedTuple):
    """Directions about as long as the variables. Each is zero where there is no cause for it.

    Attributes:
        doubt: the direction of least curvature.
        first: all doubtful moves together, or the Newton step if the point is not stationary.
        second: the most doubtful variables alone, as a rise in one can hide a fall in another.
        path: the way that variables came, if they have since lost nearly all their effect.
        blank: the extent of the variables that have next to no curvature.
    """

    doubt: Doubt
    first: Array
    second: Array
    path: Array
    blank: Array

    def valley(self, scale: Array) -> tuple[Array, Array]:
        """A course along a valley, and the balance `scale` for going back to its floor.

        Where variables without usable curvature set the course, that is zero: no Newton step helps.
        """
        flat = self.doubt.direction
        course = _unless_zero(flat, _unless_zero(self.second, self.first))
        return course, jnp.where(some(flat != 0) | (self.second == 0), scale, 0)


def choose_lines(local: Local, newton: Stationarity, start: Point, effort: Array) -> Lines:
    """`effort` is as for `least_curvature`."""
    chart, product, balance, *_ = local
    here, size, unit, stationary = chart.point, chart.size, newton.unit, newton.holds
    eps, travel = epsilon(unit), here.x - start.x
    faint = (balance.scale * unit / eps) ** 2 < start.value - here.value
    unmodelled = (newton.rounding.unmodelled | faint) & chart.free
    underflowed = newton.rounding.underflowed & chart.free
    doubt = least_curvature(product, balance, ~underflowed, travel, unit, effort)

    # A variable without usable curvature is tried along the way it came, or towards the origin.
    jitter = scatter(unit.size, 201, unit)
    back = jnp.where(here.x == 0, jitter, jnp.sign(here.x) * unit * jnp.abs(jitter))
    back = jnp.where(jnp.abs(travel) > size / 64 + eps ** (1 / 3) * unit, travel, back)
    retrace = jnp.where(unmodelled & ~doubt.negative, back, 0)
    onwards = newton.step / nonzero(largest(newton.step / unit))
    first = _unless_zero(doubt.direction + retrace, newton.warped * onwards)
    first = jnp.where(stationary, first, jnp.where(every(underflowed), retrace, onwards))
    second = jnp.where(stationary & select(some(underflowed), underflowed, unmodelled), back, 0)
    path = jnp.where(stationary, _faded_path(local, start), 0)
    blank = jnp.where(stationary & (underflowed | (faint & chart.free)), unit, 0)
    return Lines(doubt, _unless_zero(first, path), second, path, blank)


def _faded_path(local: Local, start: Point) -> Array:
    """The travel that the curvature here cannot account for, as on the way out along a tail.

    Where cancellation cuts a tail off, neither slopes nor curvature point along it any more.
    """
    here, scale = local.chart.point, local.balance.scale
    travel, descent = jnp.where(local.chart.free, here.x - start.x, 0), start.value - here.value
    eps, unit = epsilon(travel), jnp.maximum(jnp.abs(start.x), 1)
    # Only a tail in some of the variables needs a unit, to tell those from ones that barely moved.
    whole = total((scale * travel) ** 2) < eps**0.25 * descent
    whole |= jnp.abs(here.value) < eps**0.5 * descent
    faded = (scale * jnp.maximum(jnp.abs(travel), unit)) ** 2 < descent / 16
    path = jnp.where(whole | faded, travel, 0)
    level = dot(path, local.product(path)) < eps ** (1 / 3) * descent
    return jnp.where(level & (whole | some(jnp.abs(path) > 4 * unit)), path, 0)


def _unless_zero(direction: Array, otherwise: Array) -> Array:
    return jnp.where(some(direction != 0), direction, otherwise)
