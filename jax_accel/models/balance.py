"""Scales d that give the rows of H / d dᵀ a size near 1. A zero row gets the scale 0."""

import jax.numpy as jnp
from jax import Array, lax

from jax_accel.numerics import nonzero, scatter
from jax_accel.reductions import largest
from jax_accel.types import VectorMap

_ROUNDS, _PROBES = 4, 3
BALANCING_PRODUCTS = _ROUNDS * _PROBES


def dense_balance(hessian: Array) -> Array:
    """The root of the diagonal if the matrix is convex, raised where other entries dominate."""
    scale = nonzero(jnp.sqrt(jnp.abs(jnp.diag(hessian))))
    peaks = largest(hessian / scale[:, None] / scale)
    # A diagonal that is all but zero, as at a saddle, says nothing about the variables' units.
    return jnp.where(peaks > 1e4, jnp.sqrt(largest(hessian)), scale * jnp.sqrt(peaks))


def probed_balance(product: VectorMap, scale: Array) -> Array:
    """Improves the guess `scale`. Each round at least halves the logarithm of the imbalance."""

    def rebalance(index: Array, scale: Array) -> Array:
        def add_probe(probe: Array, total: Array) -> Array:
            signs = scatter(scale.size, _PROBES * index + probe, scale)
            return total + jnp.abs(product(signs / nonzero(scale)))

        rows = lax.fori_loop(0, _PROBES, add_probe, jnp.zeros_like(scale))
        return jnp.sqrt(nonzero(scale)) * jnp.sqrt(rows / _PROBES)

    return lax.fori_loop(0, _ROUNDS, rebalance, scale)
