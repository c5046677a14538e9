"""The acceleration loop that the paper's scheme, Nesterov's and their adaptive forms share.

x = (A y + a z) / (A + a);   y', slope = step at x;   w' = w - a slope;   z' = to_primal(w')
"""

import dataclasses
from typing import NamedTuple

import equinox as eqx
import jax.numpy as jnp
from jax import Array

from jax_accel.branching import select
from jax_accel.geometry import Euclidean, Geometry, Power
from jax_accel.geometry.base import is_composite
from jax_accel.geometry.mirror import mirror_step
from jax_accel.geometry.norms import PowerOnSet
from jax_accel.numerics import change, interpolate
from jax_accel.policies import Policy
from jax_accel.protocols import Method, Pending, Problem, State, Step
from jax_accel.types import Point, PyTree


class Momentum(NamedTuple):
    age: Array  # the number of the coming step since the last restart, from 1
    total: Array  # A
    weight: Array  # a, for the coming step
    forecast: Array  # the credit that a was chosen for
    dual: Array  # w
    anchor: Array | None  # the center of the default potential
    step: PyTree


class Acceleration(Method):
    """Accelerates `move`, under a potential that is uniformly convex of the given `degree`."""

    move: Step
    policy: Policy
    degree: int = eqx.field(static=True)

    @property
    def evaluates(self) -> bool:
        return self.move.evaluates

    @property
    def adaptive(self) -> bool:
        return self.policy.adaptive

    def for_geometry(self, geometry: Geometry | None) -> Method:
        move = self.move.for_geometry(geometry)
        if geometry is not None and geometry.degree != self.degree and not self._anchored(geometry):
            raise ValueError(
                f"This method needs a potential that is uniformly convex of degree {self.degree}, "
                f"and {geometry!r} is not. Leave `geometry` unset, or pass Power({self.degree})."
            )
        return dataclasses.replace(self, move=move)

    def _anchored(self, geometry: Geometry | None) -> bool:
        """Whether the potential is our own, so that `geometry` gives only its set and penalty."""
        return self.degree > 2 and (geometry is None or is_composite(geometry))

    def _potential(self, geometry: Geometry | None, anchor: Array | None) -> Geometry:
        if anchor is None:
            return geometry or Euclidean()
        if geometry is not None and geometry.constrained:
            return PowerOnSet(self.degree, anchor, geometry)
        return Power(self.degree, anchor)

    def _at_rest(self, x: Array, geometry: Geometry | None, step: PyTree) -> Momentum:
        anchor = x if self._anchored(geometry) else None
        potential = self._potential(geometry, anchor)
        zero, one = jnp.zeros((), x.dtype), jnp.ones((), x.dtype)
        weight = jnp.asarray(self.policy.weight(one, zero, one, self.degree), x.dtype)
        dual = potential.to_dual(potential.repair(x))
        return Momentum(jnp.int32(1), zero, weight, one, dual, anchor, step)

    def init(self, x: Array, geometry: Geometry | None) -> State:
        return State.start(x, x, self._at_rest(x, geometry, self.move.init(x)))

    def step(self, problem: Problem, state: State, here: Point) -> State:
        old: Momentum = state.inner
        dtype = here.x.dtype
        fraction = old.weight / (old.total + old.weight)
        pending = Pending(state.iterate.x, old.dual, old.weight, fraction, old.forecast)
        active = ~state.halted & here.finite
        trial, step = self.move.take(problem._replace(pending=pending), old.step, here, active)
        iterate, weight, resting = trial.point, old.weight, old.age == 1
        if self.adaptive:
            # A step that earns less than its forecast gets that share of the weight. The energy
            # still falls, provided that the better of the old and new iterates is kept.
            share = jnp.minimum(trial.credit / old.forecast, 1)
            weight = jnp.where(resting, trial.credit, share * weight)
            net = change(state.iterate, iterate, normal=trial.normal)
            helped = improved = resting | (net <= 0)
            if self.degree > 2:
                # Such a step is strong enough to hide that momentum undoes most of it every time.
                helped &= resting | (net <= change(here, iterate, normal=trial.normal) / 2)
            iterate = select(improved, iterate, state.iterate)

        potential = self._potential(problem.geometry, old.anchor)
        dual, mirror = mirror_step(potential, old.dual, trial.slope, weight)
        index, total = old.age + 1, old.total + weight
        forecast = jnp.asarray(trial.forecast, dtype)
        weight = self.policy.weight(index.astype(dtype), total, forecast, self.degree).astype(dtype)
        query = interpolate(iterate.x, mirror, weight / (total + weight))
        new = Momentum(index, total, weight, forecast, dual, old.anchor, step)

        halted = state.halted
        if self.adaptive:
            restart = (
                ~trial.moved | ~jnp.isfinite(total + weight) | (self.policy.restarts & ~helped)
            )
            at_rest = self._at_rest(iterate.x, problem.geometry, step)
            query, new = select(restart, (iterate.x, at_rest), (query, new))
            halted |= resting & ~trial.moved
        return State(iterate, query, halted, state.counts.plus(trial.counts), new)
