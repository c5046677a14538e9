"""Finding the iterate inside an optimizer's state."""

import jax
import jax.numpy as jnp

from jax_accel.transformations.adapter import MethodState
from jax_accel.transformations.adaptive import AdaptiveState
from jax_accel.transformations.mirror_descent import MirrorDescentState
from jax_accel.types import PyTree

# For each of our states, a field that is shaped like the parameters that it trains.
_TEMPLATES = {AdaptiveState: "average", MethodState: "iterate", MirrorDescentState: "dual"}


def _is_ours(node: object) -> bool:
    return type(node) in _TEMPLATES


def eval_params(state: PyTree, params: PyTree) -> PyTree:
    """The iterate that the guarantees are about: use it for evaluation, and as the final answer.

    `state` may be that of any optax wrapper around this library's transformations. Leaves that
    none of them trains come back unchanged, so `params` may be a whole Equinox model.
    """
    found = list(filter(_is_ours, jax.tree.leaves(state, is_leaf=_is_ours)))
    if not found:
        raise ValueError(
            "The state holds no jax_accel transformation; is it the right optimizer's?"
        )

    # Leaves are matched by path: a state has gaps where it is masked, and NNX boxes its arrays
    # in other classes than the model's.
    leaves = dict(jax.tree.leaves_with_path(params))
    for ours in found:
        template = getattr(ours, _TEMPLATES[type(ours)])
        trained, structure = jax.tree.flatten_with_path(template)
        for path, like in trained:
            if path not in leaves or jnp.shape(leaves[path]) != like.shape:
                raise ValueError(
                    f"The state trains params{jax.tree_util.keystr(path)} of shape {like.shape}, "
                    "but `params` has no such leaf. Pass the tree that the optimizer updates."
                )
        own = jax.tree.unflatten(structure, [jnp.asarray(leaves[path]) for path, _ in trained])
        for path, x in jax.tree.leaves_with_path(ours.averaged(own)):
            leaves[path] = x.astype(jnp.result_type(leaves[path]))
    return jax.tree.unflatten(jax.tree.structure(params), leaves.values())
