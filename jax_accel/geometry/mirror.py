"""The mirror step, on trees or on packed vectors."""

import jax
import jax.numpy as jnp
from jax import Array, lax

from jax_accel.geometry.base import Geometry
from jax_accel.types import PyTree, Scalar

_MAX_RETREATS = 40


def unguarded_mirror_step(
    geometry: Geometry, dual: PyTree, slope: PyTree, weight: Scalar
) -> tuple[PyTree, PyTree]:
    moved = jax.tree.map(lambda w, g: w - jnp.asarray(weight, w.dtype) * g, dual, slope)
    dual = geometry.recenter(geometry.shrink(moved, weight))
    return dual, geometry.to_primal(dual)


def _is_finite(tree: PyTree) -> Array:
    return jnp.all(jnp.array([jnp.all(jnp.isfinite(x)) for x in jax.tree.leaves(tree)]))


def mirror_step(
    geometry: Geometry, dual: PyTree, slope: PyTree, weight: Scalar
) -> tuple[PyTree, PyTree]:
    """The dual point after a step of `weight` against `slope`, and its primal image.

    A step that would end where there is no primal image, as Burg's can, is shortened.
    """
    if not geometry.relative:
        return unguarded_mirror_step(geometry, dual, slope, weight)

    def attempt(retreats: Array | int) -> tuple[PyTree, PyTree]:
        return unguarded_mirror_step(geometry, dual, slope, weight * 0.25**retreats)

    def unfinished(retreats: Array) -> Array:
        return ~_is_finite(attempt(retreats)[1]) & _is_finite(slope) & (retreats < _MAX_RETREATS)

    # Only the count leaves the loop, so that the step itself can be differentiated.
    return attempt(lax.while_loop(unfinished, lambda retreats: retreats + 1, jnp.int32(0)))
