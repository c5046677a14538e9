"""Continuous time: the Bregman Lagrangian, its flows, and the limits of other methods."""

from jax_accel.flow.adaptive import adagrad, adam
from jax_accel.flow.euler_lagrange import leapfrog, solve
from jax_accel.flow.gradient import natural_gradient, rescaled_gradient
from jax_accel.flow.mechanics import System
from jax_accel.flow.scaling import Scaling, custom, exponential, polynomial
from jax_accel.flow.solution import Solution, Status

__all__ = [
    "Scaling",
    "Solution",
    "Status",
    "System",
    "adagrad",
    "adam",
    "custom",
    "exponential",
    "leapfrog",
    "natural_gradient",
    "polynomial",
    "rescaled_gradient",
    "solve",
]
