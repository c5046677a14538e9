"""The correspondence between a tree of parameters and one real vector."""

import math
from typing import Any

import jax
import jax.numpy as jnp
import numpy as np
from jax import Array

from jax_accel.types import PyTree


def working_dtype(*leaves: Array) -> np.dtype:
    """The widest real precision among `leaves`, and at least float32."""
    return jnp.result_type(jnp.float32, *(jnp.finfo(x.dtype).dtype for x in leaves))


class Layout:
    """Packs trees shaped like `tree`. A complex leaf takes its real, then its imaginary parts."""

    def __init__(self, tree: PyTree) -> None:
        leaves = jax.tree.leaves(tree)
        self._structure: Any = jax.tree.structure(tree)
        self._leaves = [jax.ShapeDtypeStruct(x.shape, x.dtype) for x in leaves]
        self._sizes = [math.prod(x.shape) * (1 + jnp.iscomplexobj(x)) for x in leaves]
        self.size = sum(self._sizes)
        self.dtype = working_dtype(*leaves)
        if self.size == 0:
            raise ValueError("The parameters hold no numbers to optimise.")

    def pack(self, tree: PyTree) -> Array:
        parts = []
        for leaf, like in zip(self._structure.flatten_up_to(tree), self._leaves, strict=True):
            if jnp.shape(leaf) != like.shape:
                raise ValueError(
                    f"Expected a leaf of shape {like.shape}, as in the parameters, "
                    f"but got shape {jnp.shape(leaf)}."
                )
            parts += [jnp.real(leaf), jnp.imag(leaf)] if jnp.iscomplexobj(like) else [leaf]
        return jnp.concatenate([jnp.ravel(part).astype(self.dtype) for part in parts])

    def unpack(self, vector: Array) -> PyTree:
        """The tree, with every leaf in the working precision."""
        parts = jnp.split(vector, np.cumsum(self._sizes[:-1], dtype=int))
        leaves = [
            (jax.lax.complex(*jnp.split(x, 2)) if jnp.iscomplexobj(like) else x).reshape(like.shape)
            for x, like in zip(parts, self._leaves, strict=True)
        ]
        return self._structure.unflatten(leaves)

    def restore(self, vector: Array) -> PyTree:
        """The tree, with every leaf in its original dtype."""
        like = self._structure.unflatten(self._leaves)
        return jax.tree.map(lambda x, like: x.astype(like.dtype), self.unpack(vector), like)

    @property
    def rounds(self) -> bool:
        """Whether `restore` loses precision."""
        return any(jnp.finfo(x.dtype).dtype != self.dtype for x in self._leaves)
