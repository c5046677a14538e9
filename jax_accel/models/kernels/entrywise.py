"""Which functions of long arrays have a faster form, and when."""

import math
from collections.abc import Callable
from typing import Any

import jax
import jax.numpy as jnp
from jax import Array, lax
from jax.extend.core import JaxprEqn

from jax_accel.models.cost import dtype_of, shape_of
from jax_accel.models.kernels import elementary, gamma, waves
from jax_accel.models.kernels.fusion import MIN_GRID_ENTRIES, unfused

_MIN_ENTRIES = 16
_HIGHEST_POWER = 8


def known(value: Any) -> float:
    """The value, if it is one number that is known while tracing, and otherwise NaN."""
    return math.nan if isinstance(value, jax.core.Tracer) or jnp.ndim(value) else float(value)


def _power(x: Array, exponent: Any) -> Array:
    """A whole or half exponent takes only products and a root."""
    x = jnp.asarray(x)
    halves = 2 * known(exponent)
    if not (halves.is_integer() and abs(halves) <= 2 * _HIGHEST_POWER):
        return elementary.power(x, jnp.asarray(exponent, x.dtype))
    whole, half = divmod(abs(int(halves)), 2)
    result = x**whole * jnp.sqrt(x) if half else x**whole
    return 1 / result if halves < 0 else result


def _polygamma(order: Any, x: Array) -> Array:
    return gamma.trigamma(x) if known(order) == 1 else lax.polygamma(order, x)


_FLOAT32: dict[str, Callable[..., Array]] = {
    "lgamma": gamma.log_gamma,
    "digamma": gamma.digamma,
    "polygamma": _polygamma,
    "pow": _power,
    "sin": waves.sin,
    "cos": waves.cos,
}
_FORMS = {
    "float32": _FLOAT32,
    "float64": {
        **_FLOAT32,
        "exp": elementary.exp,
        "expm1": elementary.expm1,
        "cosh": elementary.cosh,
        "sinh": elementary.sinh,
        "logistic": elementary.logistic,
        "log": elementary.log,
        "log1p": elementary.log1p,
    },
}


def has_faster_form(step: JaxprEqn) -> bool:
    return any(
        math.prod(shape_of(result)) >= _MIN_ENTRIES
        and step.primitive.name in _FORMS.get(dtype_of(result).name, ())
        for result in step.outvars
    )


def by_faster_form(step: JaxprEqn, *operands: Any) -> Array:
    form, x = _FORMS[dtype_of(step.outvars[0]).name][step.primitive.name], operands[0]
    if len(operands) == 1 and x.shape[-1] < _MIN_ENTRIES and x.size >= MIN_GRID_ENTRIES:
        # Only the last axis is vectorised.
        return unfused(form(unfused(x).ravel())).reshape(x.shape)
    # Otherwise XLA may repeat the formula inside each sum, one operation at a time.
    return lax.optimization_barrier(form(*operands))
