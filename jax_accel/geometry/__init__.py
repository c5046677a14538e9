"""Geometries: a feasible set together with a mirror map.

Wherever one is asked for, a tree of them gives each branch of the parameters its own. None in that
tree leaves a branch free.
"""

from jax_accel.geometry.base import Geometry
from jax_accel.geometry.burg import Burg
from jax_accel.geometry.norms import Euclidean, Power, Quadratic
from jax_accel.geometry.potential import from_potential
from jax_accel.geometry.sets import Box, Projected
from jax_accel.geometry.simplex import Simplex
from jax_accel.geometry.spectraplex import Spectraplex

__all__ = [
    "Box",
    "Burg",
    "Euclidean",
    "Geometry",
    "Power",
    "Projected",
    "Quadratic",
    "Simplex",
    "Spectraplex",
    "from_potential",
]
