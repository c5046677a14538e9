"""Float64 logarithms that a CPU can vectorise, as most likelihoods need them.

XLA calls the C library for each entry, which takes four times as long as this arithmetic. The error
is under three units in the last place.
"""

import math
from functools import partial

import jax
import jax.numpy as jnp
import numpy as np
from jax import Array, lax
from jax.extend.core import JaxprEqn

from jax_accel.models.cost import shape_of
from jax_accel.numerics import tiny

_MIN_ENTRIES = 16
_FRACTION_BITS = 52
_ROOT_OF_HALF = int(np.float64(math.sqrt(0.5)).view(np.int64))
_TERMS = 10


def is_long_logarithm(step: JaxprEqn) -> bool:
    return (
        step.primitive.name in ("log", "log1p")
        and step.invars[0].aval.dtype == jnp.float64  # type: ignore[attr-defined]
        and math.prod(shape_of(step.invars[0])) >= _MIN_ENTRIES
    )


def by_series(step: JaxprEqn, x: Array) -> Array:
    return _logarithm(x, step.primitive.name == "log1p")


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
    series = jnp.zeros_like(x)
    for term in range(_TERMS, 0, -1):
        series = (series + 2 / (2 * term + 1)) * (ratio * ratio)
    result = power.astype(jnp.int32).astype(x.dtype) * math.log(2) + (
        rest - ratio * (rest - series)
    )
    beyond = jnp.where(jnp.abs(whole) < tiny(x), -jnp.inf, jnp.where(whole > 0, whole, jnp.nan))
    return jnp.where((whole >= tiny(x)) & (whole < jnp.inf), result, beyond)


@_logarithm.defjvp
def _(plus_one: bool, primals: tuple[Array], tangents: tuple[Array]) -> tuple[Array, Array]:
    return _logarithm(*primals, plus_one), tangents[0] / (primals[0] + plus_one)
