"""Bought curvature: the base metric that secant pairs correct."""

from typing import NamedTuple

import jax.numpy as jnp
from jax import Array, lax

from jax_accel.models.balance import dense_balance, probed_balance
from jax_accel.models.face import Face
from jax_accel.models.objective import apply_to_rows
from jax_accel.numerics import nonzero, scatter
from jax_accel.reductions import every, largest, some
from jax_accel.subproblems.cholesky import damped_cholesky, inverse_factor
from jax_accel.types import Scalar, VectorMap

MAX_FACTOR_SIZE = 1024
SKETCH_RANK = 128
_REACH = 100
_FLAT = 30


class Curvature(NamedTuple):
    """The inverse metric `S K S`, for the diagonal `S = √diagonal`.

    `K` is `matrixᵀ matrix` if the matrix is square, and `I - matrixᵀ matrix` if it is wide. It
    is None where there are too many variables to store one.
    """

    diagonal: Array
    matrix: Array | None

    def solve(self, vector: Array) -> Array:
        assert self.matrix is not None
        scale = jnp.sqrt(self.diagonal)
        vector = scale * vector
        product = (self.matrix @ vector) @ self.matrix
        return scale * (product if len(self.matrix) == vector.size else vector - product)

    @property
    def usable(self) -> Array:
        assert self.matrix is not None
        # A failure anywhere in a factorisation reaches its last row.
        return every(jnp.isfinite(self.matrix[-1]) & (self.diagonal < jnp.inf))


def curvature_floor(face: Face, decrease: Scalar = 0.0) -> Array:
    """The least curvature to believe in each variable, given the latest step's `decrease`.

    Curvature that has all but faded would send a variable absurdly far. A line search or a secant
    pair cuts such a move short only where it raises the objective, and not along a flat direction.
    The floor vanishes as a solve converges.
    """
    reach = _REACH * jnp.maximum(jnp.abs(face.here.x), 1)
    return (jnp.abs(face.grad) + decrease / reach) / reach


def damped_hessian(
    hessian: Array, floor: Array, damping: Array, retry: Scalar = 0.0
) -> tuple[Array, Array, Array]:
    """Scales, the factor of the scaled Hessian plus at least `damping`, and the damping used."""
    # Along a variable without any curvature, propose a move of about the variable's size.
    floor *= jnp.where(some(hessian != 0), 1, _REACH)
    hessian += jnp.diag(jnp.maximum(floor - jnp.abs(jnp.diag(hessian)), 0))
    scale = nonzero(dense_balance(hessian))
    return scale, *damped_cholesky(hessian / scale[:, None] / scale, damping, retry)


def factored(hessian: Array, floor: Array, precision: float) -> Curvature:
    """A whole Hessian whose entries have the relative error `precision`."""
    scale, factor, _ = damped_hessian(hessian, floor, jnp.asarray(4 * precision, hessian.dtype))
    return Curvature(scale**-2, inverse_factor(factor))


def rebalanced(
    product: VectorMap, diagonal: Array, floor: Array, step: Array
) -> tuple[Array, Array]:
    """A diagonal inverse metric measured from the Hessian, and whether it differs by enough to use.

    The measurement is noisy, so it serves only to replace a `diagonal` that has the wrong units.
    Those are not to blame if the latest `step`, scaled so that s·Hs = 1, would still be flat. That
    is so with kernel features and a ridge, whose one repeated eigenvalue new units would scatter.
    """
    scale = probed_balance(product, lax.rsqrt(diagonal))
    known = (scale**2 > 0) & (scale**2 < jnp.inf)
    logs = jnp.where(known, -jnp.log(jnp.maximum(scale**2, floor)) - jnp.log(diagonal), 0)
    logs = jnp.where(known, logs, jnp.sum(logs) / jnp.sum(known))
    measured = diagonal * jnp.exp(logs)
    flat = jnp.sum((step * lax.rsqrt(measured)) ** 2) > _FLAT
    return measured, (jnp.std(logs) > 1.5) & ~flat


def sketched(product: VectorMap, diagonal: Array, seed: Array, dtype: jnp.dtype) -> Curvature:
    """A Nyström approximation from one block of products, with the rest of the spectrum flat.

    It is not `usable` if the block meets negative curvature.
    """
    rank = SKETCH_RANK
    scale = jnp.sqrt(diagonal / largest(diagonal)).astype(dtype)
    probes = scatter(rank * scale.size, seed, scale).reshape(rank, -1)
    images = scale * apply_to_rows(product, scale * probes)
    unit = largest(images[0])
    images, identity = images * (1 / unit), jnp.eye(rank, dtype=dtype)
    precision = float(jnp.finfo(jnp.float32).eps)

    def whiten(gram: Array, rows: Array) -> Array:
        return inverse_factor(lax.linalg.cholesky(gram)) @ rows

    core = probes @ images.T
    root = whiten(core + precision * jnp.trace(core) * identity, images)
    gram = root @ root.T
    # The last rows of the root see only what the others left, and so measure its level.
    level = jnp.mean(jnp.diag(gram)[-8:]) + 100 * precision * jnp.trace(gram)
    matrix = whiten(gram + level * identity, root).astype(diagonal.dtype)
    return Curvature(diagonal / largest(diagonal) / unit / level, matrix)
