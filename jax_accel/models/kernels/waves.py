"""Sines and cosines by a polynomial.

XLA calls the C library for each entry, and calls it again for each use of the result.
"""

import math
from collections.abc import Callable
from fractions import Fraction

import jax.numpy as jnp
from jax import Array, lax

from jax_accel.branching import when
from jax_accel.models.kernels.elementary import nearest_integer, polynomial

_PI = Fraction("3.141592653589793238462643383279502884197169399375")


def _series(x: Array, first: int, last: int) -> Array:
    """Taylor's terms from the power `first` to `last`, over the first's sign and power."""
    orders = enumerate(range(first, last + 1, 2))
    return polynomial([(-1) ** term / math.factorial(order) for term, order in orders], x * x)


def small_sine(x: Array) -> Array:
    """For x from -π/2 to π/2."""
    return x - x * (x * x) * _series(x, 3, 21 if x.dtype == jnp.float64 else 13)


def _wave(x: Array, phase: int, exact: Callable[[Array], Array]) -> Array:
    """sin(x + phase π/2), unless some entry is so large that it takes the `exact` function."""
    digits, last = jnp.finfo(x.dtype).nmant // 2, 16 if x.dtype == jnp.float64 else 10
    quarters = nearest_integer(x * (2 / math.pi))
    # π/2 in parts so short that their products with the number of quarter turns are exact.
    rest, remaining = x, _PI / 2
    for count in (1, 2, 3):
        part = Fraction(round(remaining * 2 ** (count * digits - 1)), 2 ** (count * digits - 1))
        rest, remaining = rest - quarters * float(part), remaining - part
    rest -= quarters * float(remaining)
    # A series of its own makes each peak exactly 1, as 1 - cos(x) and arccos need.
    sine = rest - rest * (rest * rest) * _series(rest, 3, last)
    cosine = 1 - (rest * rest) * _series(rest, 2, last)
    quadrant = quarters + phase - 4 * jnp.floor((quarters + phase) / 4)
    size = jnp.where((quadrant == 1) | (quadrant == 3), cosine, sine)
    result = jnp.where(quadrant < 2, size, -size)
    return when(jnp.any(jnp.abs(x) > 2.0**digits), lambda _: exact(x), result)


def sin(x: Array) -> Array:
    return _wave(x, 0, lax.sin)


def cos(x: Array) -> Array:
    return _wave(x, 1, lax.cos)
