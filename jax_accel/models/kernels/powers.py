"""Powers whose derivatives survive a base of zero, as a zero dose gives in (dose / c) ** h.

There a derivative of the power is infinite, and that of the base is zero. JAX's product of the two
is NaN, which spreads through the whole Hessian. Here it is zero.
"""

from functools import partial

import jax
import jax.numpy as jnp
from jax import Array, lax
from jax.custom_derivatives import SymbolicZero

from jax_accel.numerics import nonzero


def _huge(x: Array) -> float:
    return float(jnp.finfo(x.dtype).max) ** 0.5


def _guarded(x: Array, y: Array, pole: float = jnp.inf) -> Array:
    """x^y, with `pole` for 0^y = ∞. An infinite slope times a tangent of zero is zero."""
    singular = (x == 0) & (y < 1)
    # Any other tangent overflows, so the audit still sees a cusp, as of |x|^1.5, as one.
    steep = (singular & (y != 0)).astype(x.dtype) * _huge(x)
    at_zero = jnp.where(y < 0, pole, (y == 0).astype(x.dtype)) + x * steep * steep * steep * steep
    return jnp.where(singular, at_zero, lax.pow(jnp.where(singular, 1, x), y))


@jax.custom_jvp
def power(x: Array, y: Array) -> Array:
    return lax.pow(x, y)


@partial(power.defjvp, symbolic_zeros=True)
def _(primals: tuple[Array, Array], tangents: tuple[Array, Array]) -> tuple[Array, Array]:
    (x, y), (x_dot, y_dot) = primals, tangents
    moving, fitted = (not isinstance(tangent, SymbolicZero) for tangent in tangents)
    result, terms = _guarded(x, y) if moving else lax.pow(x, y), []
    if moving:
        # Under a fixed exponent an infinite slope stays so, and marks a boundary.
        terms.append(y * _guarded(x, y - 1, _huge(x) if fitted else jnp.inf) * x_dot)
    if fitted:
        terms.append(jnp.log(nonzero(x)) * result * y_dot)
    return result, sum(terms[1:], terms[0])
