"""How bold to be: the weight `a` that each step adds to the acceleration loop's total `A`."""

import abc
import math

import equinox as eqx
import jax.numpy as jnp
from jax import Array

from jax_accel.types import Scalar


def weight_for(credit: Scalar, total: Array, degree: int) -> Array:
    r"""The positive root of $a^p = c (A + a)^{p-1}$."""
    if degree == 2:
        return credit * (0.5 + jnp.sqrt(0.25 + total / credit))
    # Newton's method for θ = a / (A + a), from above, where it converges monotonically.
    ratio = total / credit
    theta = jnp.minimum(ratio ** (-1 / degree), 1)
    for _ in range(7):
        theta -= (ratio * theta**degree + theta - 1) / (degree * ratio * theta ** (degree - 1) + 1)
    return credit / theta ** (degree - 1)


class Policy(eqx.Module):
    @property
    def adaptive(self) -> bool:
        """Whether weights follow the credit that steps earn. If not, they are a fixed sequence."""
        return False

    @property
    def restarts(self) -> bool:
        """Whether momentum is dropped when it raises the objective."""
        return False

    @abc.abstractmethod
    def weight(self, index: Array, total: Array, forecast: Array, degree: int) -> Array:
        """The weight of step `index`, counted from 1, after weights that sum to `total`."""


class Polynomial(Policy):
    r"""The paper's $A_k = \text{scale} \cdot k (k + 1) \cdots (k + p - 1)$."""

    scale: Scalar

    def weight(self, index: Array, total: Array, forecast: Array, degree: int) -> Array:
        return math.prod(
            (index + i for i in range(1, degree - 1)), start=index * self.scale * degree
        )


class FixedCredit(Policy):
    """The largest weights that a known credit pays for. At order 2 these are Nesterov's."""

    credit: Scalar

    def weight(self, index: Array, total: Array, forecast: Array, degree: int) -> Array:
        return weight_for(self.credit, total, degree)


class Adaptive(Policy):
    """The largest weight that the step's own forecast pays for."""

    restart: bool = eqx.field(static=True)

    @property
    def adaptive(self) -> bool:
        return True

    @property
    def restarts(self) -> bool:
        return self.restart

    def weight(self, index: Array, total: Array, forecast: Array, degree: int) -> Array:
        return weight_for(forecast, total, degree)
