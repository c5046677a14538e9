"""Logarithms of sums of exponentials, in forms whose derivatives are cheap."""

import math

import jax.numpy as jnp
from jax import Array, lax

from jax_accel.numerics import epsilon


def log_add_exp(a: Array, b: Array) -> Array:
    """As in `softplus`. JAX's slope takes a second exponential, and this one only a division.

    Each branch is the whole function, so derivatives are right where they meet.
    """
    # Where a slope has rounded to 1, its curvature must vanish too. In softplus(z) - z it would
    # otherwise hold Newton's steps back for ever, with no slope to lead them away.
    far = -math.log(epsilon(a) / 2)
    moving_a, moving_b = (
        jnp.where(x - y > far, lax.stop_gradient(x), x) for x, y in [(a, b), (b, a)]
    )
    gap = jnp.where((a == b) & jnp.isinf(b), 0, moving_a - moving_b)
    return jnp.where(gap > 0, a, b) + jnp.log1p(jnp.exp(jnp.where(gap > 0, -gap, gap)))


def _decaying_sums(decays: Array, terms: Array) -> tuple[Array, Array]:
    """Each sum is the last one times a decay, plus a term. Also the products of the decays."""

    def add(carry: tuple[Array, Array], new: tuple[Array, Array]) -> tuple[tuple, tuple]:
        following = carry[0] * new[0] + new[1], carry[1] * new[0]
        return following, following

    start = jnp.zeros_like(terms[0]), jnp.ones_like(decays[0])
    return lax.scan(add, start, (decays, terms))[1]


def running_log_sum_exp(x: Array, axis: int, reverse: bool) -> Array:
    """As in a Cox model. JAX differentiates `cumlogsumexp` as a tree of dozens of `logaddexp`."""
    x = jnp.moveaxis(jnp.flip(x, axis) if reverse else x, axis, 0)
    limits, length = jnp.finfo(x.dtype), len(x)
    # Each sum is held in units of its largest term, so none overflows or vanishes.
    peaks = jnp.clip(lax.cummax(lax.stop_gradient(x)), limits.min, limits.max)
    decays = jnp.exp(jnp.concatenate([peaks[:1], peaks[:-1]]) - peaks)
    # Runs of √length are summed side by side and then joined, which keeps rounding errors small.
    run = math.isqrt(length)

    def in_runs(y: Array) -> Array:
        padded = jnp.pad(y, [(0, -length % run)] + [(0, 0)] * (y.ndim - 1))
        return padded.reshape(-1, run, *y.shape[1:]).swapaxes(0, 1)

    sums, decays = _decaying_sums(in_runs(decays), in_runs(jnp.exp(x - peaks)))
    joined, _ = _decaying_sums(decays[-1], sums[-1])
    sums += decays * jnp.concatenate([jnp.zeros_like(joined[:1]), joined[:-1]])
    sums = sums.swapaxes(0, 1).reshape(-1, *x.shape[1:])[:length]
    result = jnp.where(sums == 0, -jnp.inf, jnp.log(jnp.where(sums == 0, 1, sums)) + peaks)
    result = jnp.moveaxis(result, 0, axis)
    return jnp.flip(result, axis) if reverse else result
