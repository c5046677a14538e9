"""A moving metric: the root mean square of recent gradients, entry by entry or in eigenbases."""

from itertools import chain, islice
from typing import NamedTuple, NoReturn

import jax
import jax.numpy as jnp
import optax
from jax import Array, lax

from jax_accel.branching import when
from jax_accel.numerics import full_precision, tiny
from jax_accel.transformations import kronecker
from jax_accel.transformations.kronecker import Factors, Folding
from jax_accel.transformations.layers import find_layers, split
from jax_accel.types import PyTree, Scalar

_COVARIANCE_DECAY = 0.98
_LONGEST_PERIOD = 32
_MEAN_DECAY = 0.9
# The share of a Kronecker direction that is the mean gradient; the rest is the latest.
_SMOOTHING = 0.6
# A gradient is steady once its squared mean is this share of its mean square. Noise gives 0.05.
_STEADY, _MAX_HASTE = 0.25, 1.5
# A sparse gradient would put a whole layer's haste into a few entries, so each is cut to this.
# At twice as much, a large rate can saturate a network's units in its first steps.
_LONGEST = 2.0
# A square counts as at most this many mean squares, so that one bad batch is soon forgotten.
_MAX_SURPRISE = 1e4
# A rotation leaves rounding errors where the gradient is zero. Mean squares are floored at this
# share of their average, or those errors would be scaled up to whole steps.
_ROTATED_FLOOR = 1e-8


class Moments(NamedTuple):
    """The running means of the gradient and of its square, in the eigenbases."""

    mean: PyTree
    square: PyTree


def start_metric(params: PyTree, max_size: int) -> tuple[PyTree, PyTree]:
    """The moments and the factors before any gradient; a `max_size` of 0 is the diagonal metric.

    The factors of all layers are in one flat tuple. In a tree like the parameters, NNX would take
    each leaf's factors for one array, and shard it like the parameter.
    """
    square, leaves = jax.tree.map(lambda x: jnp.zeros_like(x.real), params), jax.tree.leaves(params)
    if max_size == 0:
        return square, ()
    factors = tuple(
        factor
        for layer in find_layers(params, max_size)
        for factor in kronecker.no_history(layer.folding, leaves[layer.leaves[0]])
    )
    moments = Moments(jax.tree.map(jnp.zeros_like, params), square)
    # `optax.tree_map_params` calls `init` without leaves, and must find one here to pass over.
    return moments, factors if leaves else jnp.zeros(())


def precondition(
    slope: PyTree, moments: PyTree, factors: Factors, count: Array, decay: Scalar, max_size: int
) -> tuple[PyTree, PyTree, Factors]:
    """Add gradient number `count` to the metric. Returns the direction, moments and factors."""
    # Until the running means have a full memory, they are plain means.
    share, slow_share = (jnp.maximum(1 - d, 1 / count) for d in (decay, _COVARIANCE_DECAY))
    if isinstance(moments, Moments) != (max_size > 0):
        raise ValueError(
            "The state was made with another `metric`, or by version 0.2: see `restore_format_1`."
        )
    if max_size == 0:
        squares = jax.tree.map(lambda g, m: _observe(g, m, share)[1], slope, moments)
        return jax.tree.map(lambda g, m: _scale(g, m, share), slope, squares), squares, factors
    if not (layers := find_layers(slope, max_size)):
        return slope, moments, factors

    foldings = [layer.folding for layer in layers]
    grads, means, squares = (
        [layer.join(leaves) for layer in layers]
        for leaves in map(jax.tree.leaves, _without_derivative((slope, *moments)))
    )

    def refresh(carry: tuple[list, list, list]) -> tuple[list, list, list]:
        old, means, squares = carry
        new = kronecker.refresh(old)
        means = list(map(kronecker.carry, foldings, old, new, means))
        return new, means, list(map(kronecker.carry_squares, foldings, old, new, squares))

    with full_precision():
        # Rotations mix entries. The diagonal metric guards each as it goes, without this copy.
        grads = [_clipped(grad, _largest_square(grad) ** 0.5) for grad in grads]
        owned = zip(foldings, share_out(foldings, factors), grads, strict=True)
        observed = [kronecker.observe(*layer, slow_share) for layer in owned]
        observed, means, squares = when(_is_due(count), refresh, (observed, means, squares))
        parts = zip(foldings, observed, grads, means, squares, strict=True)
        results = zip(*(_rotated_step(*layer, share) for layer in parts), strict=True)
    direction, mean, square = (split(layers, result, slope) for result in results)
    return direction, Moments(mean, square), tuple(chain.from_iterable(observed))


@jax.custom_jvp
def _without_derivative(tree: PyTree) -> PyTree:
    return tree


@_without_derivative.defjvp
def _(*_: object) -> NoReturn:
    raise TypeError(
        "The Kronecker metric has no derivative, since its eigenvectors can jump. "
        "To differentiate through updates, pass metric='diagonal'."
    )


def _is_due(count: Array) -> Array:
    """The bases settle, so they are refreshed four times while the count doubles."""
    period = jnp.clip((1 << (31 - lax.clz(count))) // 4, 1, _LONGEST_PERIOD)
    return count % period == 0


def share_out(foldings: list[Folding], factors: Factors) -> list[Factors]:
    """The flat factors of a state, grouped by the folding that owns them."""
    needed = [size for folding in foldings for size in folding.sizes]
    if needed != [len(factor.basis) for factor in factors]:
        raise ValueError(
            "The state's factors do not fit these parameters. Was it made for another model, or "
            "with another `max_factor_size`?"
        )
    remaining = iter(factors)
    return [tuple(islice(remaining, len(folding.axes))) for folding in foldings]


def _largest_square(grad: Array) -> float:
    """A bound that lets the squares of all entries be summed."""
    return float(jnp.finfo(grad.dtype).max) / max(grad.size, 1) / 4


def _clipped(x: Array, limit: Scalar) -> Array:
    """`x` within the limit, and with zeros for its non-finite entries."""
    if jnp.iscomplexobj(x):
        return lax.complex(_clipped(x.real, limit), _clipped(x.imag, limit))
    # Comparisons, because `clip` and `minimum` take longer, in order to propagate NaN.
    beyond = jnp.where(jnp.isfinite(x), jnp.where(x > 0, limit, -limit), 0)
    return jnp.where(jnp.abs(x) < limit, x, beyond)


def _observe(grad: Array, mean_square: Array, share: Array) -> tuple[Array, Array]:
    """The cap on the square of `grad`, and the mean square that includes it."""
    square, largest, cap = jnp.abs(grad) ** 2, _largest_square(grad), _MAX_SURPRISE * mean_square
    cap = jnp.where((cap > 0) & (cap < largest), cap, largest)
    square = jnp.where(square < cap, square, jnp.where(jnp.isfinite(grad), cap, 0))
    return cap, optax.incremental_update(square, mean_square, share.astype(cap.dtype))


def _scale(grad: Array, mean_square: Array, share: Array) -> Array:
    # No longer than if the square had counted in full.
    longest = lax.rsqrt(share.astype(mean_square.dtype))
    return _clipped(grad * lax.rsqrt(mean_square + tiny(mean_square)), longest)


def _rotated_step(
    folding: Folding, factors: Factors, grad: Array, mean: Array, square: Array, share: Array
) -> tuple[Array, Array, Array]:
    """One layer's direction, and its new moments."""
    grad = kronecker.to_eigenbasis(folding, factors, grad)
    cap, square = _observe(grad, square, share)
    grad = _clipped(grad, jnp.sqrt(cap))
    mean = optax.incremental_update(grad, mean, 1 - _MEAN_DECAY)
    usual = jnp.sum(square) / max(square.size, 1) + tiny(square)
    smoothed = optax.incremental_update(mean, grad, _SMOOTHING)
    scaled = _scale(smoothed, square + _ROTATED_FLOOR * usual, share)
    # Curvature grows about as the mean square does, not as its root, so loud directions are stiff.
    scaled *= lax.rsqrt(jnp.sqrt(square / usual + 1 / 2))
    # A steady gradient has few loud directions, and unit steps in those alone would be a crawl.
    steadiness = jnp.abs(mean) ** 2 / (square + tiny(square))
    scaled += jnp.clip(steadiness / _STEADY - 1, 0, _MAX_HASTE) * lax.rsqrt(usual) * mean
    return _clipped(kronecker.from_eigenbasis(folding, factors, scaled), _LONGEST), mean, square
