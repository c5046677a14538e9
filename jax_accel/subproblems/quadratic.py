r"""Minimisers of $g \cdot s + s \cdot H s / 2 + \sigma \|s\|^p / p$, dense and matrix-free."""

from typing import NamedTuple, Protocol

import jax.numpy as jnp
from jax import Array, lax

from jax_accel.numerics import epsilon, nonzero, norm
from jax_accel.subproblems.secular import solve_secular
from jax_accel.types import Scalar, VectorMap

_MAX_PRODUCTS = 2000


class Solution(NamedTuple):
    step: Array
    curved: Array  # the Hessian times the step
    products: Array  # the Hessian-vector products spent


def no_step(like: Array) -> Solution:
    return Solution(jnp.zeros_like(like), jnp.zeros_like(like), jnp.int32(0))


def regularizer_gradient(step: Array, weight: Scalar, power: int) -> Array:
    return weight * norm(step) ** (power - 2) * step


class QuadraticSolver(Protocol):
    """Holds a Hessian, and solves for any linear term and weight."""

    def __call__(
        self, linear: Array, weight: Array, power: int, start: Solution, rtol: Scalar
    ) -> Solution:
        """An iterative solver begins at `start`, and reduces the residual there by `rtol`."""


def dense_solver(hessian: Array) -> QuadraticSolver:
    """Exact and global, for any symmetric matrix, from one eigendecomposition."""
    eigenvalues, basis = jnp.linalg.eigh(hessian)

    def solve(linear: Array, weight: Array, power: int, start: Solution, rtol: Scalar) -> Solution:
        step = basis @ solve_secular(eigenvalues, linear @ basis, weight, power)
        return Solution(step, hessian @ step, jnp.int32(0))

    return solve


def krylov_solver(product: VectorMap) -> QuadraticSolver:
    """Conjugate gradients on the regularised model, with exact minimisation along each line.

    It searches the same Krylov space as Lanczos but keeps five vectors and no basis. The minimiser
    is global if the Hessian is positive semidefinite, and otherwise at least local to that space.
    """

    def solve(linear: Array, weight: Array, power: int, start: Solution, rtol: Scalar) -> Solution:
        def residual_at(point: Solution) -> Array:
            return linear + point.curved + regularizer_gradient(point.step, weight, power)

        first = residual_at(start)
        unit = nonzero(norm(first))
        target = jnp.maximum(rtol, 4 * epsilon(linear) * norm(linear) / unit)

        def unfinished(carry: tuple[Solution, Array, Array]) -> Array:
            point, residual, _ = carry
            return (residual @ residual > target**2) & (point.products < _MAX_PRODUCTS)

        def iterate(carry: tuple[Solution, Array, Array]) -> tuple[Solution, Array, Array]:
            point, residual, direction = carry
            line = direction / jnp.linalg.norm(direction)
            curved = product(line)
            distance = _line_minimum(
                unit * (residual @ line), line @ curved, point.step, line, weight, power
            )
            point = Solution(
                point.step + distance * line, point.curved + distance * curved, point.products + 1
            )
            new = residual_at(point) / unit
            momentum = jnp.maximum(new @ (new - residual) / (residual @ residual), 0)
            return point, new, momentum * direction - new

        start = start._replace(products=jnp.int32(0))
        return lax.while_loop(unfinished, iterate, (start, first / unit, -first / unit))[0]

    return solve


def _line_minimum(
    slope: Array, curvature: Array, step: Array, line: Array, weight: Array, power: int
) -> Array:
    """How far to go from `step` along the unit vector `line`, where the model has `slope` < 0."""
    if power == 2:
        return jnp.where(curvature + weight > 0, -slope / (curvature + weight), jnp.nan)
    squared, along, half = step @ step, step @ line, power / 2 - 1

    def derivatives(t: Array) -> tuple[Array, Array]:
        growth = t * (2 * along + t)
        now = jnp.maximum(squared + growth, 0)
        multiplier = weight * now**half
        # The multiplier's rise, without cancellation when the move is small beside the step.
        small = weight * squared**half * jnp.expm1(half * jnp.log1p(growth / nonzero(squared)))
        rise = jnp.where(jnp.abs(growth) < squared, small, multiplier - weight * squared**half)
        first = slope + (curvature + multiplier) * t + rise * along
        return first, curvature + multiplier * (1 + 2 * half * (along + t) ** 2 / nonzero(now))

    def newton(carry: tuple[Array, ...]) -> tuple[Array, ...]:
        t, low, high, _, count = carry
        first, second = derivatives(t)
        low, high = jnp.where(first < 0, t, low), jnp.where(first > 0, t, high)
        proposal = t - first / second
        inside = (second > 0) & (proposal >= low) & (proposal <= high)
        proposal = jnp.where(inside, proposal, (low + high) / 2)
        return proposal, low, high, jnp.abs(proposal - t), count + 1

    def unfinished(carry: tuple[Array, ...]) -> Array:
        t, _, _, moved, count = carry
        return (moved > epsilon(t) ** 0.5 * t) & (count < 60)

    # Beyond this distance the regulariser outweighs both the slope and any negative curvature.
    reach = (jnp.abs(slope) / weight) ** (1 / (power - 1))
    reach += (jnp.maximum(-curvature, 0) / weight) ** (1 / (power - 2))
    zero, high = jnp.zeros_like(slope), 4 * (reach + jnp.sqrt(squared))
    start: tuple[Array, ...] = zero, zero, high, high, jnp.int32(0)
    return lax.while_loop(unfinished, newton, start)[0]
