"""Derivatives of a minimiser and of the minimum, by the implicit function theorem.

The loop is never differentiated. With H the Hessian at x and θ whatever the objective depends on,
dx = -H⁻¹ ∂θ∇f dθ and df = ∂θf dθ. Where that cannot be trusted the result is NaN.
"""

from collections.abc import Callable, Sequence
from functools import partial

import jax
import jax.numpy as jnp
from jax import Array, lax
from jax.custom_derivatives import SymbolicZero

from jax_accel.driver.local import Balance, Face
from jax_accel.driver.loop import Outcome
from jax_accel.driver.result import Status
from jax_accel.geometry import Geometry
from jax_accel.models.objective import Objective
from jax_accel.numerics import epsilon, largest, nonzero
from jax_accel.protocols import Problem
from jax_accel.types import VectorMap

_MAX_PRODUCTS = 20_000


def _solve(
    balance: Balance, free: Array, trusted: Array, forward: bool, product: VectorMap, rhs: Array
) -> Array:
    scale = nonzero(balance.scale)
    target = 4 * epsilon(rhs) ** 0.85 * largest(rhs / scale)
    limit = jnp.where(trusted, min(20 * rhs.size + 20, _MAX_PRODUCTS), 0)
    found = balance.solve(product, rhs / scale, lambda _, r: largest(r) <= target, limit)
    dead = free & (balance.scale == 0)
    solved = trusted & (largest(found.residual) <= target) & jnp.all(~dead | (rhs == 0))
    solution = jnp.where(solved, found.x / scale, jnp.nan)
    if forward:
        return jnp.where(dead, jnp.nan, solution)  # nothing determines such a variable
    # A solution that the caller did not use, such as a masked `vmap` lane, must not spread NaN.
    return jnp.where(jnp.all(rhs == 0), 0, solution)


def _unless_failed(trusted: Array, tangent: Array) -> Array:
    """`tangent`, or NaN. In reverse mode a zero cotangent stays zero."""
    return lax.custom_linear_solve(
        lambda t: t,
        tangent,
        solve=lambda _, t: jnp.where(trusted, t, jnp.nan),
        transpose_solve=lambda _, t: jnp.where(trusted | (t == 0), t, jnp.nan),
    )


def attach_derivatives(
    fun: Callable[..., Array],
    geometry: Geometry | None,
    outcome: Outcome,
    parameters: Sequence[Array],
) -> tuple[Array, Array]:
    """The outcome's x and value, as differentiable functions of `fun(x, *parameters)`'s data."""

    @jax.custom_jvp
    def solution(found: tuple[Outcome, Geometry | None], *parameters: Array) -> tuple[Array, Array]:
        return found[0].point[:2]

    @partial(solution.defjvp, symbolic_zeros=True)
    def _(primals: tuple, tangents: tuple) -> tuple[tuple[Array, Array], tuple[Array, Array]]:
        (outcome, geometry), *parameters = primals
        # Calling the rule's own function makes higher derivatives follow the moving solution.
        x, value = solution((outcome, geometry), *parameters)
        moving = {i: t for i, t in enumerate(tangents[1:]) if _is_moving(t)}
        current = {i: parameters[i] for i in moving}

        def at(x: Array, moved: dict[int, Array]) -> Array:
            return fun(x, *(moved.get(i, p) for i, p in enumerate(parameters))).astype(x.dtype)

        objective = Objective(lambda x: at(x, current), x)
        value_dot, grad_dot = _partial_derivatives(objective, at, x, current, moving)
        face = Face(Problem(objective, geometry), outcome.point._replace(x=x))
        trusted = outcome.status == Status.CONVERGED
        solve = partial(_solve, outcome.balance, face.free, trusted)
        move = lax.custom_linear_solve(
            face.hessian_product(),
            -face.reduce(grad_dot),
            partial(solve, True),
            partial(solve, False),
            symmetric=True,
        )
        return (x, value), (face.onto(move), _unless_failed(trusted, value_dot))

    return solution((outcome, geometry), *parameters)


def _is_moving(tangent: Array) -> bool:
    return not isinstance(tangent, SymbolicZero) and tangent.dtype != jax.dtypes.float0


def _partial_derivatives(
    objective: Objective,
    at: Callable[[Array, dict[int, Array]], Array],
    x: Array,
    current: dict[int, Array],
    moving: dict[int, Array],
) -> tuple[Array, Array]:
    """How the value and the gradient at a fixed `x` change as the parameters move."""

    def evaluate(moved: dict[int, Array]) -> tuple[Array, Array]:
        return Objective(lambda x: at(x, moved), x).evaluate(x)[1:]

    if objective.reverse_only:
        # Mixed partial derivatives commute, so reverse mode alone can give both.
        sensitivity, pullback = jax.vjp(lambda x: jax.grad(at, 1)(x, current), x)
        terms = (jnp.sum(sensitivity[i] * moving[i]).real for i in moving)
        return sum(terms, jnp.zeros(())).astype(x.dtype), pullback(moving)[0]
    if objective.forward_only:
        # A `while_loop` cannot be transposed, but a product with its Jacobian can.
        value_dot, grad_dot = (
            sum(jnp.tensordot(jacobian[i], t, t.ndim) for i, t in moving.items())
            for jacobian in jax.jacfwd(evaluate)(current)
        )
        return jnp.asarray(value_dot, x.dtype), jnp.asarray(grad_dot, x.dtype)
    return jax.jvp(evaluate, (current,), (moving,))[1]
