"""Floating-point helpers."""

from collections.abc import Iterator
from contextlib import contextmanager
from typing import TypeVar

import jax
import jax.numpy as jnp
from jax import Array, lax
from jax.typing import ArrayLike

from jax_accel.hardware import on_cpu
from jax_accel.reductions import dot
from jax_accel.types import Point, PyTree, Scalar

T = TypeVar("T")


@contextmanager
def full_precision() -> Iterator[None]:
    """A scope or decorator for matrix products. By default a GPU keeps three digits of float32.

    A CPU keeps them all, and from jax 0.12 it takes five times as long if it is asked to. A
    derivative rule is traced outside its caller's scope, so it needs its own.
    """
    with jax.default_matmul_precision("default" if on_cpu() else "highest"):
        yield


def epsilon(x: Array) -> float:
    return float(jnp.finfo(x.dtype).eps)


def tiny(x: Array) -> float:
    return float(jnp.finfo(x.dtype).tiny)


def nonzero(x: Array) -> Array:
    """`x` with ones for zeros: a safe divisor where the numerator vanishes too."""
    return jnp.where(x == 0, 1, x)


def finite_or_zero(x: Array) -> Array:
    return jnp.where(jnp.isfinite(x), x, 0)


def norm(tree: PyTree) -> Array:
    """The Euclidean norm, without overflow or underflow in the squares."""
    leaves = jax.tree.leaves(tree)
    # Not `largest`, which reduces one axis and may slice it: a leaf has any shape and sharding.
    peaks = jnp.stack([jnp.max(jnp.abs(x)) for x in leaves])
    scale = lax.stop_gradient(nonzero(jnp.max(peaks)))
    return scale * jnp.sqrt(sum(jnp.sum(jnp.abs(x / scale) ** 2) for x in leaves))


def interpolate(start: T, end: T, fraction: Scalar) -> T:
    """A convex combination that returns either end exactly, and stays between them."""

    def leaf(a: Array, b: Array) -> Array:
        share = jnp.asarray(fraction, jnp.finfo(a.dtype).dtype)
        mixed = (1 - share) * a + share * b
        if jnp.iscomplexobj(mixed):
            return mixed
        # Rounding must not carry the mean of two points on a bound past that bound.
        low, high = jnp.minimum(a, b), jnp.maximum(a, b)
        return mixed + lax.stop_gradient(jnp.clip(mixed, low, high) - mixed)

    return jax.tree.map(leaf, start, end)


def scatter(size: int, seed: ArrayLike, like: Array) -> Array:
    """Reproducible pseudo-random numbers with random signs and magnitudes in [1/2, 3/2).

    An integer hash: on a CPU it compiles and runs several times faster than `jax.random`.
    """
    bits = jnp.arange(size, dtype=jnp.uint32)
    bits += (jnp.asarray(seed, jnp.uint32) + 1) * jnp.uint32(0x9E3779B9)
    for multiplier in (0x85EBCA6B, 0xC2B2AE35):
        bits = (bits ^ (bits >> 15)) * jnp.uint32(multiplier)
    uniform = (bits >> 8).astype(like.dtype) / 2**23 - 1
    return uniform + jnp.where(uniform < 0, -0.5, 0.5)


def value_noise(value: Array) -> Array:
    """A generous bound on the rounding error of an objective that sums many terms."""
    return epsilon(value) ** 0.8 * jnp.abs(value)


def held_noise(point: Point) -> Array:
    """The error in the value that comes from rounding a point where the gradient is not zero."""
    return value_noise(dot(jnp.abs(point.grad), jnp.abs(point.x)))


def reconcile(start: Array, end: Array, estimate: Array, noise: Scalar = 0.0) -> Array:
    """The change from value `start` to value `end`, resolved below their rounding error.

    `estimate` comes from slopes, which keep their accuracy near a minimiser and ignore a constant
    offset. It is believed as far as the values allow. A non-finite outcome counts as +infinity.
    """
    margin = value_noise(start) + noise
    result = jnp.clip(estimate, end - start - margin, end - start + margin)
    return jnp.where(jnp.isfinite(end) & jnp.isfinite(estimate), result, jnp.inf)


def change(start: Point, end: Point, noise: Scalar = 0.0, normal: Array | None = None) -> Array:
    """How much higher the objective is at `end` than at `start`; see `reconcile`.

    `normal` is a subgradient at `end` of any penalty and constraint.
    """
    slope = (start.grad + end.grad) / 2
    if normal is not None:
        slope, noise = slope + normal, noise + held_noise(start)
    trapezoid = dot(slope, end.x - start.x)
    return reconcile(start.value, end.value, trapezoid, noise)
