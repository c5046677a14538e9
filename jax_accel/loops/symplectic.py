"""The explicit symplectic integrator of the polynomial flow, as a method.

The Hamiltonian splits into two exact flows: the position averages towards the mirror point, and the
dual point moves against the gradient. A step is half of the first, the second, and half again.
"""

import equinox as eqx
import jax.numpy as jnp
from jax import Array

from jax_accel.branching import select
from jax_accel.geometry import Euclidean, Geometry
from jax_accel.geometry.mirror import mirror_step
from jax_accel.numerics import epsilon, interpolate
from jax_accel.protocols import Method, Problem, State
from jax_accel.reductions import largest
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

    def init(self, x: Array, geometry: Geometry | None) -> State:
        geometry = geometry or Euclidean()
        return State.start(x, x, (jnp.int32(0), geometry.to_dual(geometry.repair(x))))

    def _share(self, span: float, until: Array) -> Array:
        """The part of C t^p at step `until` that the last `span` steps added."""
        order, whole = jnp.asarray(self.order, until.dtype), until <= span
        return jnp.where(whole, 1, -jnp.expm1(order * jnp.log1p(-span / (until + whole))))

    def step(self, problem: Problem, state: State, here: Point) -> State:
        geometry = problem.geometry or Euclidean()

        def kick(index: Array, dual: Array) -> tuple[Array, Array, Array]:
            end = (index + 1).astype(dual.dtype)
            weight = self.C * (self.step_size * end) ** self.order * self._share(1, end)
            return index + 1, *mirror_step(geometry, dual, here.grad, weight)

        index, dual, mirror = kick(*state.inner)
        if self.restart:
            move, before = here.x - state.iterate.x, state.inner[1]
            # The dual point's change is the force, less what a constraint or a penalty absorbs.
            resisted = (dual - before) @ move <= 0
            if geometry.constrained:
                # Entropy's force never stops pulling a vanishing weight, which would mask the rest.
                resisted |= (mirror - geometry.to_primal(before)) @ move <= 0
            moving = largest(move) > 4 * epsilon(move) * largest(here.x)
            # The first query from rest is the start itself, so a restart wastes no gradient.
            fresh = kick(jnp.int32(0), geometry.to_dual(here.x))
            restart = resisted & moving & jnp.all(jnp.isfinite(fresh[1]))
            index, dual, mirror = select(restart, fresh, (index, dual, mirror))
        end = index.astype(dual.dtype)
        x = interpolate(here.x, mirror, self._share(0.5, end))
        query = interpolate(x, mirror, self._share(0.5, end + 0.5))
        return state._replace(iterate=here._replace(x=x), query=query, inner=(index, dual))
