"""Convex sets with the Euclidean potential."""

from collections.abc import Callable

import jax
import jax.numpy as jnp
import numpy as np
from jax import Array

from jax_accel.geometry.base import EuclideanSet
from jax_accel.trees import as_setting, known, require_real, spread
from jax_accel.types import PyTree

# The share of a set's width by which a start is moved off its boundary.
INSET = 1e-3


class Box(EuclideanSet):
    """The set `lower <= x <= upper`.

    Each bound is a number, an array that broadcasts to every leaf, or a tree of those. It may be
    infinite, and None stands for that. Bounds can be traced and differentiated.

    >>> import jax_accel as ja
    >>> print(ja.minimize(lambda x: (x - 3) ** 2, 0.0, geometry=ja.geometry.Box(-1, 2)).x)
    2.0
    """

    lower: PyTree
    upper: PyTree

    def __init__(self, lower: PyTree = None, upper: PyTree = None) -> None:
        def bound(name: str, given: PyTree, missing: float) -> PyTree:
            filled = jax.tree.map(
                lambda b: missing if b is None else b, given, is_leaf=lambda b: b is None
            )
            setting = as_setting(name, filled)
            if any(np.any(np.isnan(b) | (b == -missing)) for b in known(setting)):
                raise ValueError(f"{name} must not be NaN or {-missing}.")
            return setting

        self.lower = bound("Box's lower bound", lower, -np.inf)
        self.upper = bound("Box's upper bound", upper, np.inf)
        lows, highs = jax.tree.leaves(self.lower), jax.tree.leaves(self.upper)
        if len(lows) == 1 or len(highs) == 1:
            lows, highs = lows * len(highs), highs * len(lows)
        if len(known((lows, highs))) == 2 * len(lows) and any(
            np.any(np.greater(low, high)) for low, high in zip(lows, highs, strict=False)
        ):
            raise ValueError("The box is empty: a lower bound exceeds its upper bound.")

    @property
    def constrained(self) -> bool:
        return True

    def _map(self, function: Callable[[Array, Array, Array], Array], x: PyTree) -> PyTree:
        require_real("Box", x)
        lower = spread("Box's lower bound", self.lower, x)
        return jax.tree.map(function, x, lower, spread("Box's upper bound", self.upper, x))

    def project(self, x: PyTree) -> PyTree:
        def leaf(x: Array, low: Array, high: Array) -> Array:
            # Unlike `clip`, this has the derivative 1 on the boundary.
            nearest = jnp.where(x > high, high, jnp.where((x < low) | (low == high), low, x))
            return jnp.where(low <= high, nearest, jnp.nan)

        return self._map(leaf, x)

    def inset(self, x: PyTree) -> PyTree:
        def leaf(x: Array, low: Array, high: Array) -> Array:
            margin = INSET * jnp.minimum(high - low, jnp.maximum(jnp.abs(x), 1))
            return jnp.where(x == low, x + margin, jnp.where(x == high, x - margin, x))

        return self._map(leaf, x)

    def pool(self, sizes: PyTree) -> PyTree:
        return sizes

    def vertex(self, grad: PyTree) -> PyTree:
        return self.project(jax.tree.map(lambda g: jnp.where(g == 0, 0, -g * jnp.inf), grad))


class Projected(EuclideanSet):
    """The closed convex set onto which `projection(x, *args)` maps, in the Euclidean norm.

    The projection gets the whole tree, and needs a forward-mode derivative.

    >>> import jax.numpy as jnp, optax, jax_accel as ja
    >>> ball = ja.geometry.Projected(optax.projections.projection_l2_ball, 5.0)
    >>> print(ja.minimize(lambda x: -3 * x[0] - 4 * x[1], jnp.ones(2), geometry=ball).x.round(3))
    [3. 4.]
    """

    projection: Callable[..., PyTree]
    args: tuple

    def __init__(self, projection: Callable[..., PyTree], *args: PyTree) -> None:
        if not callable(projection):
            raise TypeError(f"projection must be a function of x, but got {projection!r}.")
        self.projection, self.args = projection, args

    @property
    def constrained(self) -> bool:
        return True

    def project(self, x: PyTree) -> PyTree:
        return jax.tree.map(lambda x, p: p.astype(x.dtype), x, self.projection(x, *self.args))
