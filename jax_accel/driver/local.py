"""The objective's second-order model at one point, in units that balance its Hessian.

Balancing removes the scale of the objective and the units of the variables. Under a
constraint or penalty, the model is that of the face that the point lies on.
"""

from collections.abc import Callable
from functools import partial
from typing import NamedTuple

import jax.numpy as jnp
from jax import Array
from jax.typing import ArrayLike

from jax_accel.driver.chart import Chart, FaceChart
from jax_accel.geometry.base import Geometry, is_composite
from jax_accel.models.balance import BALANCING_PRODUCTS, dense_balance, probed_balance
from jax_accel.models.face import safe_sizes
from jax_accel.models.rewriting import rewritten
from jax_accel.numerics import epsilon, finite_or_zero, nonzero
from jax_accel.protocols import Problem
from jax_accel.reductions import dot
from jax_accel.subproblems.cholesky import damped_cholesky, inverse_factor
from jax_accel.subproblems.conjugate import Conjugate, conjugate_gradients
from jax_accel.types import Counts, Point, VectorMap

DENSE_SIZE = 256


class Balance(NamedTuple):
    """Scales that give the Hessian rows of size 1, and if it is small, its inverse factor.

    A variable with no curvature at all has scale 0. `sizes` define the face, if there is one.
    """

    scale: Array
    factor: Array | None
    sizes: Array | None

    @classmethod
    def empty(cls, x: Array, geometry: Geometry | None) -> "Balance":
        factor = jnp.zeros((x.size, x.size), x.dtype) if x.size <= DENSE_SIZE else None
        return cls(jnp.zeros_like(x), factor, jnp.ones_like(x) if is_composite(geometry) else None)

    def solve(
        self,
        product: VectorMap,
        rhs: Array,
        done: Callable[[Array, Array], Array],
        limit: ArrayLike,
        indefinite: bool = False,
    ) -> Conjugate:
        """Conjugate gradients for the Hessian `product`, with `rhs` and the result in its units."""
        scale, live = nonzero(self.scale), self.scale > 0
        return conjugate_gradients(
            lambda v: jnp.where(live, product(v / scale) / scale, 0),
            lambda v: jnp.where(live, self.precondition(v), 0),
            jnp.where(live, rhs, 0),
            done,
            limit,
            indefinite,
        )

    def precondition(self, v: Array) -> Array:
        return v if self.factor is None else dot(self.factor.T, dot(self.factor, v))


class Local(NamedTuple):
    """`damping` outweighs the rounding error of the balanced Hessian's eigenvalues."""

    chart: Chart
    product: VectorMap
    balance: Balance
    damping: Array
    counts: Counts


def local_model(problem: Problem, point: Point) -> Local:
    """The chart at `point`, with its Hessian's product and balance.

    Infinite curvature, as of |x|^1.5 at 0, counts as none.
    """
    x, geometry = point.x, problem.geometry
    objective, dense = problem.objective, x.size <= DENSE_SIZE

    product: VectorMap
    if dense:
        hessian = finite_or_zero(objective.hessian(x))
        product, scale, counts = partial(dot, hessian), dense_balance(hessian), Counts(hessians=1)
    else:
        exact = rewritten(objective.hessian_product(x))
        product, counts = lambda v: finite_or_zero(exact(v)), Counts(products=BALANCING_PRODUCTS)
        scale = probed_balance(product, jnp.ones_like(x))

    chart, sizes = Chart(problem, point, product), None
    if geometry is not None and is_composite(geometry):
        sizes = safe_sizes(geometry, point, scale**2)
        chart = FaceChart(problem, point, product, sizes)
        if dense:
            hessian = chart.face.restrict_matrix(hessian)
            product, scale = partial(dot, hessian), dense_balance(hessian)
        else:
            product, counts = chart.face.restrict(product), counts.plus(counts)
            scale = probed_balance(product, scale)
    factor, damping = None, jnp.asarray(16 * epsilon(x), x.dtype)
    if dense:
        balanced = hessian / nonzero(scale)[:, None] / nonzero(scale)
        factor, needed = damped_cholesky(balanced, damping)
        # More than a little is needed only where the curvature is really negative.
        factor, damping = inverse_factor(factor), jnp.where(needed**2 < epsilon(x), needed, damping)
    return Local(chart, product, Balance(scale, factor, sizes), damping, counts)
