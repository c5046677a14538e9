"""The forward-backward Euler discretisation of the polynomial flow."""

import equinox as eqx
import jax.numpy as jnp
from jax import Array

from jax_accel.geometry import Euclidean, Geometry
from jax_accel.geometry.mirror import mirror_step
from jax_accel.numerics import interpolate
from jax_accel.protocols import Method, Problem, State
from jax_accel.types import Point, Scalar


class Naive(Method):
    """Mirror steps and averaging, with no Taylor step to steady them. `scale` is εC."""

    order: int = eqx.field(static=True)
    scale: Scalar

    @property
    def evaluates(self) -> bool:
        return False

    @property
    def adaptive(self) -> bool:
        return False

    def init(self, x: Array, geometry: Geometry | None) -> State:
        return State.start(x, x, (jnp.int32(self.order), (geometry or Euclidean()).to_dual(x)))

    def step(self, problem: Problem, state: State, here: Point) -> State:
        index, dual = state.inner
        k = index.astype(here.x.dtype)
        weight = jnp.asarray(self.scale, k.dtype) * self.order * k ** (self.order - 1)
        dual, mirror = mirror_step(problem.geometry or Euclidean(), dual, here.grad, weight)
        x = interpolate(here.x, mirror, self.order / k)
        return state._replace(iterate=here._replace(x=x), query=x, inner=(index + 1, dual))
