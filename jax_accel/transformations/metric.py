"""A moving metric: the root mean square of recent gradients, in each parameter's own basis."""

from functools import partial
from itertools import chain, islice

import jax
import jax.numpy as jnp
import optax
from jax import Array, lax

from jax_accel.branching import when
from jax_accel.numerics import tiny
from jax_accel.transformations import kronecker
from jax_accel.transformations.kronecker import Factors, Folding
from jax_accel.types import PyTree, Scalar

_COVARIANCE_DECAY = 0.99
_REFRESH_PERIOD = 10
# A square counts as at most this many mean squares, so that one bad batch is soon forgotten.
_MAX_SURPRISE = 1e4
# A rotation leaves rounding errors where the gradient is zero. Mean squares are floored at this
# share of their average, or those errors would be scaled up to whole steps.
_ROTATED_FLOOR = 1e-8


def start_metric(params: PyTree, max_size: int) -> tuple[PyTree, Factors]:
    """The mean squares and the factors before any gradient.

    The factors of all leaves are in one flat tuple. In a tree like the parameters, NNX would take
    each leaf's factors for one array, and shard it like the parameter.
    """
    factors = tuple(
        factor
        for x in jax.tree.leaves(params)
        for factor in kronecker.no_history(kronecker.fold(x.shape, max_size), x)
    )
    return jax.tree.map(lambda x: jnp.zeros_like(x.real), params), factors


def precondition(
    slope: PyTree, moments: PyTree, factors: Factors, count: Array, decay: Scalar, max_size: int
) -> tuple[PyTree, PyTree, Factors]:
    """Add gradient number `count` to the metric. Returns the direction, moments and factors."""
    # Until the running means have a full memory, they are plain means.
    share, slow_share = (jnp.maximum(1 - d, 1 / count) for d in (decay, _COVARIANCE_DECAY))
    (grads, structure), moments = jax.tree.flatten(slope), jax.tree.leaves(moments)
    foldings = [kronecker.fold(grad.shape, max_size) for grad in grads]
    owned = _by_leaf(foldings, factors)
    with jax.default_matmul_precision("highest"):
        if factors:
            # Rotations mix entries. The diagonal metric guards each as it goes, without this copy.
            grads = [_clipped(grad, _largest_square(grad) ** 0.5) for grad in grads]
            leaves = zip(foldings, owned, grads, strict=True)
            owned = [kronecker.observe(*leaf, slow_share) for leaf in leaves]
            due = (count < _REFRESH_PERIOD) | (count % _REFRESH_PERIOD == 0)
            refresh = partial(kronecker.refresh, foldings)
            owned, moments = when(due, lambda carry: refresh(*carry), (owned, moments))
        pairs = [_scale(*leaf, share) for leaf in zip(foldings, owned, grads, moments, strict=True)]
    direction, moments = (jax.tree.unflatten(structure, [p[i] for p in pairs]) for i in (0, 1))
    return direction, moments, tuple(chain.from_iterable(owned))


def _by_leaf(foldings: list[Folding], factors: Factors) -> list[Factors]:
    needed = [folding.shape[axis] for folding in foldings for axis in folding.axes]
    if needed != [len(factor.basis) for factor in factors]:
        raise ValueError(
            "The state's factors do not fit these parameters. Was it made for another model, or "
            "with another `metric` or `max_factor_size`?"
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


def _scale(
    folding: Folding, factors: Factors, grad: Array, moment: Array, share: Array
) -> tuple[Array, Array]:
    share = share.astype(moment.dtype)
    grad = kronecker.to_eigenbasis(folding, factors, grad)
    square, largest, cap = jnp.abs(grad) ** 2, _largest_square(grad), _MAX_SURPRISE * moment
    cap = jnp.where((cap > 0) & (cap < largest), cap, largest)
    square = jnp.where(square < cap, square, jnp.where(jnp.isfinite(grad), cap, 0))
    moment = optax.incremental_update(square, moment, share)
    floor = tiny(moment) + (_ROTATED_FLOOR * jnp.mean(moment) if factors else 0)
    # No longer than if the square had counted in full.
    scaled = _clipped(grad * lax.rsqrt(moment + floor), lax.rsqrt(share))
    return kronecker.from_eigenbasis(folding, factors, scaled), moment
