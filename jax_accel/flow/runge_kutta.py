"""The default solver: DOP853 (Hairer, Nørsett and Wanner).

Between its steps it is accurate to order 7. Diffrax's `Dopri8` loses so much there that it needs
twice the steps to match, and `Tsit5` needs more gradients than either.
"""

from typing import Any, ClassVar

import diffrax
import jax.numpy as jnp
import numpy as np
from jax import Array, lax

from jax_accel.flow.tableau import COUPLING, END, ERROR, INTERPOLATION, NODES, STAGES
from jax_accel.numerics import full_precision

_WHOLE, _FIRST, _LAST = COUPLING[END], np.eye(STAGES)[0], np.eye(STAGES)[END]
_DENSE = np.vstack([_WHOLE, _FIRST - _WHOLE, 2 * _WHOLE - _FIRST - _LAST, INTERPOLATION])


@full_precision()
def _combine(weights: Any, slopes: Array) -> Array:
    return jnp.tensordot(jnp.asarray(weights, slopes.dtype), slopes, 1)


class _Interpolant(diffrax.AbstractLocalInterpolation):
    t0: Array  # type: ignore[misc]
    t1: Array  # type: ignore[misc]
    start: Array
    terms: Array

    def evaluate(self, t0: Any, t1: Any = None, left: bool = True) -> Array:
        if t1 is not None:
            return self.evaluate(t1) - self.evaluate(t0)
        span = self.t1 - self.t0
        share, change = (t0 - self.t0) / jnp.where(span == 0, 1, span), jnp.zeros_like(self.start)
        for index in reversed(range(len(_DENSE))):
            change = (change + self.terms[index]) * (1 - share if index % 2 else share)
        return self.start + change


class Dop853(diffrax.AbstractAdaptiveSolver):
    """For a state that is one array. The solver's own state is the slope at the step's start."""

    term_structure: ClassVar = diffrax.ODETerm
    interpolation_cls: ClassVar = _Interpolant

    def order(self, terms: Any) -> int:
        return 8

    def error_order(self, terms: Any) -> int:
        return 6

    def func(self, terms: Any, t0: Any, y0: Array, args: Any) -> Array:
        return terms.vf(t0, y0, args)

    def init(self, terms: Any, t0: Any, t1: Any, y0: Array, args: Any) -> Array:
        return terms.vf(t0, y0, args)

    def step(
        self, terms: Any, t0: Any, t1: Any, y0: Array, args: Any, solver_state: Any, made_jump: Any
    ) -> Any:
        span = t1 - t0

        def stage(index: Array, slopes: Array) -> Array:
            t = t0 + span * jnp.asarray(NODES, y0.dtype)[index]
            y = y0 + span * _combine(jnp.asarray(COUPLING, y0.dtype)[index], slopes)
            return lax.dynamic_update_index_in_dim(slopes, terms.vf(t, y, args), index, 0)

        slopes = jnp.zeros((STAGES, *y0.shape), y0.dtype).at[0].set(solver_state)
        slopes = lax.fori_loop(1, STAGES, stage, slopes)
        # The weights are large and cancel, so they act on the slopes' changes.
        sums = span * _combine(np.vstack([_DENSE, ERROR]), slopes - solver_state)
        dense = sums[:-1].at[0].add(span * solver_state)
        info = {"start": y0, "terms": dense}
        return y0 + dense[0], sums[-1], info, slopes[END], diffrax.RESULTS.successful
