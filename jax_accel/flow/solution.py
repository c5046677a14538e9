"""What a flow returns."""

import enum
from typing import NamedTuple

import numpy as np
from jax import Array

from jax_accel.types import PyTree


class Status(enum.IntEnum):
    """How an integration ended. `Solution.status` holds these as an integer array."""

    FINISHED = 0
    MAX_STEPS = 1
    BROKE_DOWN = 2
    BAD_START = 3
    BAD_TIMES = 4

    @property
    def message(self) -> str:
        return _MESSAGES[self]


_MESSAGES = {
    Status.FINISHED: "Reached the last time.",
    Status.MAX_STEPS: (
        "Reached the step limit before the last time. Raise max_steps, loosen rtol, or end "
        "earlier: the cost grows with the objective's curvature and with exp(beta / 2)."
    ),
    Status.BROKE_DOWN: (
        "The flow could not be continued: it blows up, or leaves the domain of the objective, the "
        "geometry or the scaling. With leapfrog, take shorter steps."
    ),
    Status.BAD_START: (
        "The flow cannot start. The objective and its gradient must be finite at x0, the mirror "
        "point x0 + exp(-alpha) * velocity must be strictly feasible, and a start at a singular "
        "time, such as 0 for a polynomial scaling, must be from rest."
    ),
    Status.BAD_TIMES: (
        "The times must be finite and increase from t0, within the range where the scaling is "
        "defined and does not overflow. Check the scaling's parameters too."
    ),
}


class Solution(NamedTuple):
    """A flow at the requested times. It is a pytree, so `vmap` adds a leading axis to every field.

    After a failure, the rows for the times that were not reached are NaN.

    Attributes:
        ts: the times.
        x: the positions: the start's tree, with one row per time in every leaf.
        fun: the objective at each position.
        velocity: the derivative of `x` in time, and zero at a singular start. None for a flow that
            does not come from the Lagrangian.
        mirror: the points `x + exp(-alpha) * velocity`, or None likewise.
        success: whether the last time was reached.
        status: a `Status` code.
        num_steps: the solver's steps, rejected ones included.
    """

    ts: Array
    x: PyTree
    fun: Array
    velocity: PyTree
    mirror: PyTree
    success: Array
    status: Array
    num_steps: Array

    @property
    def message(self) -> str:
        """The status in words, with advice. For a batch, one line per status. Not under `jit`."""
        return "\n".join(Status(code).message for code in np.unique(self.status))
