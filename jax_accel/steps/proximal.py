"""The Monteiro-Svaiter oracle: a damped Newton step that passes for a proximal step."""

from typing import NamedTuple

import equinox as eqx
import jax.numpy as jnp
from jax import Array, lax

from jax_accel.branching import select
from jax_accel.geometry import Geometry
from jax_accel.numerics import change, norm
from jax_accel.protocols import Problem, Step, Trial
from jax_accel.steps.search import first_weight
from jax_accel.steps.taylor import Solver, TaylorModel, refuse_sets
from jax_accel.subproblems.quadratic import no_step
from jax_accel.types import Counts, Point

_MAX_TRIALS = 200
# Damping this far below the curvature along the step no longer changes the step.
_NEGLIGIBLE = 1e-10
_RTOL = 1e-6


class _Carry(NamedTuple):
    damping: Array
    best: Point
    best_damping: Array  # infinite until a step is valid
    done: Array
    counts: Counts


class ProximalStep(Step):
    r"""$s = -(H + \lambda)^{-1} g$, valid if $\|s + \nabla f(x + s) / \lambda\| \le \|s\| / 2$.

    From the guess in the state, $\lambda$ doubles until the step is valid, or halves while it stays
    valid (Carmon, Hausler, Jambulapati, Jin and Sidford, 2022).
    """

    solver: Solver = eqx.field(static=True)

    def for_geometry(self, geometry: Geometry | None) -> Step:
        refuse_sets("A Monteiro-Svaiter step", geometry)
        return self

    def init(self, x: Array) -> Array:
        return jnp.zeros((), x.dtype)

    def take(
        self, problem: Problem, state: Array, here: Point, active: Array
    ) -> tuple[Trial, Array]:
        model = TaylorModel(problem, here, 3, self.solver)
        guess = first_weight(state, here, 2)

        def iterate(carry: _Carry) -> _Carry:
            damping = carry.damping
            step, _, products = model.quadratic(here.grad, damping, 2, no_step(here.x), _RTOL)
            point = problem.objective.evaluate(here.x + step)
            length = norm(step)
            valid = norm(step + point.grad / damping) <= length / 2
            valid &= change(here, point) < 0  # implied if the objective is convex
            negligible = damping * length < _NEGLIGIBLE * norm(here.grad)
            turned = jnp.where(valid, negligible | (damping > guess), damping < guess)
            done = turned | jnp.all(point.x == here.x) | (carry.counts.gradients >= _MAX_TRIALS)
            best = select(valid, (point, damping), (carry.best, carry.best_damping))
            counts = carry.counts.plus(Counts(gradients=1, products=products))
            return _Carry(damping * jnp.where(valid, 0.5, 2), *best, done, counts)

        start = _Carry(guess, here, guess * jnp.inf, ~active, model.counts.plus())
        end = lax.while_loop(lambda carry: ~carry.done, iterate, start)
        moved = jnp.isfinite(end.best_damping)
        guess = jnp.where(state > 0, guess, end.best_damping)
        guess = jnp.where(moved, guess * jnp.where(end.best_damping > guess, 2, 0.5), state)
        trial = Trial(end.best, end.best.grad, end.counts, moved, 1 / end.best_damping, 1 / guess)
        return trial, guess
