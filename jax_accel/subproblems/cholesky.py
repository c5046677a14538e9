"""Balancing and damped factorisation of a dense Hessian."""

import jax
import jax.numpy as jnp
from jax import Array, lax

from jax_accel.numerics import nonzero

# Up to this size, straight-line code beats a call to LAPACK, above all under `vmap`.
_UNROLLED_SIZE = 4


def balance(hessian: Array) -> Array:
    """Scales d with |H_ij| ≲ d_i d_j: the root of the diagonal if H is convex, 0 for a zero row."""
    scale = nonzero(jnp.sqrt(jnp.abs(jnp.diag(hessian))))
    peaks = jnp.max(jnp.abs(hessian) / scale[:, None] / scale, axis=1)
    return scale * jnp.sqrt(peaks)


def _cholesky(matrix: Array) -> Array:
    size = len(matrix)
    if size > _UNROLLED_SIZE:
        return lax.linalg.cholesky(matrix, symmetrize_input=False)
    columns: list[Array] = []
    for j in range(size):
        column = matrix[:, j] - sum(done * done[j] for done in columns)
        columns.append(jnp.where(jnp.arange(size) >= j, column * lax.rsqrt(column[j]), 0))
    return jnp.stack(columns, axis=1)


def cholesky_solve(factor: Array, vector: Array) -> Array:
    size = len(factor)
    if size > _UNROLLED_SIZE:
        # LAPACK is column-major: passing the transpose saves a copy of the factor.
        return jax.scipy.linalg.cho_solve((factor.T, False), vector)
    x = list(vector)
    for i in range(size):
        x[i] = (x[i] - sum(factor[i, j] * x[j] for j in range(i))) / factor[i, i]
    for i in reversed(range(size)):
        x[i] = (x[i] - sum(factor[j, i] * x[j] for j in range(i + 1, size))) / factor[i, i]
    return jnp.stack(x)


def damped_cholesky(matrix: Array, damping: Array) -> tuple[Array, Array]:
    """Factor a balanced `matrix` plus a multiple of the identity, at least `damping`.

    Returns the lower factor and the multiple that made the sum positive definite. The factor is NaN
    only if the matrix is not finite.
    """
    size = len(matrix)

    def attempt(carry: tuple[Array, Array, Array]) -> tuple[Array, Array, Array]:
        _, _, damping = carry
        factor = _cholesky(matrix + damping * jnp.eye(size, dtype=matrix.dtype))
        # Rounding needs little damping and negative curvature much, so the ladder is steep at first.
        return factor, damping, jnp.maximum(4 * damping, damping**0.6 / 4)

    def failed(carry: tuple[Array, Array, Array]) -> Array:
        factor, tried, _ = carry
        return ~(factor[-1, -1] > 0) & (tried < 2 * size)

    start = jnp.zeros_like(matrix), jnp.zeros_like(damping), damping
    return lax.while_loop(failed, attempt, start)[:2]
