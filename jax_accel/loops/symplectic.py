"""The explicit symplectic integrator of the polynomial flow, as a method.

The Hamiltonian splits into two exact flows: the position averages towards the mirror point, and the
dual point moves against the gradient. A step is half of the first, the second, and half again.
"""

import equinox as eqx
import jax.numpy as jnp
from jax import Array

from jax_accel.geometry import Euclidean, Geometry
from jax_accel.geometry.mirror import mirror_step
from jax_accel.numerics import interpolate, select
from jax_accel.protocols import Method, Problem, State
from jax_accel.types import Point, Scalar


class Symplectic(Method):
    """Step k spans the times kδ to (k + 1)δ, and its query is the position in the middle."""

    order: Scalar
    step_size: Scalar
    C: Scalar
    restart: bool = eqx.field(static=True)

    @property
    def evaluates(self) -> bool:
        return False

    @property
    def adaptive(self) -> bool:
        return False

    def _at_rest(self, x: Array, geometry: Geometry) -> tuple[Array, Array]:
        return jnp.int32(0), geometry.to_dual(geometry.repair(x))

    def init(self, x: Array, geometry: Geometry | None) -> State:
        return State.start(x, x, self._at_rest(x, geometry or Euclidean()))

    def step(self, problem: Problem, state: State, here: Point) -> State:
        geometry, (index, dual) = problem.geometry or Euclidean(), state.inner
        if self.restart:
            # The first query from rest is the start itself, so a restart wastes no gradient.
            rise = here.grad @ (here.x - state.iterate.x)
            rise += geometry.penalty(here.x) - geometry.penalty(state.iterate.x)
            index, dual = select(rise > 0, self._at_rest(here.x, geometry), (index, dual))
        dtype = here.x.dtype
        order, end = jnp.asarray(self.order, dtype), (index + 1).astype(dtype)

        def share(span: float, until: Array) -> Array:
            """The part of C t^p at step `until` that the last `span` steps added."""
            whole = until <= span
            return jnp.where(whole, 1, -jnp.expm1(order * jnp.log1p(-span / (until + whole))))

        weight = self.C * (self.step_size * end) ** order * share(1, end)
        dual, mirror = mirror_step(geometry, dual, here.grad, weight)
        x = interpolate(here.x, mirror, share(0.5, end))
        query = interpolate(x, mirror, share(0.5, end + 0.5))
        return state._replace(iterate=here._replace(x=x), query=query, inner=(index + 1, dual))
