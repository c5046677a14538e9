"""Functions of a matrix's spectrum, whose derivatives stay finite where eigenvalues coincide."""

from collections.abc import Callable
from functools import partial
from typing import Any

import jax
import jax.numpy as jnp
from jax import Array
from jax.custom_batching import sequential_vmap

from jax_accel.hardware import on_cpu
from jax_accel.numerics import epsilon, full_precision, nonzero

# Takes a spectrum along the last axis. Returns the new one, and each entry's own slope: the limit
# of (f_i - f_j) / (λ_i - λ_j) as two eigenvalues meet.
SpectralMap = Callable[[Array], tuple[Array, Array]]


def _lane_by_lane(decompose: Callable[[Array], Any]) -> jax.custom_jvp:
    """On a CPU, two batched LAPACK calls that run side by side can each wait for the other."""

    @jax.custom_jvp
    def guarded(matrix: Array) -> Any:
        return (sequential_vmap(decompose) if on_cpu() else decompose)(matrix)

    return guarded


eigh = _lane_by_lane(lambda matrix: tuple(jnp.linalg.eigh(matrix)))
_svd = _lane_by_lane(lambda matrix: tuple(jnp.linalg.svd(matrix, full_matrices=False)))
singular_values = _lane_by_lane(jnp.linalg.svdvals)


def adjoint(matrix: Array) -> Array:
    return jnp.conj(matrix.mT)


def hermitian(matrix: Array) -> Array:
    return (matrix + adjoint(matrix)) / 2


@full_precision()
def _compose(left: Array, spectrum: Array, right: Array) -> Array:
    return (left * spectrum[..., None, :]) @ right


def _over_gaps(matrix: Array, spectrum: Array) -> Array:
    """Entry (i, j) over spectrum[j] - spectrum[i], and 0 on the diagonal."""
    identity = jnp.eye(spectrum.shape[-1], dtype=spectrum.dtype)
    return (1 - identity) * matrix / (spectrum[..., None, :] - spectrum[..., :, None] + identity)


# Only second derivatives reach these two rules. JAX's own would call LAPACK again, unguarded.
@eigh.defjvp
@full_precision()
def _(primals: tuple[Array], tangents: tuple[Array]) -> tuple[tuple, tuple]:
    values, basis = eigh(primals[0])
    turned = adjoint(basis) @ hermitian(tangents[0]) @ basis
    moved = jnp.real(jnp.diagonal(turned, axis1=-2, axis2=-1))
    return (values, basis), (moved, basis @ _over_gaps(turned, values))


@_svd.defjvp
@full_precision()
def _(primals: tuple[Array], tangents: tuple[Array]) -> tuple[tuple, tuple]:
    left, values, right = _svd(primals[0])
    across, identity = values[..., None, :], jnp.eye(values.shape[-1], dtype=values.dtype)

    def rotation(basis: Array, image: Array) -> Array:
        turned = adjoint(basis) @ image
        phase = identity * (turned - hermitian(turned)) / 2 / across
        inner = _over_gaps(2 * hermitian(turned * across), values**2) + phase
        return basis @ inner + (image - basis @ turned) / across

    image, coimage = tangents[0] @ adjoint(right), adjoint(tangents[0]) @ left
    moved = jnp.real(jnp.sum(jnp.conj(left) * image, -2))
    changes = rotation(left, image), moved, adjoint(rotation(adjoint(right), coimage))
    return (left, values, right), changes


def _divided_differences(old: Array, new: Array, slopes: Array) -> Array:
    gaps = old[..., :, None] - old[..., None, :]
    sizes = jnp.abs(old[..., :, None]) + jnp.abs(old[..., None, :])
    close = jnp.abs(gaps) <= epsilon(old) ** 0.5 * sizes
    ratios = (new[..., :, None] - new[..., None, :]) / jnp.where(close, 1, gaps)
    return jnp.where(close, (slopes[..., :, None] + slopes[..., None, :]) / 2, ratios)


@partial(jax.custom_jvp, nondiff_argnums=(0,))
def map_eigenvalues(function: SpectralMap, matrix: Array) -> Array:
    """The Hermitian part of `matrix`, with `function` applied to its eigenvalues."""
    old, basis = eigh(matrix)
    return hermitian(_compose(basis, function(old)[0], adjoint(basis)))


@map_eigenvalues.defjvp
@full_precision()
def _(function: SpectralMap, primals: tuple[Array], tangents: tuple[Array]) -> tuple[Array, Array]:
    old, basis = eigh(primals[0])
    turned = adjoint(basis) @ hermitian(tangents[0]) @ basis
    identity = jnp.eye(old.shape[-1], dtype=old.dtype)
    diagonal = jnp.real(jnp.sum(turned * identity, -1))
    new, moved, slopes = jax.jvp(function, (old,), (diagonal,), has_aux=True)
    inner = (1 - identity) * _divided_differences(old, new, slopes) * turned
    inner += identity * moved[..., None]
    result = _compose(basis, new, adjoint(basis))
    return hermitian(result), hermitian(basis @ inner @ adjoint(basis))


@singular_values.defjvp
@full_precision()
def _(primals: tuple[Array], tangents: tuple[Array]) -> tuple[Array, Array]:
    left, values, right = _svd(primals[0])
    return values, jnp.real(jnp.sum(jnp.conj(left) * (tangents[0] @ adjoint(right)), -2))


@jax.custom_jvp
def shrink_singular_values(matrix: Array, threshold: Array) -> Array:
    """`matrix` with `threshold`, whose last axis has length 1, taken off its singular values."""
    left, old, right = _svd(matrix)
    return _compose(left, jnp.maximum(old - threshold, 0), right)


@shrink_singular_values.defjvp
@full_precision()
def _(primals: tuple[Array, Array], tangents: tuple[Array, Array]) -> tuple[Array, Array]:
    (matrix, threshold), (move, raised) = primals, tangents
    left, old, right = _svd(matrix)
    new, slopes = jnp.maximum(old - threshold, 0), (old >= threshold).astype(old.dtype)
    ratios = jnp.where(old > 0, new / nonzero(old), slopes)
    sums = old[..., :, None] + old[..., None, :]
    rotating = (new[..., :, None] + new[..., None, :]) / nonzero(sums)
    rotating = jnp.where(sums > 0, rotating, slopes[..., None])

    rows, columns = adjoint(left) @ move, move @ adjoint(right)
    turned = rows @ adjoint(right)
    inner = _divided_differences(old, new, slopes) * hermitian(turned)
    inner += rotating * (turned - hermitian(turned))
    inner -= (ratios[..., :, None] + ratios[..., None, :]) * turned
    inner -= jnp.eye(old.shape[-1], dtype=old.dtype) * (slopes * raised)[..., None]
    outside = _compose(columns, ratios, right) + _compose(left, ratios, rows)
    return _compose(left, new, right), left @ inner @ right + outside
