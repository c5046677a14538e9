"""The default step: secant corrections to curvature that is bought only when it pays."""

from functools import partial
from typing import NamedTuple

import equinox as eqx
import jax.numpy as jnp
from jax import Array, lax

from jax_accel.branching import select, when
from jax_accel.geometry.base import is_composite
from jax_accel.models.balance import BALANCING_PRODUCTS
from jax_accel.models.curvature import (
    MAX_FACTOR_SIZE,
    Curvature,
    curvature_floor,
    factored,
    rebalanced,
    sketched,
)
from jax_accel.models.face import Face, ProxFace, face_at
from jax_accel.models.secant import (
    Pairs,
    apply_metric,
    latest,
    newest,
    no_pairs,
    remember,
    update_diagonal,
)
from jax_accel.models.thinning import ThinnedHessian
from jax_accel.numerics import epsilon, nonzero, norm
from jax_accel.protocols import Problem, Step, Trial
from jax_accel.steps.line_search import Searched, line_search, longest_step
from jax_accel.steps.newton import newton_step
from jax_accel.steps.plan import Plan, largest_plan
from jax_accel.steps.proximal_newton import proximal_newton
from jax_accel.steps.purchase import Ledger, review, review_period
from jax_accel.types import Counts, Point

# Older pairs describe curvature that a new Hessian knows better.
_PAIRS_KEPT = 2
# Progress below this many nats per step suggests that the variables have very different units.
_CRAWL = 0.2
# Shorter than a Newton step's, since pairs know little of the curvature ahead.
_LONGEST_MOVE = 2


class Metric(NamedTuple):
    """What the pairs correct: `boost` times the diagonal, or times bought curvature."""

    curvature: Curvature
    bought: Array
    boost: Array

    @property
    def sizes(self) -> Array:
        return self.boost * self.curvature.diagonal

    def solve(self, vector: Array) -> Array:
        diagonal, matrix = self.curvature
        if matrix is None or matrix.size == 0:
            return self.boost * diagonal * vector
        return self.boost * lax.cond(self.bought, self.curvature.solve, diagonal.__mul__, vector)


class QuasiNewtonState(NamedTuple):
    pairs: Pairs
    metric: Metric
    ledger: Ledger
    decrease: Array  # what the latest step predicted; 0 at the start and after a failure
    damping: Array  # of Newton steps; secant steps set it to 1 while they are beside a barrier


class QuasiNewtonStep(Step):
    """Without a `plan` it can only lay out a state, with room for any objective."""

    plan: Plan | None = eqx.field(static=True, default=None)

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

        fresh = state.decrease == 0
        state, here, purchases = _maintain(problem, plan, state, here, active)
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


class _Stock(NamedTuple):
    """What a purchase can change."""

    metric: Metric
    live: Array
    counts: Counts
    point: Point | None  # only under a constraint or penalty


def _maintain(
    problem: Problem, plan: Plan, state: QuasiNewtonState, here: Point, active: Array
) -> tuple[QuasiNewtonState, Point, Counts]:
    """The occasional work: starting afresh, and buying curvature."""
    fresh, count, dense = state.decrease == 0, state.pairs.added, plan.rank == here.x.size
    reviewing = (count % review_period(plan.price) == 0) & ((count > 0) | (plan.price < 1.5))
    reviewing &= active
    objective, one = problem.objective, jnp.ones_like(state.decrease)
    composite = is_composite(problem.geometry)

    def face(stock: _Stock) -> Face:
        return face_at(problem.geometry, here, stock.metric.sizes)

    def floor(stock: _Stock) -> Array:
        return curvature_floor(face(stock), state.decrease)

    def buy_diagonal(stock: _Stock) -> _Stock:
        old = stock.metric.curvature
        product = face(stock).restrict(objective.hessian_product(here.x))
        diagonal, differs = rebalanced(product, old.diagonal, floor(stock), latest(state.pairs)[0])
        metric = Metric(
            old._replace(diagonal=jnp.where(differs, diagonal, old.diagonal)),
            stock.metric.bought & ~differs,
            jnp.where(differs, one, stock.metric.boost),
        )
        counts = stock.counts.plus(Counts(products=BALANCING_PRODUCTS))
        return _Stock(metric, stock.live & ~differs, counts, stock.point)

    def buy_matrix(parts: Array, stock: _Stock) -> _Stock:
        thinned, live, point = ThinnedHessian(objective), stock.live, stock.point
        if dense:
            hessian = thinned.matrix(here.x, parts)
            hessian, precision, counts = hessian.astype(one.dtype), epsilon(hessian), Counts()
            if composite:
                point, hessian, counts = proximal_newton(
                    problem, here, hessian, precision, parts > 0
                )
            new = factored(hessian, floor(stock), precision)
            counts = counts.plus(Counts(hessians=1))
            live &= newest(state.pairs, 0 if composite else _PAIRS_KEPT)
        else:
            product, diagonal = partial(thinned.product, here.x), stock.metric.curvature.diagonal
            new = sketched(face(stock).restrict(product), diagonal, count, thinned.dtype)
            counts = Counts(products=plan.rank)
        metric, live = select(new.usable, (Metric(new, new.usable, one), live), stock[:2])
        return _Stock(metric, live, stock.counts.plus(counts), point)

    def maintain(carry: tuple[_Stock, Ledger]) -> tuple[_Stock, Ledger]:
        (metric, live, counts, point), ledger = carry
        # With nothing known of the curvature, try a step of length 1, or a tenth of x.
        length = jnp.maximum(norm(here.x) / 10, 1)
        boost = length / nonzero(norm(metric.curvature.diagonal * here.grad))
        metric = Metric(
            metric.curvature, metric.bought & ~fresh, select(fresh, boost, metric.boost)
        )
        stock = _Stock(metric, live & ~fresh, counts, point)
        reviewed, parts = review(ledger, state.decrease, count, plan.price, plan.parts)
        wanted = reviewing & (parts > 0)
        if not dense:
            stock = when(wanted & (reviewed.rate_before < _CRAWL), buy_diagonal, stock)
        if plan.rank:
            stock = when(wanted, partial(buy_matrix, wanted * parts), stock)
        return stock, select(reviewing, reviewed, ledger._replace(checkpoint=state.decrease))

    stock = _Stock(state.metric, state.pairs.live, Counts().plus(), here if composite else None)
    due = reviewing | (active & (fresh | (count == 1)))
    (metric, live, counts, point), ledger = when(due, maintain, (stock, state.ledger))
    state = state._replace(pairs=state.pairs._replace(live=live), metric=metric, ledger=ledger)
    return state, point or here, counts
