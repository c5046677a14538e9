"""Geometries: a feasible set together with a mirror map."""

from jax_accel.geometry.base import Geometry
from jax_accel.geometry.norms import Euclidean, Power
from jax_accel.geometry.simplex import Simplex

__all__ = ["Euclidean", "Geometry", "Power", "Simplex"]
