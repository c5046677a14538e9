"""Problems whose flows are known without the code under test."""

import jax.numpy as jnp
import numpy as np
import scipy.special

import jax_accel as ja

CURVATURE = np.array([1.0, 10.0, 0.1])
START = np.array([1.0, -2.0, 3.0])
TIMES = np.linspace(0, 4, 41)
MIXING = np.array([[2.0, 0.5, 0.0], [0.5, 1.0, 0.3], [0.0, 0.3, 3.0]])
TARGET = np.array([0.5, 0.3, 0.2])


def bowl(x, curvature=CURVATURE):
    return jnp.sum(curvature * x**2) / 2


def coupled(x):
    """Convex, neither quadratic nor separable, and least at `TARGET`."""
    return jnp.sum(jnp.cosh(MIXING @ (x - TARGET)))


def coupled_gradient(x):
    return MIXING @ np.sinh(MIXING @ (x - TARGET))


def bessel(clock, curvature=CURVATURE, start=START):
    """Positions and mirror points of `bowl` from rest at 0, where `clock` is C t^p."""
    u = np.maximum(2 * np.sqrt(curvature * clock[:, None]), 1e-100)
    return start * 2 * scipy.special.j1(u) / u, start * scipy.special.j0(u)


class Hyperbolic(ja.geometry.Geometry):
    """A user's geometry, with only the three required methods. Euclidean as `k` tends to 0."""

    k: float = 1.0

    def value(self, x):
        return jnp.sum(jnp.cosh(self.k * x)) / self.k**2

    def to_dual(self, x):
        return jnp.sinh(self.k * x) / self.k

    def to_primal(self, w):
        return jnp.arcsinh(self.k * w) / self.k
