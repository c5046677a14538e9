"""The default step's occasional work: starting afresh, and buying curvature."""

from functools import partial
from typing import NamedTuple

import jax.numpy as jnp
from jax import Array

from jax_accel.branching import select, when
from jax_accel.geometry.base import is_composite
from jax_accel.models.balance import BALANCING_PRODUCTS
from jax_accel.models.curvature import curvature_floor, factored, rebalanced, sketched
from jax_accel.models.face import Face, face_at
from jax_accel.models.secant import latest, newest
from jax_accel.models.thinning import ThinnedHessian
from jax_accel.numerics import epsilon, nonzero, norm
from jax_accel.protocols import Problem
from jax_accel.steps.plan import Plan
from jax_accel.steps.proximal_newton import proximal_newton
from jax_accel.steps.purchase import Ledger, review, review_period
from jax_accel.steps.secant_state import Metric, QuasiNewtonState
from jax_accel.types import Counts, Point

# Older pairs describe curvature that a new Hessian knows better.
_PAIRS_KEPT = 2
# Progress below this many nats per step suggests that the variables have very different units.
_CRAWL = 0.2


class _Stock(NamedTuple):
    """What a purchase can change."""

    metric: Metric
    live: Array
    counts: Counts
    point: Point | None  # only under a constraint or penalty


def _is_review(plan: Plan, count: Array) -> Array:
    return (count % review_period(plan.price) == 0) & ((count > 0) | (plan.price < 1.5))


def needs_maintenance(plan: Plan, state: QuasiNewtonState) -> Array:
    return _is_review(plan, state.pairs.added) | (state.decrease == 0) | (state.pairs.added == 1)


def maintain(
    problem: Problem, plan: Plan, state: QuasiNewtonState, here: Point, active: Array
) -> tuple[QuasiNewtonState, Point, Counts]:
    fresh, count, dense = state.decrease == 0, state.pairs.added, plan.rank == here.x.size
    reviewing = active & _is_review(plan, count)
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

    def attend(carry: tuple[_Stock, Ledger]) -> tuple[_Stock, Ledger]:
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
    due = active & needs_maintenance(plan, state)
    (metric, live, counts, point), ledger = when(due, attend, (stock, state.ledger))
    state = state._replace(pairs=state.pairs._replace(live=live), metric=metric, ledger=ledger)
    return state, point or here, counts
