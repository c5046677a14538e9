"""Which parameters share Kronecker factors: a kernel and its bias are one matrix."""

from collections import defaultdict
from collections.abc import Sequence
from typing import NamedTuple

import jax
import jax.numpy as jnp
from jax import Array
from jax.tree_util import GetAttrKey, KeyPath

from jax_accel.transformations.kronecker import Folding, fold
from jax_accel.types import PyTree


class Layer(NamedTuple):
    """One leaf, or a kernel with its bias as the last of its inputs, which lie along `axis`."""

    leaves: tuple[int, ...]
    folding: Folding
    axis: int = 0

    def join(self, leaves: Sequence[Array]) -> Array:
        if len(self.leaves) == 1:
            return leaves[self.leaves[0]]
        shape = list(self.folding.shape)
        shape[self.axis] = -1
        return jnp.concatenate([leaves[i].reshape(shape) for i in self.leaves], self.axis)


def split(layers: list[Layer], joined: Sequence[Array], like: PyTree) -> PyTree:
    """Undo `join` for every layer, into a tree shaped as `like`."""
    parts: dict[int, Array] = {}
    for layer, x in zip(layers, joined, strict=True):
        pieces = jnp.split(x, [x.shape[layer.axis] - 1], layer.axis) if layer.leaves[1:] else [x]
        parts.update(zip(layer.leaves, pieces, strict=True))
    leaves, structure = jax.tree.flatten(like)
    return jax.tree.unflatten(structure, [parts[i].reshape(x.shape) for i, x in enumerate(leaves)])


def find_layers(params: PyTree, max_size: int) -> list[Layer]:
    """Among the leaves of one node, those with the fewest axes are the others' biases, in order.

    A wrong guess costs nothing but the gain: any grouping gives a valid metric.
    """
    entries, families = jax.tree.leaves_with_path(params), defaultdict(list)
    # Flax boxes each array in a node of its own.
    paths = [path[:-1] if path[-1:] == (GetAttrKey("value"),) else path for path, _ in entries]
    leaves = [x for _, x in entries]
    for i, path in enumerate(paths):
        families[path[:-1]].append(i)

    layers = {i: Layer((i,), fold(x.shape, max_size)) for i, x in enumerate(leaves)}
    for family in families.values():
        fewest = min(leaves[i].ndim for i in family)
        biases = [i for i in family if leaves[i].ndim == fewest]
        kernels = [i for i in family if leaves[i].ndim > fewest]
        if len(kernels) != len(biases):
            continue
        for i, j in zip(kernels, biases, strict=True):
            axis = _input_axis(leaves[i], leaves[j], paths[i])
            if axis is not None and (folding := _extended(leaves[i], leaves[j], axis, max_size)):
                layers[i] = Layer((i, j), folding, axis)
                del layers[j]
    return list(layers.values())


def _input_axis(kernel: Array, bias: Array, path: KeyPath) -> int | None:
    """0 where the inputs come first, as in Flax, and 1 where they come last, as in Equinox."""
    if kernel.dtype != bias.dtype or kernel.size == 0:
        return None
    first = kernel.shape[kernel.ndim - bias.ndim :] == bias.shape
    last = kernel.shape[0] == bias.size
    if last and (not first or jax.tree_util.keystr(path[-1:], simple=True) == "weight"):
        return 1
    return 0 if first else None


def _extended(kernel: Array, bias: Array, axis: int, max_size: int) -> Folding | None:
    """The folding with one more input, if the kernel's own has a factor for just its inputs."""
    shape = [bias.size] * 2
    shape[axis] = inputs = kernel.size // bias.size
    own = fold(kernel.shape, max_size)
    if own != fold(shape, max_size) or (inputs > 1 and inputs not in own.sizes):
        return None
    shape[axis] += 1
    axes = tuple(a for a in (0, 1) if a == axis or shape[a] in own.sizes)
    return Folding(tuple(shape), axes)
