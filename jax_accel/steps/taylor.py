"""Regularised Taylor steps: a model once per point, then a trial per regularisation weight."""

from functools import partial
from typing import Literal

import equinox as eqx
import jax.numpy as jnp
from jax import Array

from jax_accel.models.objective import Objective
from jax_accel.models.taylor import taylor_terms
from jax_accel.numerics import change, nonzero, norm
from jax_accel.protocols import Problem, Step, Trial
from jax_accel.steps.search import Attempt, first_weight, search_weight
from jax_accel.subproblems.higher_order import solve_higher_order
from jax_accel.subproblems.quadratic import (
    dense_solver,
    krylov_solver,
    no_step,
    regularizer_gradient,
)
from jax_accel.types import Counts, Point, Scalar
from jax_accel.validation import MAX_DENSE_SIZE

Solver = Literal["auto", "dense", "krylov"]

# Above this size an eigendecomposition costs more than the products that it saves.
_AUTO_DENSE_SIZE = 300
# An adaptive step checks its own progress, so its subproblem need not be exact.
_ADAPTIVE_RTOL = 1e-3


def check_solver(solver: Solver) -> Solver:
    if solver not in ("auto", "dense", "krylov"):
        raise ValueError(f"solver must be 'auto', 'dense' or 'krylov', but got {solver!r}.")
    return solver


class TaylorModel:
    r"""$f_{p-1}(x + s; x) - f(x) + \sigma \|s\|^p / p$ at one point, for any weight $\sigma$."""

    def __init__(self, objective: Objective, here: Point, order: int, solver: Solver) -> None:
        self._here, self._order = here, order
        self._higher_terms = partial(taylor_terms, objective, here.x, range(3, order))
        size = here.x.size
        dense = order > 2 and (solver == "dense" or (solver == "auto" and size <= _AUTO_DENSE_SIZE))
        self.counts = Counts(hessians=int(dense))
        if dense and size > MAX_DENSE_SIZE:
            raise ValueError(
                f"A dense Hessian of {size:,} variables is over the limit of {MAX_DENSE_SIZE:,}. "
                "Use solver='krylov', which needs memory linear in the number of variables."
            )
        if dense:
            self.quadratic = dense_solver(objective.hessian(here.x))
        elif order > 2:
            self.quadratic = krylov_solver(objective.hessian_product(here.x))

    def minimize(self, weight: Array, rtol: Scalar = 0.0) -> tuple[Array, Array, Counts]:
        """The step, the model's value there, and the cost. `rtol=0` is working precision."""
        grad, order = self._here.grad, self._order
        if order == 2:
            return -grad / weight, -(grad / weight) @ grad / 2, Counts()
        if order == 3:
            step, curved, products = self.quadratic(grad, weight, 3, no_step(grad), rtol)
            value = (grad + curved / 2 + regularizer_gradient(step, weight, 3) / 3) @ step
        else:
            (step, value, _), products = solve_higher_order(
                self.quadratic, grad, self._higher_terms, weight, order, rtol
            )
        return step, value, Counts(products=products)


class TaylorStep(Step):
    """The paper's operator G, with the fixed weight N/ε."""

    order: int = eqx.field(static=True)
    weight: Scalar
    solver: Solver = eqx.field(static=True)

    def take(self, problem: Problem, state: None, here: Point, active: Array) -> tuple[Trial, None]:
        model = TaylorModel(problem.objective, here, self.order, self.solver)
        step, _, counts = model.minimize(jnp.asarray(self.weight, here.x.dtype))
        point = problem.objective.evaluate(here.x + step)
        return Trial(point, point.grad, model.counts.plus(counts, Counts(1))), None


def _credit(here: Point, point: Point, order: int) -> Array:
    """The largest credit that the paper's progress inequality grants a step to `point`."""
    size = norm(point.grad)
    along = (point.grad / nonzero(size)) @ (here.x - point.x)
    credit = (order / (order - 1) * jnp.maximum(along, 0)) ** (order - 1) / size
    return jnp.where(size == 0, jnp.inf, credit)


class AdaptiveTaylorStep(Step):
    """A Taylor step whose state is its weight.

    A trial passes if the objective falls by a tenth of the model's prediction. With `certify` it
    must also satisfy the progress inequality that acceleration rests on.
    """

    order: int = eqx.field(static=True)
    solver: Solver = eqx.field(static=True)
    certify: bool = eqx.field(static=True)

    def init(self, x: Array) -> Array:
        return jnp.zeros((), x.dtype)

    def take(
        self, problem: Problem, state: Array, here: Point, active: Array
    ) -> tuple[Trial, Array]:
        model = TaylorModel(problem.objective, here, self.order, self.solver)

        def attempt(weight: Array) -> Attempt:
            step, predicted, counts = model.minimize(weight, jnp.where(active, _ADAPTIVE_RTOL, 1))
            point = problem.objective.evaluate(here.x + step)
            ratio = change(here, point) / predicted
            accepted = (predicted < 0) & (ratio >= 0.1)
            if self.certify:
                accepted &= weight * _credit(here, point, self.order) >= 0.25
            # A factor of 2 in the length of a step is 2^(p-1) in its weight.
            doubling = 2.0 ** (self.order - 1)
            # A model whose regulariser dominates undersells the step, and can be far bolder.
            relaxed = jnp.where(
                ratio > 1.2, doubling**-1.5, jnp.where(ratio > 0.7, 1 / doubling, 1)
            )
            factor = jnp.where(accepted, relaxed, doubling)
            return Attempt(point, accepted, weight * factor, counts.plus(Counts(1)))

        last, used = search_weight(attempt, first_weight(state, here, self.order), here, active)
        # The cap keeps a lucky step, which all but zeroes the gradient, from an unbounded weight.
        credit = jnp.minimum(_credit(here, last.point, self.order), 16 / used)
        counts = model.counts.plus(last.counts)
        trial = Trial(last.point, last.point.grad, counts, last.accepted, credit, credit)
        return trial, jnp.where(last.accepted, last.next_weight, state)
