"""Steps that a geometry's own divergence measures: similar triangles, with gain adaptation.

The new point is y' = (1 - θ) y + θ z', for the mirror point z' that the step's weight a gives.
Shrinking that weight to γa, with the query x and the share θ = a / (A + a) left as they are, the
energy falls if γ (A + a) D_f(y', x) ≤ D_h(z', z). So a failed trial needs no new query point.
"""

import jax.numpy as jnp
from jax import Array

from jax_accel.geometry import Geometry
from jax_accel.geometry.mirror import mirror_step, unguarded_mirror_step
from jax_accel.numerics import interpolate, nonzero, reconcile, value_noise
from jax_accel.protocols import Pending, Problem, Step, Trial
from jax_accel.steps.search import Attempt, first_weight, search_weight, smooth_divergence
from jax_accel.types import Counts, Point


def _at_rest(geometry: Geometry, here: Point) -> Pending:
    one = jnp.ones_like(here.value)
    return Pending(here.x, geometry.to_dual(here.x), one, one, one)


class BregmanStep(Step):
    """The step for a fixed weight. It never calls the objective."""

    @property
    def evaluates(self) -> bool:
        return False

    def take(self, problem: Problem, state: None, here: Point, active: Array) -> tuple[Trial, None]:
        _, geometry, pending = problem
        assert geometry is not None
        assert pending is not None
        _, mirror = mirror_step(geometry, pending.dual, here.grad, pending.weight)
        x = interpolate(pending.iterate, mirror, pending.share)
        return Trial(here._replace(x=x), here.grad, Counts()), None


class AdaptiveBregmanStep(Step):
    """The step whose state is the gain L that it last needed (Hanzely, Richtárik, Xiao, 2021)."""

    def init(self, x: Array) -> Array:
        return jnp.zeros((), x.dtype)

    def take(
        self, problem: Problem, state: Array, here: Point, active: Array
    ) -> tuple[Trial, Array]:
        objective, geometry, _ = problem
        assert geometry is not None
        iterate, dual, weight, share, forecast = problem.pending or _at_rest(geometry, here)
        mirror = geometry.to_primal(dual)
        potential = geometry.value(mirror)

        def attempt(gain: Array) -> Attempt:
            shrunk = weight / (gain * forecast)
            _, new = unguarded_mirror_step(geometry, dual, here.grad, shrunk)
            feasible = jnp.all(jnp.isfinite(new))
            new = jnp.where(feasible, new, mirror)
            point = objective.evaluate(interpolate(iterate, new, share))
            # For a short step, slopes give the divergence more accurately than values do.
            exact, noise = geometry.divergence(new, mirror), value_noise(potential)
            trapezoid = (geometry.to_dual(new) - geometry.to_dual(mirror)) @ (new - mirror) / 2
            allowed = reconcile(0 * exact, exact, trapezoid, noise + value_noise(dual @ mirror))
            used = shrunk / share * smooth_divergence(problem, here, point) / nonzero(allowed)
            accepted = feasible & (used <= 1)
            relaxed = jnp.where(used < 1e-3, 0.25, 0.8)
            tightened = jnp.where(feasible, jnp.clip(jnp.nan_to_num(used, nan=16), 1.5, 16), 4)
            # A trial that did not move because it had no mirror point has not vanished.
            point = point._replace(x=jnp.where(feasible, point.x, jnp.nan))
            return Attempt(
                point, accepted, gain * jnp.where(accepted, relaxed, tightened), Counts(1)
            )

        # The first step moves the dual point by about its own length.
        guess = first_weight(state, here._replace(x=dual), 2)
        # With momentum, a step may not take more weight than its query point was placed for.
        guess = jnp.where(share < 1, jnp.maximum(guess, 1 / forecast), guess)
        last, gain = search_weight(attempt, guess, here, active)
        trial = Trial(
            last.point, here.grad, last.counts, last.accepted, 1 / gain, 1 / last.next_weight
        )
        return trial, jnp.where(last.accepted, last.next_weight, state)
