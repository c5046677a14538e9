"""Exponentials, logarithms and powers in few operations, all of which a CPU can vectorise.

Most likelihoods spend their time here. The errors are a few units in the last place. Only `power`
serves float32, where XLA's own forms of the others are fast.
"""

import math
from collections.abc import Sequence
from functools import partial

import jax
import jax.numpy as jnp
import numpy as np
from jax import Array, lax

from jax_accel.branching import when
from jax_accel.numerics import tiny

_HIGHEST_POWER = 32  # the error of a power grows with its exponent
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


def _format(x: Array) -> tuple[int, int, np.dtype]:
    """The bits of the fraction, the bias of the exponent, and the integers of the same width."""
    limits = jnp.finfo(x.dtype)
    return limits.nmant, limits.maxexp - 1, np.dtype(f"int{limits.bits}")


def nearest_integer(x: Array) -> Array:
    return lax.round(x, lax.RoundingMethod.TO_NEAREST_EVEN)


def _exponential(x: Array) -> tuple[Array, Array, Array]:
    """`scale`, `even` and `odd` with exp(x) = scale (even + odd) / (even - odd).

    Each user ends in one division. XLA stores a quotient, where it would repeat other formulas.
    """
    # Comparisons, because `clip` takes longer.
    x = jnp.where(x > 710, 710, jnp.where(x < -709, -709, x))
    power = nearest_integer(x * (1 / math.log(2)))
    power = jnp.where(power > 1023, 1023, power)
    return _scaled_exponential(power, (x - power * _LOG_2_HEAD) - power * _LOG_2_TAIL)


def _scaled_exponential(power: Array, rest: Array) -> tuple[Array, Array, Array]:
    """Those of 2^power exp(rest), for a whole `power` and a small `rest`."""
    fraction, bias, integer = _format(rest)
    # Beside 2^fraction, an integer lies in the lowest bits.
    bits = lax.bitcast_convert_type(power + (2.0**fraction + bias), integer)
    scale = lax.bitcast_convert_type(bits << fraction, rest.dtype)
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


def _split_logarithm(x: Array, plus_one: bool) -> tuple[Array, Array]:
    """A whole `power` and a small `rest` for which the logarithm is power log 2 + rest."""
    # Split the argument into 2^power (1 + excess), with the second factor between √½ and √2.
    fraction, _, integer = _format(x)
    bits = lax.bitcast_convert_type(1 + x if plus_one else x, integer)
    power = (bits - np.array(math.sqrt(0.5), x.dtype).view(integer)) >> fraction
    excess = lax.bitcast_convert_type(bits - (power << fraction), x.dtype) - 1
    if plus_one:
        excess = jnp.where(power == 0, x, excess)
    # log(1 + excess) = 2 atanh(ratio), and 2 ratio = excess - excess ratio.
    ratio = excess / (2 + excess)
    series = polynomial(_ATANH, ratio * ratio) * (ratio * ratio)
    return power.astype(jnp.int32).astype(x.dtype), excess - ratio * (excess - series)


def _is_normal(x: Array) -> Array:
    return (x >= tiny(x)) & (x < jnp.inf)


@partial(jax.custom_jvp, nondiff_argnums=(1,))
def _logarithm(x: Array, plus_one: bool) -> Array:
    whole, (power, rest) = 1 + x if plus_one else x, _split_logarithm(x, plus_one)
    beyond = jnp.where(jnp.abs(whole) < tiny(x), -jnp.inf, jnp.where(whole > 0, whole, jnp.nan))
    return jnp.where(_is_normal(whole), power * math.log(2) + rest, beyond)


@_logarithm.defjvp
def _(plus_one: bool, primals: tuple[Array], tangents: tuple[Array]) -> tuple[Array, Array]:
    return _logarithm(*primals, plus_one), tangents[0] / (primals[0] + plus_one)


def log(x: Array) -> Array:
    return _logarithm(x, False) if x.dtype == jnp.float64 else jnp.log(x)


def log1p(x: Array) -> Array:
    return _logarithm(x, True)


def power(x: Array, y: Array) -> Array:
    """x^y. If any entry is negative or near overflow, all are left to XLA."""
    limits, (twos, rest) = jnp.finfo(x.dtype), _split_logarithm(x, False)
    # The head has an exact product with `twos`, so that a large or small x costs no digits.
    head = lax.reduce_precision(y, limits.nexp, limits.nmant - limits.nexp - 1)
    whole = nearest_integer(y * (twos + rest * (1 / math.log(2))))
    rest = ((head * twos - whole) + (y - head) * twos) * math.log(2) + y * rest
    scale, even, odd = _scaled_exponential(whole, rest)
    zero = (x == 0) & (y > 0)
    usual = _is_normal(x) & (jnp.abs(whole) < limits.maxexp - 3) & (jnp.abs(y) < _HIGHEST_POWER)
    result = jnp.where(zero, 0, scale * (even + odd) / (even - odd))
    return when(~jnp.all(usual | zero), lambda _: lax.pow(x, y), result)
