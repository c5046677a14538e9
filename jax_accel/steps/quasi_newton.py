"""The default step: secant corrections to curvature that is bought only when it pays."""

from functools import partial

import equinox as eqx
import jax.numpy as jnp
from jax import Array

from jax_accel.branching import when
from jax_accel.models.curvature import MAX_FACTOR_SIZE, Curvature, curvature_floor
from jax_accel.models.face import ProxFace, face_at
from jax_accel.models.secant import apply_metric, no_pairs, remember, update_diagonal
from jax_accel.protocols import Problem, Step, Trial
from jax_accel.steps.line_search import Searched, line_search, longest_step
from jax_accel.steps.maintenance import maintain
from jax_accel.steps.newton import newton_step
from jax_accel.steps.plan import Plan, largest_plan
from jax_accel.steps.purchase import Ledger
from jax_accel.steps.secant_state import Metric, QuasiNewtonState
from jax_accel.types import Counts, Point

# Shorter than a Newton step's, since pairs know little of the curvature ahead.
_LONGEST_MOVE = 2


class QuasiNewtonStep(Step):
    """Without a `plan` it can only lay out a state, with room for any objective.

    If it is `maintained`, its caller runs `maintain` before each step that needs it.
    """

    plan: Plan | None = eqx.field(static=True, default=None)
    maintained: bool = eqx.field(static=True, default=False)

    def init(self, x: Array) -> QuasiNewtonState:
        memory, rank, *_ = self.plan or largest_plan(x.size)
        zero = jnp.zeros((), x.dtype)
        matrix = jnp.zeros((rank, x.size), x.dtype) if largest_plan(x.size).rank else None
        metric = Metric(Curvature(jnp.ones_like(x), matrix), jnp.array(False), zero + 1)
        return QuasiNewtonState(no_pairs(x, memory), metric, Ledger.start(zero), zero, zero)

    def take(
        self, problem: Problem, state: QuasiNewtonState, here: Point, active: Array
    ) -> tuple[Trial, QuasiNewtonState]:
        objective, plan = problem.objective, self.plan
        assert plan is not None
        if plan.memory == 0:
            trial, damping = newton_step(problem, state.damping, here, active)
            return trial, state._replace(damping=damping)

        fresh, purchases = state.decrease == 0, Counts()
        if not self.maintained:
            state, here, purchases = maintain(problem, plan, state, here, active)
        pairs, metric = state.pairs, state.metric
        face = face_at(problem.geometry, here, metric.sizes)
        move = apply_metric(pairs, metric.solve, -face.grad)
        if isinstance(face, ProxFace):
            move = jnp.where(fresh, face.gradient_step, move)
        direction, slope = face.path(move)
        few = here.x.size <= MAX_FACTOR_SIZE  # with more, the limit would slow every step
        longest = longest_step(here.x, direction, _LONGEST_MOVE) if few else jnp.inf
        found = line_search(objective, face, direction, slope, 0.9, active, longest=longest)

        decrease = jnp.where(found.t > 0, -slope * found.t, 0)
        curvature = decrease * (1 - found.slope_left)
        # Where the minimum along the direction lay.
        ideal = found.t / (1 - found.slope_left)

        # Formed where it is used, so that a step that learns no diagonal stores neither vector.
        pair = partial(face.pair, direction, found.t, found.point)
        if isinstance(face, ProxFace):
            # The path may have bent, so the curvature is measured, not inferred.
            curvature = jnp.dot(*pair())
            # A hard search means that the face has changed since the curvature was bought.
            metric = metric._replace(bought=metric.bought & (found.trials <= 2))

        def learn(carry: tuple[Array, Array]) -> tuple[Array, Array]:
            # The fit sets the diagonal's scale. Without curvature to fit, the step's length does.
            diagonal = carry[0] * jnp.where(found.t > 0, metric.boost * found.t, 1)
            diagonal = update_diagonal(diagonal, *pair(), curvature)
            diagonal = jnp.minimum(diagonal, 1 / curvature_floor(face, decrease))
            return diagonal, jnp.where(fresh, 1, jnp.maximum(carry[1], 1))

        # The metric is stretched until the minimum along a direction tends to lie at t = 1.
        ideal = jnp.where((curvature > 0) & (ideal > 0), ideal, 1)
        boost = jnp.clip(metric.boost * jnp.sqrt(jnp.clip(ideal, 0.1, 10)), 0.01, 100)
        learning = ~metric.bought & (fresh | (pairs.added % plan.stride == 0))
        diagonal, boost = when(learning, learn, (metric.curvature.diagonal, boost))
        state = state._replace(
            pairs=remember(pairs, *pair(), curvature),
            metric=Metric(metric.curvature._replace(diagonal=diagonal), metric.bought, boost),
            decrease=decrease,
        )
        if isinstance(face, ProxFace):
            state = _follow_barrier(state, here.x, found)
        counts = purchases.plus(Counts(found.trials))
        # After a failure the memory is cleared, and only a second failure is final.
        return Trial(found.point, found.point.grad, counts, ~fresh | (found.t > 0)), state


def _follow_barrier(state: QuasiNewtonState, before: Array, found: Searched) -> QuasiNewtonState:
    """Beside a barrier at zero, a variable's curvature grows as the variable shrinks.

    Secant updates cannot keep up with that, and old pairs would throw the variable far off.
    """
    pairs, (curvature, bought, boost) = state.pairs, state.metric
    barrier = (found.wary | (state.damping > 0)) & jnp.all(found.point.x != 0)
    ratio = jnp.where(barrier & (before != 0), jnp.abs(found.point.x / before), 1)
    steady = jnp.all((ratio > 1 / 3) & (ratio < 3))
    curvature = curvature._replace(diagonal=ratio * curvature.diagonal)
    return state._replace(
        pairs=pairs._replace(live=pairs.live & steady),
        metric=Metric(curvature, bought & steady, boost),
        damping=barrier.astype(ratio.dtype),
    )
