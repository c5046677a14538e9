"""Bought curvature: the base metric that secant pairs correct."""

from typing import NamedTuple

import jax
import jax.numpy as jnp
from jax import Array, lax

from jax_accel.models.objective import apply_to_rows
from jax_accel.numerics import largest, scatter
from jax_accel.subproblems.cholesky import balance, cholesky_solve, damped_cholesky
from jax_accel.types import VectorMap

MAX_FACTOR_SIZE = 1024
SKETCH_RANK = 128


class Curvature(NamedTuple):
    """The inverse metric `S K S`, for the diagonal `S = √diagonal`.

    `matrix` is square and is the Cholesky factor of `K⁻¹`, or it is wide and `K = I - matrixᵀ
    matrix`.
    """

    diagonal: Array
    matrix: Array

    def solve(self, vector: Array) -> Array:
        scale = jnp.sqrt(self.diagonal)
        vector = scale * vector
        if len(self.matrix) == vector.size:
            return scale * cholesky_solve(self.matrix, vector)
        return scale * (vector - (self.matrix @ vector) @ self.matrix)

    @property
    def usable(self) -> Array:
        # A failure anywhere in a factorisation reaches its last row.
        return jnp.all(jnp.isfinite(self.matrix[-1])) & jnp.all(self.diagonal < jnp.inf)


def factored(hessian: Array, here_x: Array, grad: Array, damping: Array) -> tuple[Curvature, Array]:
    """The Hessian plus a multiple of its own diagonal, and that multiple: at least `damping`."""
    scale = balance(hessian)
    # Along a variable without curvature, propose a move of about the variable's size.
    fallback = jnp.sqrt(jnp.abs(grad) / (damping * jnp.maximum(jnp.abs(here_x), 1)))
    scale = jnp.where(scale > 0, scale, jnp.where(fallback > 0, fallback, 1))
    factor, damping = damped_cholesky(hessian / scale[:, None] / scale, damping)
    return Curvature(scale**-2, factor), damping


def sketched(product: VectorMap, diagonal: Array, rank: int, seed: Array) -> Curvature:
    """A Nyström approximation from one block of products, with the rest of the spectrum flat.

    It is not `usable` if the block meets negative curvature.
    """
    scale = jnp.sqrt(diagonal / largest(diagonal))
    probes = scatter(rank * scale.size, seed, scale).reshape(rank, -1)
    images = scale * apply_to_rows(product, scale * probes)
    unit = largest(images)
    images, identity = images / unit, jnp.eye(rank, dtype=scale.dtype)
    precision = float(jnp.finfo(jnp.float32).eps)

    def whiten(gram: Array, rows: Array) -> Array:
        factor = lax.linalg.cholesky(gram)
        return jax.scipy.linalg.solve_triangular(factor, identity, lower=True) @ rows

    core = probes @ images.T
    root = whiten(core + precision * jnp.trace(core) * identity, images)
    gram = root @ root.T
    # The last rows of the root see only what the others left, and so measure its level.
    level = jnp.mean(jnp.diag(gram)[-8:]) + 100 * precision * jnp.trace(gram)
    return Curvature(scale**2 / (unit * level), whiten(gram + level * identity, root))
