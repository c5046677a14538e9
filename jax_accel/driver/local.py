"""The objective's second-order model at one point, in units that balance its Hessian.

Nothing here depends on the scale of the objective or on the units of the variables. On a
constrained set, the model is that of the face that the point lies on.
"""

from collections.abc import Callable
from typing import NamedTuple

import jax
import jax.numpy as jnp
from jax import Array
from jax.typing import ArrayLike

from jax_accel.models.balance import BALANCING_PRODUCTS, dense_balance, probed_balance
from jax_accel.models.objective import apply_to_rows
from jax_accel.numerics import epsilon, nonzero, scatter
from jax_accel.protocols import Problem
from jax_accel.subproblems.cholesky import damped_cholesky, inverse_factor
from jax_accel.subproblems.conjugate import Conjugate, conjugate_gradients
from jax_accel.types import Counts, Point, VectorMap

DENSE_SIZE = 256


class Balance(NamedTuple):
    """Scales that give the Hessian rows of size 1, and if it is small, its inverse factor.

    A variable with no curvature at all has scale 0.
    """

    scale: Array
    factor: Array | None

    @classmethod
    def empty(cls, x: Array) -> "Balance":
        factor = jnp.zeros((x.size, x.size), x.dtype) if x.size <= DENSE_SIZE else None
        return cls(jnp.zeros_like(x), factor)

    def solve(
        self,
        product: VectorMap,
        rhs: Array,
        done: Callable[[Array, Array], Array],
        limit: ArrayLike,
    ) -> Conjugate:
        """Conjugate gradients for the Hessian `product`, with `rhs` and the result in its units."""
        scale, live = nonzero(self.scale), self.scale > 0
        return conjugate_gradients(
            lambda v: jnp.where(live, product(v / scale) / scale, 0),
            self.precondition,
            jnp.where(live, rhs, 0),
            done,
            limit,
        )

    def precondition(self, v: Array) -> Array:
        return v if self.factor is None else (self.factor @ v) @ self.factor


class Face:
    """Moves from `point` that keep its binding constraints; all moves if there are none."""

    def __init__(self, problem: Problem, point: Point) -> None:
        self._problem, self._x = problem, point.x
        self.onto: VectorMap = lambda move: move
        if problem.geometry is not None:
            self.onto = problem.geometry.face(point.x, point.grad)
        self.point = point._replace(grad=self.reduce(point.grad))

    def reduce(self, grad: Array) -> Array:
        return jax.linear_transpose(self.onto, self._x)(grad)[0]

    @property
    def free(self) -> Array:
        """The variables that can be moved."""
        return (
            self.reduce(scatter(self._x.size, 0, self._x) + 2 * jnp.arange(1, self._x.size + 1))
            != 0
        )

    def evaluate(self, move: Array) -> Point:
        """The objective after `move`, kept feasible, with its gradient on the face."""
        objective, geometry = self._problem
        x = self._x + self.onto(move)
        point = objective.evaluate(x if geometry is None else geometry.project(x))
        return point._replace(grad=self.reduce(point.grad))

    def hessian_product(self) -> VectorMap:
        product = self._problem.objective.hessian_product(self._x)
        return lambda v: self.reduce(product(self.onto(v)))


def local_curvature(face: Face) -> tuple[VectorMap, Balance, Counts]:
    """The Hessian's product and balance. Infinite curvature, as of |x|^1.5 at 0, counts as none."""
    x, exact = face.point.x, face.hessian_product()

    def finite(v: Array) -> Array:
        return jnp.where(jnp.isfinite(v), v, 0)

    if x.size <= DENSE_SIZE:
        hessian = finite(apply_to_rows(exact, jnp.eye(x.size, dtype=x.dtype)))
        scale = dense_balance(hessian)
        balanced = hessian / nonzero(scale)[:, None] / nonzero(scale)
        factor, _ = damped_cholesky(balanced, jnp.asarray(16 * epsilon(x), x.dtype))
        return hessian.__matmul__, Balance(scale, inverse_factor(factor)), Counts(hessians=1)

    def product(v: Array) -> Array:
        return finite(exact(v))

    scale = probed_balance(product, jnp.ones_like(x))
    return product, Balance(scale, None), Counts(products=BALANCING_PRODUCTS)
