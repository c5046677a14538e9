"""What `minimize` returns."""

import enum
from typing import NamedTuple

import jax
import numpy as np
from jax import Array

from jax_accel.types import Counts, PyTree

_LEAVES_SHOWN = 8


class Status(enum.IntEnum):
    """Why a solve ended. `Result.status` holds these as an integer array."""

    CONVERGED = 0
    MAX_STEPS = 1
    STALLED = 2
    NONFINITE = 3
    NO_MINIMIZER = 4

    @property
    def message(self) -> str:
        return _MESSAGES[self]


_MESSAGES = {
    Status.CONVERGED: "Converged to a local minimiser.",
    Status.MAX_STEPS: (
        "Reached the step limit before converging. Raise max_steps, or continue from result.x."
    ),
    Status.STALLED: (
        "No step lowers the objective, but the point could not be confirmed as a minimiser. The "
        "objective may have a kink or a singularity here, turn NaN or infinite nearby, be flat, "
        "have a wrong custom gradient, or be too ill-conditioned for this dtype. Smooth it, use a "
        "formula that cannot overflow, start elsewhere, or use float64."
    ),
    Status.NONFINITE: (
        "The objective or its gradient is NaN or infinite. Check the data and the start; if the "
        "method has a step_size, lower it."
    ),
    Status.NO_MINIMIZER: (
        "No minimiser was found: the objective keeps falling, or levels off without turning up, as "
        "the variables grow. Check its sign, add a regulariser, or start elsewhere."
    ),
}


class Trace(NamedTuple):
    """Row `k` holds what `max_steps=k` would return, and NaN after the last step.

    Attributes:
        fun: the objective.
        x: the variables, with the step as a leading axis, if `trace="iterates"`; else None.
    """

    fun: Array
    x: PyTree = None


class Result(NamedTuple):
    """The outcome of `minimize`. It is a pytree, so `vmap` adds a leading axis to every field.

    Attributes:
        x: the final iterate, shaped like the start. After a numerical failure, the best one seen.
        fun: the objective at `x`, with any penalty.
        success: whether `x` was confirmed as a local minimiser.
        status: a `Status` code.
        num_steps: the steps taken.
        counts: the evaluations made, including those that confirm the answer.
        aux: the objective's extra output at `x` if `has_aux`, else None.
        trace: a `Trace` if one was requested, else None.
        gap: on a box, a simplex or a spectraplex the Frank-Wolfe gap, else None. For a convex
            objective it bounds how far `fun` is above the minimum. An infinite bound can make it
            infinite.
    """

    x: PyTree
    fun: Array
    success: Array
    status: Array
    num_steps: Array
    counts: Counts
    aux: PyTree
    trace: Trace | None
    gap: Array | None

    @property
    def message(self) -> str:
        """The status in words, with advice. For a batch, one line per status. Not under `jit`."""
        codes, counts = np.unique(self.status, return_counts=True)
        if np.ndim(self.status) == 0:
            return Status(codes[0]).message
        return "\n".join(
            f"{count} of {np.size(self.status)}: {Status(code).message}"
            for code, count in zip(codes, counts, strict=True)
        )

    def __str__(self) -> str:
        if any(isinstance(leaf, jax.core.Tracer) for leaf in jax.tree.leaves(self)):
            return repr(self)
        rows = {"fun": self.fun, "gap": self.gap, "steps": self.num_steps, **self.counts._asdict()}
        lines = [f"{name:>9}: {_summary(row)}" for name, row in rows.items() if row is not None]
        leaves = jax.tree.leaves_with_path(self.x)
        for path, leaf in leaves[:_LEAVES_SHOWN]:
            label = f"{'x' + jax.tree_util.keystr(path):>9}: "
            shown = np.array2string(np.asarray(leaf), threshold=12, edgeitems=2, prefix=label)
            lines.append(label + shown)
        if len(leaves) > _LEAVES_SHOWN:
            lines.append(f"and {len(leaves) - _LEAVES_SHOWN} more leaves of x")
        return "\n".join([self.message, *lines])


def _summary(values: Array | int) -> str:
    """One number, or the range over a batch."""
    numbers = np.asarray(values)
    if numbers.size <= 1 or np.all(np.isnan(numbers)):
        return "".join(f"{number:.8g}" for number in numbers.ravel()[:1])
    return f"{np.nanmin(numbers):.8g} to {np.nanmax(numbers):.8g}"
