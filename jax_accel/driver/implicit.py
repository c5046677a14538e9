"""Derivatives of a minimiser and of the minimum, by the implicit function theorem.

The loop is never differentiated. With H the Hessian at x and θ whatever the objective depends on,
dx = -H⁻¹ ∂θ∇f dθ and df = ∂θf dθ. Under a constraint or penalty, the equation differentiated is
x = prox(x - D ∇f). Where that cannot be trusted the result is NaN.
"""

from collections.abc import Callable, Sequence
from functools import partial
from typing import TypeVar

import jax
import jax.numpy as jnp
from jax import Array, lax
from jax.custom_derivatives import SymbolicZero

from jax_accel.branching import select
from jax_accel.driver.hoisting import hoist
from jax_accel.driver.local import Balance
from jax_accel.driver.loop import Outcome
from jax_accel.driver.result import Status
from jax_accel.geometry import Geometry
from jax_accel.models.objective import Objective
from jax_accel.numerics import epsilon, full_precision, nonzero, scatter
from jax_accel.reductions import every, largest
from jax_accel.types import VectorMap

T = TypeVar("T")

_MAX_PRODUCTS = 20_000


def _solve(
    balance: Balance,
    trusted: Array,
    forward: bool,
    product: VectorMap,
    rhs: Array,
    reduce: VectorMap = lambda v: v,
) -> Array:
    """Solve for `reduce(rhs)`, on whose range the `product` is positive definite."""
    whole, rhs, scale = rhs, reduce(rhs), nonzero(balance.scale)
    eps, size = epsilon(rhs), largest(rhs / scale)
    # What `reduce` cancels leaves rounding errors outside that range, which no step can remove.
    cancelled = largest(jnp.where(rhs == 0, 0, whole - rhs) / scale)

    def done(x: Array, residual: Array, blocked: Array | bool = False) -> Array:
        # So do the products. The cap keeps the huge `x` of a singular system from excusing itself.
        cap = eps**0.5 * size
        leaked = jnp.minimum(16 * eps * largest(x), cap)
        allowed = 4 * eps**0.85 * size + 16 * eps * cancelled + leaked
        # What remains along a flat direction may be the rounding error of `rhs` itself.
        return largest(residual) <= jnp.where(blocked, jnp.fmax(allowed, cap), allowed)

    limit = jnp.where(trusted, min(20 * rhs.size + 20, _MAX_PRODUCTS), 0)
    # Beside a valley of minimisers, the curvature along it has either sign.
    found = balance.solve(product, rhs / scale, done, limit, indefinite=True)
    if balance.factor is not None and balance.sizes is not None:
        # On a curved face the factor is inexact, and over several rounds it blows up the rounding
        # errors along a flat direction.
        plain = balance._replace(factor=None)
        again = trusted & ~done(found.x, found.residual)
        retried = plain.solve(product, rhs / scale, done, again * limit, indefinite=True)
        found = select(again, retried, found)
    dead = balance.scale == 0
    solved = trusted & done(found.x, found.residual, found.blocked) & every(~dead | (rhs == 0))
    solution = jnp.where(solved, found.x / scale, jnp.nan)
    if forward:
        return jnp.where(dead, jnp.nan, solution)  # nothing determines such a variable
    # A solution that the caller did not use, such as a masked `vmap` lane, must not spread NaN.
    return jnp.where(every(rhs == 0), 0, solution)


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
    """The outcome's x and value, as differentiable functions of `fun(x, *parameters)`'s data.

    Whatever arrays the geometry holds or closes over count as data too.
    """
    settings: list[Array] = []
    if geometry is not None and outcome.balance.sizes is not None:

        def land(source: Array, sizes: Array) -> tuple[Array, Array]:
            x = geometry.prox(source, sizes)
            return x, geometry.penalty(x)  # type: ignore[return-value]

        landing, settings = hoist(land, outcome.point.x, outcome.balance.sizes)

    @jax.custom_jvp
    def solution(outcome: Outcome, parameters: list, settings: list) -> tuple[Array, Array]:
        return outcome.point[:2]

    @partial(solution.defjvp, symbolic_zeros=True)
    @full_precision()
    def _(primals: tuple, tangents: tuple) -> tuple[tuple[Array, Array], tuple[Array, Array]]:
        outcome, parameters, settings = primals
        # Calling the rule's own function makes higher derivatives follow the moving solution.
        x, value = solution(*primals)
        at, current, moving = _by_moving(fun, parameters, tangents[1])
        objective = Objective(partial(at, moved=current), x)
        value_dot, grad_dot = jnp.zeros_like(value), jnp.zeros_like(x)
        near = _clear_of_ties(objective, x)
        if moving:
            value_dot, grad_dot = _partial_derivatives(objective, at, near, current, moving)
        trusted, sizes = outcome.status == Status.CONVERGED, outcome.balance.sizes
        product, solve = objective.hessian_product(near), partial(_solve, outcome.balance, trusted)
        if sizes is None:
            move = lax.custom_linear_solve(
                product, -grad_dot, partial(solve, True), partial(solve, False), symmetric=True
            )
            return (x, value), (move, _unless_failed(trusted, value_dot))

        source = x - sizes * objective.gradient(x)
        prox, current, moving = _by_moving(
            lambda source, *settings: landing(source, sizes, *settings), settings, tangents[2]
        )
        onto = jax.linearize(lambda source: prox(source, current)[0], source)[1]
        push = -onto(sizes * grad_dot)
        if moving:
            (landed, _), (shift, rise) = jax.jvp(partial(prox, source), (current,), (moving,))
            push += shift
            value_dot += rise - (source - landed) / sizes @ shift
        move = _solve_on_face(solve, product, onto, sizes, push / sizes)
        # The solve's NaN does not reach a variable that the face holds.
        return (x, value), (_unless_failed(trusted, move), _unless_failed(trusted, value_dot))

    return solution(outcome, list(parameters), settings)


def _clear_of_ties(objective: Objective, x: Array) -> Array:
    """`x`, moved slightly if the objective decomposes a matrix with a repeated eigenvalue.

    JAX's second derivatives divide by the gaps in a spectrum, and minimisers often close those.
    The curvature is then unlike that on either side.
    """
    if objective.primitives.isdisjoint(["eigh", "svd"]):
        return x
    fixed = lax.stop_gradient(x)
    shift, probe = (fixed * scatter(x.size, seed, x) for seed in (0, 1))
    shift *= epsilon(x) ** 0.5
    points = jnp.stack([fixed - shift, fixed, fixed + shift])
    before, here, after = lax.map(lambda point: objective.hessian_product(point)(probe), points)
    agrees = largest(here - (before + after) / 2) <= largest(after - before) / 8
    return jnp.where(agrees, x, x + shift)


def _solve_on_face(
    solve: Callable[[bool, VectorMap, Array, VectorMap], Array],
    product: VectorMap,
    onto: VectorMap,
    sizes: Array,
    rhs: Array,
) -> Array:
    """Solve (Zᵀ H + (I - Z)ᵀ / D) v = rhs. Times Z, that matrix is symmetric."""

    def reduce(grad: Array) -> Array:
        return onto(sizes * grad) / sizes

    def matrix(v: Array) -> Array:
        return reduce(product(v)) + (v - onto(v)) / sizes

    def symmetric(v: Array) -> Array:
        return matrix(onto(v))

    def forward(_: VectorMap, rhs: Array) -> Array:
        return sizes * rhs + onto(solve(True, symmetric, rhs - product(sizes * rhs), reduce))

    def backward(_: VectorMap, rhs: Array) -> Array:
        v = onto(solve(False, symmetric, rhs, reduce))
        return v + sizes * (rhs - product(v))

    return lax.custom_linear_solve(matrix, rhs, forward, backward)


def _by_moving(
    fun: Callable[..., T], arrays: Sequence[Array], tangents: Sequence[Array]
) -> tuple[Callable[..., T], dict[int, Array], dict[int, Array]]:
    """`fun(x, *arrays)` as a function of just the arrays that move; those; and their tangents."""
    moving = {i: t for i, t in enumerate(tangents) if _is_moving(t)}

    def at(x: Array, moved: dict[int, Array]) -> T:
        outputs = fun(x, *(moved.get(i, array) for i, array in enumerate(arrays)))
        return jax.tree.map(lambda output: output.astype(x.dtype), outputs)

    return at, {i: arrays[i] for i in moving}, moving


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
        return Objective(lambda x: at(x, moved), x).value_and_grad(x)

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
