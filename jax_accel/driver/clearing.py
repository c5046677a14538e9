"""A point with some variables at exactly 0, which steps can approach but never reach."""

from typing import NamedTuple

import jax.numpy as jnp
from jax import Array

from jax_accel.driver.rounding import Rounding
from jax_accel.numerics import change, epsilon, value_noise
from jax_accel.reductions import largest, some, total
from jax_accel.types import Point


class Cleared(NamedTuple):
    """What clearing showed.

    Attributes:
        harmless: `point` is no worse.
        lost: the variables cancel so heavily that rounding can hide a far lower value.
    """

    point: Point
    harmless: Array
    lost: Array


class Clearing(NamedTuple):
    """A `move` that clears the variables that have all but vanished, or all if they are `coarse`.

    The remains of vanished variables give the others a slope and curvature that mislead, as in a
    Rayleigh quotient near an axis. Huge variables that cancel each other, as a polynomial's
    coefficients can, round so coarsely that they hide a way down towards the origin.

    Attributes:
        least, most: the range of a change in value that is real, and yet too flat to be modelled.
    """

    move: Array
    coarse: Array
    least: Array
    most: Array

    @classmethod
    def plan(cls, here: Point, scale: Array, rounding: Rounding) -> "Clearing":
        eps, level = epsilon(scale), jnp.abs(here.value)
        most = eps * total((scale * here.x) ** 2)
        least = 16 * (rounding.value + eps * most) + value_noise(level)
        coarse = (eps**0.5 * level < least) & (least < level)
        return cls(jnp.where(coarse | rounding.vanished, -here.x, 0), coarse, least, most)

    def judge(self, start: Point, here: Point, point: Point, noise: Array) -> Cleared:
        fall = here.value - point.value
        flat = self.coarse & point.finite & (jnp.abs(fall) < self.most)
        lower = flat & (fall > self.least)
        level = ~self.coarse & some(self.move != 0) & (change(here, point, noise) <= 0)
        # The variables have grown to where they blur the value, and have bought little by it.
        blurred = flat & (16 * noise > jnp.abs(here.value)) & (-fall < 4 * jnp.abs(here.value))
        blurred &= largest(here.x) > 4 * jnp.maximum(largest(start.x), 1)
        return Cleared(point, lower | level, lower | blurred)
