"""Logarithms whose curvature survives a huge argument, as log(1 + exp(z)) gives.

JAX divides by the argument's square. In float32 that overflows from z = 44, and the curvature comes
out as 1 where it should be 0. Here each factor is divided in turn.
"""

import jax
from jax import Array, lax


@jax.custom_jvp
def _reciprocal(x: Array) -> Array:
    return 1 / x


@_reciprocal.defjvp
def _(primals: tuple[Array], tangents: tuple[Array]) -> tuple[Array, Array]:
    result = _reciprocal(*primals)
    return result, -result * (result * tangents[0])


log = jax.custom_jvp(lambda x: lax.log(x))
log.defjvps(lambda tangent, _, x: tangent * _reciprocal(x))
log1p = jax.custom_jvp(lambda x: lax.log1p(x))
log1p.defjvps(lambda tangent, _, x: tangent * _reciprocal(1 + x))
