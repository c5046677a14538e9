"""Starts and arguments as people write them, split into arrays and fixed parts."""

import dataclasses
from collections.abc import Sequence
from typing import Any

import equinox as eqx
import jax
import jax.numpy as jnp
import numpy as np

from jax_accel.trees import is_numbers
from jax_accel.types import PyTree

_ARRAYS = (jax.Array, np.ndarray, np.generic)


class Opaque:
    """Lets an unhashable object be a static argument of `jit`.

    A function is cached by its identity. Data may have been changed in place, so it never is.
    """

    def __init__(self, value: Any) -> None:
        self.value, self._key = value, id(value if callable(value) else self)

    def __hash__(self) -> int:
        return self._key

    def __eq__(self, other: object) -> bool:
        return isinstance(other, Opaque) and other._key == self._key


@dataclasses.dataclass(frozen=True)
class Skeleton:
    """A tree without its arrays. It is hashable, so it selects the compiled program."""

    structure: Any
    fixed: tuple[Any, ...]  # None for an array, else the leaf's type and the leaf

    def fill(self, arrays: Sequence[Any]) -> PyTree:
        remaining = iter(arrays)
        leaves = [next(remaining) if entry is None else entry[1] for entry in self.fixed]
        leaves = [leaf.value if isinstance(leaf, Opaque) else leaf for leaf in leaves]
        return self.structure.unflatten(leaves)


def _hashable(leaf: Any) -> Any:
    try:
        hash(leaf)
    except TypeError:
        return Opaque(leaf)
    return leaf


def _split(leaves: list[Any], structure: Any, traced: list[bool]) -> tuple[list[Any], Skeleton]:
    pairs = list(zip(leaves, traced, strict=True))
    fixed = tuple(None if is_traced else (type(x), _hashable(x)) for x, is_traced in pairs)
    return [x for x, is_traced in pairs if is_traced], Skeleton(structure, fixed)


def as_arguments(args: Any) -> tuple:
    """Anything but a tuple is one argument."""
    return args if isinstance(args, tuple) else (args,)


def split_arguments(tree: PyTree) -> tuple[list[Any], Skeleton]:
    """Arrays and floats are traced. Integers, strings, functions and the like are fixed."""
    leaves, structure = jax.tree.flatten(tree)
    return _split(leaves, structure, [isinstance(x, (*_ARRAYS, float, complex)) for x in leaves])


def floating(x0: PyTree) -> PyTree:
    """`x0` with its numbers as floating-point arrays, which are the variables.

    An Equinox module is left alone: its integers and Python floats are settings.
    """

    def convert(node: Any) -> Any:
        if is_numbers(node) or type(node) in (int, float, complex):
            node = np.asarray(node)
        if isinstance(node, _ARRAYS) and jnp.issubdtype(node.dtype, jnp.integer):
            return node.astype(float)
        return node

    return jax.tree.map(convert, x0, is_leaf=lambda x: isinstance(x, eqx.Module) or is_numbers(x))


def split_arrays(tree: PyTree) -> tuple[list[Any], Skeleton]:
    """Only arrays are traced, so that Python floats come back as they were."""
    leaves, structure = jax.tree.flatten(tree)
    return _split(leaves, structure, [isinstance(x, _ARRAYS) for x in leaves])


def split_start(tree: PyTree) -> tuple[list[Any], Skeleton]:
    return split_arrays(floating(tree))
