"""Powers whose derivatives survive a base of zero, as a zero dose gives in (dose / c) ** h.

There a derivative of the power is infinite, and that of the base is zero. JAX's product of the two
is NaN, which spreads through the whole Hessian. A finite stand-in makes it zero.
"""

import math
from functools import partial

import jax
import jax.numpy as jnp
from jax import Array, lax
from jax.custom_derivatives import SymbolicZero

from jax_accel.numerics import nonzero


def power(x: Array, y: Array, steep: bool) -> Array:
    """x^y. An infinite curvature at zero counts as none, or as huge if `steep`."""
    return _power(x, y, 0, math.inf, steep)


@partial(jax.custom_jvp, nondiff_argnums=(2, 3, 4))
def _power(x: Array, y: Array, order: int, pole: float, steep: bool) -> Array:
    """The power in a derivative of this `order`, with `pole` in place of 0^y = ∞."""
    # Inside a `scan`, JAX takes a second derivative from this body and not from the rule.
    singular = (x == 0) & (y < 1)
    at_zero = jnp.where(y < 0, pole, (y == 0).astype(x.dtype))
    return jnp.where(singular, at_zero, lax.pow(jnp.where(singular, 1, x), y))


@partial(_power.defjvp, symbolic_zeros=True)
def _(order: int, pole: float, steep: bool, primals: tuple, tangents: tuple) -> tuple:
    (x, y), (x_dot, y_dot) = primals, tangents
    result, huge = _power(x, y, order, pole, steep), float(jnp.finfo(x.dtype).max) ** 0.5
    fitted, terms = not isinstance(y_dot, SymbolicZero), []
    if not isinstance(x_dot, SymbolicZero):
        # A slope is never dropped. Under a fixed exponent it stays infinite, and marks a boundary.
        following = steep * huge if order else huge if fitted else math.inf
        terms.append(y * _power(x, y - 1, order + 1, following, steep) * x_dot)
    if fitted:
        terms.append(jnp.log(nonzero(x)) * result * y_dot)
    return result, sum(terms[1:], terms[0])
