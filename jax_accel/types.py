"""The records that every layer passes around."""

from collections.abc import Callable
from typing import Any, NamedTuple

import jax
import jax.numpy as jnp
from jax import Array

from jax_accel.reductions import every

PyTree = Any
Scalar = Array | float
VectorMap = Callable[[Array], Array]


class Point(NamedTuple):
    """A position with the objective's value and gradient there."""

    x: Array
    value: Array
    grad: Array

    @property
    def finite(self) -> Array:
        return jnp.isfinite(self.value) & every(jnp.isfinite(self.grad))


class Counts(NamedTuple):
    """Calls to the objective and its derivatives.

    Attributes:
        gradients: evaluations of the value together with the gradient.
        hessians: dense Hessians formed, exact or from a sample of the data.
        products: directional derivatives of the gradient, such as Hessian-vector products.
    """

    gradients: Array | int = 0
    hessians: Array | int = 0
    products: Array | int = 0

    def plus(self, *others: "Counts") -> "Counts":
        """The sum, as int32 arrays."""
        return jax.tree.map(lambda *terms: jnp.asarray(sum(terms), jnp.int32), self, *others)
