"""The default step: secant corrections to curvature that is bought only when it pays."""

import math
from typing import NamedTuple

import equinox as eqx
import jax.numpy as jnp
from jax import Array, lax

from jax_accel.models.curvature import Curvature, factored, sketched
from jax_accel.models.objective import Objective, apply_to_rows
from jax_accel.models.secant import (
    Pairs,
    apply_metric,
    forget,
    no_pairs,
    remember,
    update_diagonal,
)
from jax_accel.models.thinning import ThinnedHessian
from jax_accel.numerics import epsilon, nonzero, norm, select, when
from jax_accel.protocols import Problem, Step, Trial
from jax_accel.steps.line_search import line_search
from jax_accel.steps.newton import newton_step, next_damping
from jax_accel.steps.plan import Plan, largest_plan
from jax_accel.types import Counts, Point
import os
KN = eval(os.environ.get("KN", "{}"))


class Ledger(NamedTuple):
    """What the decision to buy curvature rests on. Progress is measured in nats per step."""

    decrement: Array  # the decrease that the latest step predicted
    checkpoint: Array  # the same, at the previous review
    rate_before: Array  # the progress before a purchase that has yet to be reviewed, else NaN
    due: Array  # the first step at which to buy again
    wait: Array


class QuasiNewtonState(NamedTuple):
    pairs: Pairs
    diagonal: Array
    matrix: Array | None
    bought: Array
    boost: Array  # the factor on the base metric that has been making unit steps right
    damping: Array
    ledger: Ledger
    failed: Array


class QuasiNewtonStep(Step):
    """Without a `plan`, it can only lay out a state with room for any objective."""

    plan: Plan | None = eqx.field(static=True, default=None)

    def init(self, x: Array) -> QuasiNewtonState:
        memory, rank, _ = self.plan or largest_plan(x.size)
        zero, no = jnp.zeros((), x.dtype), jnp.array(False)
        matrix = jnp.zeros((rank, x.size), x.dtype) if largest_plan(x.size).rank else None
        ledger = Ledger(zero, zero, zero * jnp.nan, jnp.int32(0), jnp.int32(1))
        return QuasiNewtonState(
            no_pairs(x, memory), jnp.ones_like(x), matrix, no, zero + 1, zero, ledger, no
        )

    def take(
        self, problem: Problem, state: QuasiNewtonState, here: Point, active: Array
    ) -> tuple[Trial, QuasiNewtonState]:
        assert self.plan is not None
        objective = problem.objective
        if self.plan.memory == 0:
            trial, damping = newton_step(objective, state.damping, here, active)
            return trial, state._replace(damping=damping)

        counts = Counts()
        if self.plan.rank:
            state, counts = _shop(objective, self.plan, state, here, active)
        fresh = (state.pairs.count == 0) | state.failed
        # With nothing known of the curvature, try a step of length 1, or a tenth of x.
        boost = when(
            fresh & ~state.bought,
            lambda: jnp.maximum(norm(here.x) / 10, 1) / nonzero(norm(state.diagonal * here.grad)),
            state.boost,
        )

        def base(vector: Array) -> Array:
            if not self.plan.rank:
                return boost * state.diagonal * vector
            curvature = Curvature(state.diagonal, state.matrix)
            return boost * lax.cond(state.bought, curvature.solve, state.diagonal.__mul__, vector)

        direction = -apply_metric(state.pairs, base, here.grad)
        slope = here.grad @ direction
        found = line_search(objective, here, direction, slope, KN.get("c2", 0.9), active)
        failed = found.t == 0

        step, change = found.t * direction, found.point.grad - here.grad
        curvature = -slope * found.t * (1 - found.slope_left)
        pairs = remember(state.pairs, step, change, curvature)
        pairs = forget(pairs, jnp.where(failed, 0, self.plan.memory))
        ideal = jnp.clip(jnp.nan_to_num(found.t / (1 - found.slope_left), nan=1), 0.1, 10)
        boost = jnp.where(fresh & ~state.bought, 1, boost * ideal ** KN.get("eta", 0.5))
        diagonal = jnp.where(state.bought, state.diagonal, update_diagonal(state.diagonal, step, change, curvature))
        boost = jnp.where(state.bought, jnp.clip(boost, 0.01, 100), jnp.clip(boost, 1, KN.get("cap", 100)))
        new = state._replace(
            pairs=pairs,
            diagonal=diagonal,
            bought=state.bought & ~failed,
            boost=boost,
            ledger=state.ledger._replace(decrement=-slope * found.t),
            failed=failed,
        )
        # After one failure the memory is cleared and the step is tried afresh.
        moved = ~(failed & fresh & ~state.bought)
        return Trial(found.point, found.point.grad, counts.plus(Counts(found.count)), moved), new


def _shop(
    objective: Objective, plan: Plan, state: QuasiNewtonState, here: Point, active: Array
) -> tuple[QuasiNewtonState, Counts]:
    period = max(math.ceil(plan.price * KN.get("per", 0.7)), KN.get("minper", 2))
    count, ledger = state.pairs.count, state.ledger
    review = (count % period == 0) & ((count > 0) | (plan.price < KN.get("p0", 1.5)))
    rate = jnp.log(ledger.checkpoint / ledger.decrement) / period
    slow = ~(rate > KN.get("nats", 12) / (plan.price + 6))
    judged = review & ~jnp.isnan(ledger.rate_before)
    helped = rate > 1.5 * jnp.maximum(ledger.rate_before, 0.5 / period)
    wait = jnp.where(judged, jnp.where(helped, 1, jnp.minimum(2 * ledger.wait, 8)), ledger.wait)
    due = jnp.where(judged, count + (wait - 1) * period, ledger.due)
    buy = active & review & slow & (count >= due)
    ledger = Ledger(
        ledger.decrement,
        jnp.where(review | (count == 1), ledger.decrement, ledger.checkpoint),
        jnp.where(review, jnp.where(buy & (count > 0), jnp.nan_to_num(rate), jnp.nan), ledger.rate_before),
        due,
        wait,
    )
    dense = plan.rank == here.x.size
    old = Curvature(state.diagonal, state.matrix)

    def purchase() -> tuple[Curvature, Array]:
        thinned = ThinnedHessian(objective)

        def product(v: Array) -> Array:
            return thinned.product(here.x, v.astype(thinned.dtype))

        if dense:
            hessian = apply_to_rows(product, jnp.eye(plan.rank, dtype=thinned.dtype))
            damping = jnp.asarray(4 * epsilon(hessian), here.x.dtype)
            new, _ = factored(hessian.astype(here.x.dtype), here.x, here.grad, damping)
        else:
            new = sketched(product, state.diagonal, plan.rank, count)
        return select(new.usable, new, old), new.usable

    curvature, got = when(buy, purchase, (old, jnp.array(False)))
    state = state._replace(
        pairs=forget(state.pairs, jnp.where(got & dense, KN.get("keep", 2), plan.memory)),
        diagonal=curvature.diagonal,
        matrix=curvature.matrix,
        bought=state.bought | got,
        boost=jnp.where(got, 1, state.boost),
        ledger=ledger,
    )
    return state, Counts(hessians=buy) if dense else Counts(products=buy * plan.rank)
