"""Subproblems with terms above the Hessian."""

from collections.abc import Callable
from typing import NamedTuple

import jax.numpy as jnp
from jax import Array, lax

from jax_accel.branching import select
from jax_accel.numerics import change, epsilon, norm
from jax_accel.subproblems.quadratic import (
    QuadraticSolver,
    Solution,
    no_step,
    regularizer_gradient,
)
from jax_accel.types import Point, Scalar

_MAX_ITERATIONS = 200
_MAX_FAILURES = 12
_INNER_RTOL = 0.03


class _Carry(NamedTuple):
    solution: Solution
    model: Point
    rate: Array
    failures: Array
    iterations: Array


def solve_higher_order(
    solver: QuadraticSolver,
    grad: Array,
    higher_terms: Callable[[Array], Point],
    weight: Array,
    power: int,
    rtol: Scalar,
) -> tuple[Point, Array]:
    r"""Minimise the Taylor model $m$ by mirror descent in its own quadratic part.

    With $\rho(s) = s \cdot H s / 2 + \sigma \|s\|^p / p$, each iteration solves
    $\nabla \rho(s^+) = \nabla \rho(s) - t \nabla m(s)$, a quadratic subproblem with the same
    Hessian. For order 4 the model is smooth and strongly convex relative to $\rho$, with constants
    centred on 1 (Nesterov, 2019), so $t = 1$ converges linearly. Halving $t$ after a failure
    extends this to every order and weight.

    Returns:
        The step with the model's value and gradient there, and the products spent.
    """

    def model_at(solution: Solution) -> Point:
        step, curved, _ = solution
        higher, pull = higher_terms(step), regularizer_gradient(step, weight, power)
        value = (grad + curved / 2 + pull / power) @ step + higher.value
        return Point(step, value, grad + curved + pull + higher.grad)

    target = jnp.maximum(rtol, 8 * epsilon(grad)) * norm(grad)

    def unfinished(carry: _Carry) -> Array:
        wanted = (carry.iterations == 0) | (norm(carry.model.grad) > target)
        return wanted & (carry.iterations < _MAX_ITERATIONS) & (carry.failures < _MAX_FAILURES)

    def iterate(carry: _Carry) -> _Carry:
        old = carry.solution
        mirror = old.curved + regularizer_gradient(old.step, weight, power)
        new = solver(carry.rate * carry.model.grad - mirror, weight, power, old, _INNER_RTOL)
        model = model_at(new)
        better = change(carry.model, model) < 0.2 * jnp.minimum(
            carry.model.grad @ (new.step - old.step), 0
        )
        # At the rounding floor, steps are accepted at random but the residual no longer falls.
        floor = norm(new.step - old.step) < epsilon(grad) ** 0.75 * norm(old.step)
        failed = ~better | (floor & (norm(model.grad) >= norm(carry.model.grad)))
        solution, model = select(better, (new, model), (old, carry.model))
        return _Carry(
            solution._replace(products=old.products + new.products + 1),
            model,
            jnp.where(better, jnp.minimum(1.25 * carry.rate, 1), carry.rate / 2),
            carry.failures + failed * jnp.where(floor, 4, better | (carry.rate < 0.01)),
            carry.iterations + 1,
        )

    zero, origin = jnp.zeros_like(weight), no_step(grad)
    start = _Carry(origin, Point(origin.step, zero, grad), zero + 1, jnp.int32(0), jnp.int32(0))
    end = lax.while_loop(unfinished, iterate, start)
    return end.model, end.solution.products
