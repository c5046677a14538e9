"""Regularised Taylor steps: a model once per point, then a trial per regularisation weight."""

from functools import partial
from typing import Literal, NamedTuple

import equinox as eqx
import jax.numpy as jnp
from jax import Array

from jax_accel.geometry.base import Geometry, is_composite
from jax_accel.models.balance import BALANCING_PRODUCTS, dense_balance, probed_balance
from jax_accel.models.taylor import taylor_terms
from jax_accel.numerics import change, finite_or_zero, nonzero, norm
from jax_accel.protocols import Problem, Step, Trial
from jax_accel.steps.inner import Model, solve_model
from jax_accel.steps.newton import newton_step
from jax_accel.steps.plan import Plan
from jax_accel.steps.quasi_newton import QuasiNewtonStep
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
_INNER_MEMORY, _MAX_INNER_STEPS = 16, 500


def check_solver(solver: Solver) -> Solver:
    if solver not in ("auto", "dense", "krylov"):
        raise ValueError(f"solver must be 'auto', 'dense' or 'krylov', but got {solver!r}.")
    return solver


class Minimum(NamedTuple):
    x: Array
    change: Array  # in the model's value
    counts: Counts
    normal: Array | None = None


class TaylorModel:
    r"""$f_{p-1}(x + s; x) - f(x) + \sigma \|s\|^p / p$ at one point, for any weight $\sigma$."""

    def __init__(self, problem: Problem, here: Point, order: int, solver: Solver) -> None:
        objective, self._here, self._order = problem.objective, here, order
        self._geometry = problem.geometry if is_composite(problem.geometry) else None
        self._higher_terms = partial(taylor_terms, objective, here.x, range(3, order))
        size = here.x.size
        dense = order > 2 and (solver == "dense" or (solver == "auto" and size <= _AUTO_DENSE_SIZE))
        self.counts = Counts(hessians=int(dense))
        if dense and size > MAX_DENSE_SIZE:
            raise ValueError(
                f"A dense Hessian of {size:,} variables is over the limit of {MAX_DENSE_SIZE:,}. "
                "Use solver='krylov', which needs memory linear in the number of variables."
            )
        if order == 2:
            return
        self._hessian = (
            finite_or_zero(objective.hessian(here.x))
            if dense
            else objective.hessian_product(here.x)
        )
        if self._geometry is None:
            solver_for = krylov_solver if callable(self._hessian) else dense_solver
            self.quadratic = solver_for(self._hessian)  # type: ignore[arg-type]
        elif callable(self._hessian):
            self._diagonal = probed_balance(self._hessian, jnp.ones_like(here.x)) ** 2
            self.counts = Counts(products=BALANCING_PRODUCTS)
        else:
            self._diagonal = dense_balance(self._hessian) ** 2

    def minimize(self, weight: Array, rtol: Scalar = 0.0) -> Minimum:
        """`rtol=0` is working precision."""
        (x, _, grad), order = self._here, self._order
        if order == 2:
            return Minimum(x - grad / weight, -(grad / weight) @ grad / 2, Counts())
        if self._geometry is not None:
            return self._minimize_on_faces(self._geometry, weight, rtol)
        if order == 3:
            step, curved, products = self.quadratic(grad, weight, 3, no_step(grad), rtol)
            value = (grad + curved / 2 + regularizer_gradient(step, weight, 3) / 3) @ step
        else:
            (step, value, _), products = solve_higher_order(
                self.quadratic, grad, self._higher_terms, weight, order, rtol
            )
        return Minimum(x + step, value, Counts(products=products))

    def _minimize_on_faces(self, geometry: Geometry, weight: Array, rtol: Scalar) -> Minimum:
        here, matrix_free = self._here, callable(self._hessian)
        secant = QuasiNewtonStep(Plan(_INNER_MEMORY, 0))
        take, state = (
            (secant.take, secant.init(here.x)) if matrix_free else (newton_step, 0 * weight)
        )
        model = Model(geometry, here, self._hessian, weight)
        diagonal = self._diagonal + jnp.sqrt(weight * norm(here.grad)) * (self._diagonal == 0)
        end, normal, spent = solve_model(model, take, state, diagonal, rtol, _MAX_INNER_STEPS)
        counts = Counts(products=spent if matrix_free else 0)
        return Minimum(end.x, change(here, end, normal=normal), counts, normal)


def _slope(point: Point, normal: Array | None) -> Array:
    """A subgradient of the whole objective, which takes the gradient's place in the theory."""
    return point.grad if normal is None else point.grad + normal


def refuse_sets(name: str, geometry: Geometry | None, penalties_too: bool = True) -> None:
    """Raise if the step `name`, which works on the whole space, cannot honour `geometry`."""
    if geometry is not None and (geometry.open or (penalties_too and is_composite(geometry))):
        raise ValueError(
            f"{name} would leave the feasible set or miss the penalty's kinks. Order 3 can honour "
            "a penalty or a set with a projection, and order 2 anything. Or leave `method` unset."
        )


class TaylorStep(Step):
    """The paper's operator G, with the fixed weight N/ε."""

    order: int = eqx.field(static=True)
    weight: Scalar
    solver: Solver = eqx.field(static=True)

    def for_geometry(self, geometry: Geometry | None) -> Step:
        refuse_sets(f"A step of order {self.order}", geometry, self.order > 3)
        return self

    def take(self, problem: Problem, state: None, here: Point, active: Array) -> tuple[Trial, None]:
        model = TaylorModel(problem, here, self.order, self.solver)
        x, _, counts, normal = model.minimize(jnp.asarray(self.weight, here.x.dtype))
        point = problem.objective.evaluate(x)
        return Trial(point, _slope(point, normal), model.counts.plus(counts, Counts(1))), None


def _credit(here: Point, point: Point, normal: Array | None, order: int) -> Array:
    """The largest credit that the paper's progress inequality grants a step to `point`."""
    slope = _slope(point, normal)
    size = norm(slope)
    along = (slope / nonzero(size)) @ (here.x - point.x)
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

    def for_geometry(self, geometry: Geometry | None) -> Step:
        refuse_sets(f"A step of order {self.order}", geometry, self.order > 3)
        return self

    def init(self, x: Array) -> Array:
        return jnp.zeros((), x.dtype)

    def take(
        self, problem: Problem, state: Array, here: Point, active: Array
    ) -> tuple[Trial, Array]:
        model = TaylorModel(problem, here, self.order, self.solver)

        def attempt(weight: Array) -> Attempt:
            rtol = jnp.where(active, _ADAPTIVE_RTOL, 1)
            x, predicted, counts, normal = model.minimize(weight, rtol)
            point = problem.objective.evaluate(x)
            ratio = change(here, point, normal=normal) / predicted
            accepted = (predicted < 0) & (ratio >= 0.1)
            if self.certify:
                accepted &= weight * _credit(here, point, normal, self.order) >= 0.25
            # A factor of 2 in the length of a step is 2^(p-1) in its weight.
            doubling = 2.0 ** (self.order - 1)
            # A model whose regulariser dominates undersells the step, and can be far bolder.
            relaxed = jnp.where(
                ratio > 1.2, doubling**-1.5, jnp.where(ratio > 0.7, 1 / doubling, 1)
            )
            factor = jnp.where(accepted, relaxed, doubling)
            return Attempt(point, accepted, weight * factor, counts.plus(Counts(1)), normal)

        weight = first_weight(state, here, self.order)
        normal = -here.grad if is_composite(problem.geometry) else None
        last, used = search_weight(attempt, weight, here, active, normal)
        # The cap keeps a lucky step, which all but zeroes the gradient, from an unbounded weight.
        credit = jnp.minimum(_credit(here, last.point, last.normal, self.order), 16 / used)
        counts = model.counts.plus(last.counts)
        slope = _slope(last.point, last.normal)
        trial = Trial(last.point, slope, counts, last.accepted, credit, credit, last.normal)
        return trial, jnp.where(last.accepted, last.next_weight, state)
