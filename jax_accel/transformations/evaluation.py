"""Finding the iterate inside an optimizer's state."""

import jax
import jax.numpy as jnp
import optax

from jax_accel.transformations.adapter import MethodState
from jax_accel.transformations.mirror_descent import MirrorDescentState
from jax_accel.types import PyTree


def _is_ours(node: object) -> bool:
    return isinstance(node, MethodState | MirrorDescentState)


def _is_masked(node: object) -> bool:
    return isinstance(node, optax.MaskedNode)


def eval_params(state: PyTree, params: PyTree) -> PyTree:
    """The iterate that the guarantees are about: use it for evaluation, and as the final answer.

    `state` may be that of any optax wrapper around this library's transformations. Parameters that
    none of them trains come back unchanged.
    """
    found = list(filter(_is_ours, jax.tree.leaves(state, is_leaf=_is_ours)))
    if not found:
        raise ValueError(
            "The state holds no jax_accel transformation; is it the right optimizer's?"
        )

    def mask(own: PyTree, x: PyTree) -> PyTree:
        return own if _is_masked(own) else x

    def merge(own: PyTree, x: PyTree) -> PyTree:
        return x if _is_masked(own) else own.astype(jnp.result_type(x))

    for ours in found:
        template = ours.dual if isinstance(ours, MirrorDescentState) else ours.iterate
        own = ours.averaged(jax.tree.map(mask, template, params, is_leaf=_is_masked))
        params = jax.tree.map(merge, own, params, is_leaf=_is_masked)
    return params
