"""Settings and operations that apply leaf by leaf."""

import numbers
from collections.abc import Callable
from typing import Any, NamedTuple

import jax
import jax.numpy as jnp
import numpy as np
import optax
from jax import Array

from jax_accel.types import PyTree


def is_numbers(node: Any) -> bool:
    """Whether `node` is a list of Python numbers, or of equally long such lists."""
    if not isinstance(node, list) or not node:
        return False
    if all(isinstance(item, numbers.Number) for item in node):
        return True
    return all(map(is_numbers, node)) and len(set(map(len, node))) == 1


class Listed(NamedTuple):
    """A list of numbers: one for each branch of a list as long, and otherwise an array."""

    numbers: np.ndarray | Array


def as_setting(name: str, setting: PyTree) -> PyTree:
    """A number, a list of numbers, an array, or a tree of those, with each list as one leaf."""

    def leaf(node: Any) -> Any:
        if isinstance(node, numbers.Real):
            return float(node)
        array = np.asarray(node) if is_numbers(node) else node
        if not isinstance(array, np.ndarray | jax.Array) or jnp.iscomplexobj(array):
            raise TypeError(f"{name} must hold real numbers or arrays, but got {node!r}.")
        return Listed(array) if is_numbers(node) else array

    return jax.tree.map(leaf, setting, is_leaf=is_numbers)


def known(setting: PyTree) -> list[np.ndarray]:
    """The leaves whose values can be checked now, because they are not traced."""
    leaves = jax.tree.leaves(setting)
    return [np.asarray(leaf) for leaf in leaves if not isinstance(leaf, jax.core.Tracer)]


def spread(name: str, setting: PyTree, x: PyTree) -> PyTree:
    """`setting`, a prefix of the tree `x`, broadcast to the shape and precision of every leaf."""

    def leaf(value: Any, x: Array) -> Array:
        shape = jnp.shape(value)
        pairs = zip(reversed(shape), reversed(jnp.shape(x)), strict=False)
        if len(shape) > jnp.ndim(x) or any(own not in (1, full) for own, full in pairs):
            raise ValueError(
                f"{name} has shape {shape}, which does not fit a parameter of shape {jnp.shape(x)}."
            )
        return jnp.broadcast_to(jnp.asarray(value, real_dtype(x)), jnp.shape(x))

    return jax.tree.map(leaf, along_prefix(name, _fill, setting, x, is_leaf=_is_listed), x)


def _is_listed(node: Any) -> bool:
    return isinstance(node, Listed)


def _fill(value: Any, subtree: PyTree) -> PyTree:
    if _is_listed(value):
        value = value.numbers
        if isinstance(subtree, list) and len(subtree) == len(value):
            return list(map(_fill, value, subtree))
    return jax.tree.map(lambda _: value, subtree)


def along_prefix(
    name: str,
    function: Callable[..., Any],
    prefix: PyTree,
    *trees: PyTree,
    is_leaf: Callable[[Any], bool] | None = None,
) -> PyTree:
    """`function` of each leaf of `prefix` and of the matching parts of `trees`."""
    structure: Any
    leaves, structure = jax.tree.flatten(prefix, is_leaf)
    try:
        parts = [structure.flatten_up_to(tree) for tree in trees]
    except ValueError as error:
        raise ValueError(f"The tree of {name} does not match the parameters: {error}") from None
    return structure.unflatten(map(function, leaves, *parts))


def real_dtype(x: Array) -> np.dtype:
    return jnp.finfo(jnp.result_type(x, 1.0)).dtype


def averaged(x: Array, axis: int | tuple[int, ...] | None) -> Array:
    """`x` with every entry replaced by the mean along `axis`."""
    return jnp.broadcast_to(jnp.mean(x, axis, keepdims=True), x.shape)


def pooled(tree: PyTree) -> PyTree:
    """`tree` with every entry replaced by the mean of all."""
    mean = optax.tree.sum(tree) / max(optax.tree.size(tree), 1)
    return jax.tree.map(lambda x: jnp.full_like(x, mean), tree)


def require_real(name: str, tree: PyTree) -> None:
    if any(map(jnp.iscomplexobj, jax.tree.leaves(tree))):
        raise TypeError(f"{name} needs real parameters, since complex numbers have no order.")
