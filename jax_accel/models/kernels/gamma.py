"""The log-gamma function and its first two derivatives, as count and share models need them.

XLA calls the C library several times for each entry. Here a negative argument is reflected, a small
one is raised by Γ(x + 1) = x Γ(x), and the rest is Stirling's series.
"""

import math
from typing import NamedTuple

import jax.numpy as jnp
from jax import Array

from jax_accel.models.kernels.elementary import log, nearest_integer, polynomial
from jax_accel.models.kernels.fusion import stored
from jax_accel.models.kernels.waves import small_sine

# The Bernoulli numbers of orders 2, 4, and so on.
_BERNOULLI = 1 / 6, -1 / 30, 1 / 42, -1 / 30, 5 / 66, -691 / 2730, 7 / 6, -3617 / 510


class _Reduced(NamedTuple):
    """Γ(y) = Γ(`large`) / ∏ `factors` if `raised`, else Γ(`large`). y is 1 - x if x < 0, else x."""

    large: Array
    raised: Array
    factors: list[Array]
    offset: Array  # from the nearest integer

    @classmethod
    def of(cls, x: Array) -> "_Reduced":
        # From this argument on, as many terms of the series are exact.
        count = 8 if x.dtype == jnp.float64 else 4
        y = jnp.where(x < 0, 1 - x, x)
        offset = x - nearest_integer(x)
        factors = [y + shift for shift in range(count)]
        return cls(jnp.where(y < count, y + count, y), y < count, factors, offset)

    def series(self, derivative: int) -> Array:
        """Stirling's terms in 1/z, for a derivative of log Γ(z), without their common power."""
        coefficients = [
            number * math.factorial(2 * index + derivative) / math.factorial(2 * index + 2)
            for index, number in enumerate(_BERNOULLI[: len(self.factors)])
        ]
        return polynomial(coefficients, 1 / (self.large * self.large))


def _sine(x: Array) -> Array:
    """sin(πx) / π, for x from -½ to ½."""
    return small_sine(math.pi * x) * (1 / math.pi)


def log_gamma(x: Array) -> Array:
    z, raised, factors, offset = reduced = _Reduced.of(x)
    divisor = jnp.where(raised, math.prod(factors), 1) / jnp.where(x < 0, jnp.abs(_sine(offset)), 1)
    rest = (math.log(2 * math.pi) - 1) / 2 + reduced.series(0) / z
    result = ((z - 0.5) * (log(z) - 1) - log(divisor)) + rest
    return stored(jnp.where(x < 0, -result, result))


def digamma(x: Array) -> Array:
    z, raised, factors, offset = reduced = _Reduced.of(x)
    result = log(z) - (0.5 + reduced.series(1) / z) / z
    result -= jnp.where(raised, sum(1 / factor for factor in factors), 0)
    result -= jnp.where(x < 0, math.pi * _sine(0.5 - jnp.abs(offset)) / _sine(offset), 0)
    return stored(jnp.where((x <= 0) & (offset == 0), jnp.nan, result))


def trigamma(x: Array) -> Array:
    z, raised, factors, offset = reduced = _Reduced.of(x)
    result = (1 + (0.5 + reduced.series(2) / z) / z) / z
    result += jnp.where(raised, sum(1 / (factor * factor) for factor in factors), 0)
    return stored(jnp.where(x < 0, 1 / _sine(offset) ** 2 - result, result))
