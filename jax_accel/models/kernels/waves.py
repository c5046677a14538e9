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
_TAYLOR = [(-1) ** term / math.factorial(2 * term + 1) for term in range(1, 11)]


def small_sine(x: Array) -> Array:
    """For x from -π/2 to π/2."""
    terms = _TAYLOR if x.dtype == jnp.float64 else _TAYLOR[:6]
    return x + x * (x * x) * polynomial(terms, x * x)


def _wave(x: Array, phase: float, exact: Callable[[Array], Array]) -> Array:
    """sin(x + π phase), unless some entry is so large that it takes the `exact` function."""
    digits = jnp.finfo(x.dtype).nmant // 2
    turns = nearest_integer(x * (1 / math.pi) + phase)
    # π in parts so short that their products with the number of turns are exact.
    rest, remaining = x, _PI
    for count in (1, 2, 3):
        part = Fraction(round(remaining * 2 ** (count * digits - 2)), 2 ** (count * digits - 2))
        rest, remaining = rest - (turns - phase) * float(part), remaining - part
    rest -= (turns - phase) * float(remaining)
    result = small_sine(jnp.where(turns == 2 * jnp.floor(turns / 2), rest, -rest))
    return when(jnp.any(jnp.abs(x) > 2.0**digits), lambda _: exact(x), result)


def sin(x: Array) -> Array:
    return _wave(x, 0, lax.sin)


def cos(x: Array) -> Array:
    return _wave(x, 0.5, lax.cos)
