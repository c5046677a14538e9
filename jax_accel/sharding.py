"""Solves on a mesh with explicit axes.

The solver packs the parameters into one vector, which has no explicit sharding. So it runs with the
axes left to the compiler, and only the objective sees them as the caller does.
"""

from collections.abc import Callable
from typing import Any

import jax
from jax.sharding import AxisType, NamedSharding, PartitionSpec

from jax_accel.types import PyTree


class ExplicitMesh:
    """The explicit axes of the given arrays. If there are none, both methods change nothing."""

    def __init__(self, arrays: PyTree) -> None:
        meshes = [jax.sharding.get_abstract_mesh()]
        meshes += [jax.typeof(x).sharding.mesh for x in jax.tree.leaves(arrays)]
        self._mesh = next((mesh for mesh in meshes if not mesh.empty), meshes[0])
        kinds = zip(self._mesh.axis_names, self._mesh.axis_types, strict=True)
        self._axes = tuple(name for name, kind in kinds if kind == AxisType.Explicit)

    def specs(self, tree: PyTree) -> PyTree:
        return jax.tree.map(lambda x: jax.typeof(x).sharding.spec, tree)

    def automatic(self, fun: Callable[..., Any], out_specs: PyTree) -> Callable[..., Any]:
        if not self._axes:
            return fun
        shardings = jax.tree.map(lambda spec: NamedSharding(self._mesh, spec), out_specs)
        return jax.sharding.auto_axes(fun, axes=self._axes, out_sharding=shardings)

    def explicit(self, fun: Callable[..., Any], in_specs: tuple[PyTree, ...]) -> Callable[..., Any]:
        if not self._axes:
            return fun
        return jax.sharding.explicit_axes(fun, axes=self._axes, in_sharding=in_specs)


REPLICATED = PartitionSpec()
