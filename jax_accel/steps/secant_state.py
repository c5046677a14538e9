"""What the default step remembers. It is part of the stored format of `to_optax`."""

from typing import NamedTuple

from jax import Array, lax

from jax_accel.models.curvature import Curvature
from jax_accel.models.secant import Pairs
from jax_accel.steps.purchase import Ledger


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
