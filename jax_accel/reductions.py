"""Reductions along the last axis, in the form that is cheapest for their length.

On a CPU, XLA allocates buffers for every reduction in a program at each call, whether it runs or
not. With a few variables that costs more than the solve, so short reductions are written out.
"""

import functools
from collections.abc import Callable

import jax.numpy as jnp
from jax import Array, lax

UNROLLED_SIZE = 4
# Below this length XLA spends three kernels on one sum, but only one on several side by side.
_JOINT_SIZE = 4096


def _reduction(
    whole: Callable[..., Array], pair: Callable[[Array, Array], Array]
) -> Callable[[Array], Array]:
    def reduce(x: Array) -> Array:
        if 0 < x.shape[-1] <= UNROLLED_SIZE:
            return functools.reduce(pair, jnp.unstack(x, axis=-1))
        return whole(x, axis=-1)

    return reduce


total = _reduction(jnp.sum, lax.add)
highest = _reduction(jnp.max, lax.max)
every = _reduction(jnp.all, lax.bitwise_and)
some = _reduction(jnp.any, lax.bitwise_or)


def largest(x: Array) -> Array:
    return highest(jnp.abs(x))


def typical(x: Array) -> Array:
    return total(jnp.abs(x)) / x.shape[-1]


def dot(rows: Array, vector: Array) -> Array:
    return total(rows * vector) if vector.size <= UNROLLED_SIZE else rows @ vector


def totals(*vectors: Array) -> tuple[Array, ...]:
    """The `total` of each of two or more vectors of one length and dtype."""
    if not UNROLLED_SIZE < vectors[0].size < _JOINT_SIZE:
        return tuple(map(total, vectors))
    zeros = (jnp.zeros((), vectors[0].dtype),) * len(vectors)
    return tuple(lax.reduce(vectors, zeros, lambda a, b: tuple(map(lax.add, a, b)), (0,)))
