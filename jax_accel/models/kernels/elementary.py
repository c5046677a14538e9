"""Float64 exponentials and logarithms in few operations, all of which a CPU can vectorise.

Most likelihoods spend their time here. The errors are a few units in the last place.
"""

import math
from collections.abc import Sequence
from functools import partial

import jax
import jax.numpy as jnp
import numpy as np
from jax import Array, lax

from jax_accel.numerics import tiny

_FRACTION_BITS, _BIAS = 52, 1023
_ROOT_OF_HALF = int(np.float64(math.sqrt(0.5)).view(np.int64))
_ATANH = [2 / (2 * term + 1) for term in range(1, 11)]
# log 2 in two parts, of which the first has exact products with small integers.
_LOG_2_HEAD, _LOG_2_TAIL = 0.693145751953125, 1.4286068203094173e-06
# exp(r) = p(r) / p(-r) to order 12 in r, for the polynomial p with these coefficients (Padé).
_PADE = [math.comb(6, power) / math.perm(12, power) for power in range(7)]


def polynomial(coefficients: Sequence[float], x: Array) -> Array:
    """The coefficients start with the constant one, and there are at least two."""
    result: Array | float = coefficients[-1]
    for coefficient in reversed(coefficients[:-1]):
        result = result * x + coefficient
    return jnp.asarray(result)


def _exponential(x: Array) -> tuple[Array, Array, Array]:
    """`scale`, `even` and `odd` with exp(x) = scale (even + odd) / (even - odd).

    Each user ends in one division. XLA stores a quotient, where it would repeat other formulas.
    """
    # Comparisons, because `clip` takes longer.
    x = jnp.where(x > 710, 710, jnp.where(x < -709, -709, x))
    power = lax.round(x * (1 / math.log(2)), lax.RoundingMethod.TO_NEAREST_EVEN)
    power = jnp.where(power > _BIAS, _BIAS, power)
    rest = (x - power * _LOG_2_HEAD) - power * _LOG_2_TAIL
    # Beside 2^52, an integer lies in the lowest bits.
    bits = lax.bitcast_convert_type(power + (2.0**_FRACTION_BITS + _BIAS), jnp.int64)
    scale = lax.bitcast_convert_type(bits << _FRACTION_BITS, x.dtype)
    return scale, polynomial(_PADE[::2], rest * rest), rest * polynomial(_PADE[1::2], rest * rest)


def exp(x: Array) -> Array:
    scale, even, odd = _exponential(x)
    return scale * (even + odd) / (even - odd)


def expm1(x: Array) -> Array:
    scale, even, odd = _exponential(x)
    return ((scale - 1) * even + (scale + 1) * odd) / (even - odd)


def logistic(x: Array) -> Array:
    scale, even, odd = _exponential(-x)
    return (even - odd) / ((even - odd) + scale * (even + odd))


def cosh(x: Array) -> Array:
    root = exp(jnp.abs(x) / 2)  # exp(x) itself would overflow too soon
    return root * (root / 2) + 0.5 / (root * root)


def sinh(x: Array) -> Array:
    excess = expm1(jnp.abs(x) / 2)
    root = excess + 1
    return jnp.sign(x) * excess * (1 + 1 / root) * ((root + 1 / root) / 2)


@partial(jax.custom_jvp, nondiff_argnums=(1,))
def _logarithm(x: Array, plus_one: bool) -> Array:
    # Split the argument into 2^power (1 + rest), with the second factor between √½ and √2.
    whole = 1 + x if plus_one else x
    bits = lax.bitcast_convert_type(whole, jnp.int64)
    power = (bits - _ROOT_OF_HALF) >> _FRACTION_BITS
    rest = lax.bitcast_convert_type(bits - (power << _FRACTION_BITS), x.dtype) - 1
    if plus_one:
        rest = jnp.where(power == 0, x, rest)
    # log(1 + rest) = 2 atanh(ratio), and 2 ratio = rest - rest ratio.
    ratio = rest / (2 + rest)
    series = polynomial(_ATANH, ratio * ratio) * (ratio * ratio)
    result = power.astype(jnp.int32).astype(x.dtype) * math.log(2) + (
        rest - ratio * (rest - series)
    )
    beyond = jnp.where(jnp.abs(whole) < tiny(x), -jnp.inf, jnp.where(whole > 0, whole, jnp.nan))
    return jnp.where((whole >= tiny(x)) & (whole < jnp.inf), result, beyond)


@_logarithm.defjvp
def _(plus_one: bool, primals: tuple[Array], tangents: tuple[Array]) -> tuple[Array, Array]:
    return _logarithm(*primals, plus_one), tangents[0] / (primals[0] + plus_one)


def log(x: Array) -> Array:
    return _logarithm(x, False) if x.dtype == jnp.float64 else jnp.log(x)


def log1p(x: Array) -> Array:
    return _logarithm(x, True)
