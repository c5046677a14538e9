"""Step size control in units that suit each flow."""

from collections.abc import Callable
from typing import Any

import diffrax
import jax.numpy as jnp
from jax import Array, lax

from jax_accel.numerics import epsilon, tiny


class Controller(diffrax.AbstractAdaptiveStepSizeController):
    """Diffrax's controller, with each entry's error held to `allowance(t, y)`.

    A step of 1 / `pace(t, y)` counts as having a relative error of 1, whatever the solver finds.
    `rtol`, `atol` and `norm` are read only by the root finders of implicit solvers. The first step
    must be given.
    """

    rtol: Array
    atol: Array
    norm: Callable[[Any], Array]
    allowance: Callable[[Array, Array], Array]
    pace: Callable[[Array, Array], Array]

    def _inner(self, t: Array) -> diffrax.PIDController:
        """A controller of one number: the largest error, as a share of its allowance."""
        # Without a least step, a flow that has broken down would run on to the step limit.
        least = lax.stop_gradient(2 * epsilon(t) * t + tiny(t) ** 0.5)
        # Only a rejection shortens the step, so a wide margin saves work as a flow speeds up.
        return diffrax.PIDController(
            rtol=0, atol=1, norm=jnp.abs, dtmin=least, force_dtmin=False, safety=0.75
        )

    def wrap(self, direction: Any) -> "Controller":
        return self

    def init(self, terms: Any, t0: Any, *rest: Any) -> Any:
        return self._inner(t0).init(terms, t0, *rest)

    def adapt_step_size(  # type: ignore[override]
        self,
        t0: Array,
        t1: Array,
        y0: Array,
        y1: Array,
        args: Any,
        error: Array,
        order: Any,
        state: Any,
    ) -> Any:
        ratios = lax.stop_gradient(jnp.abs(error) / self.allowance(t1, y1))
        ratio = jnp.max(jnp.where(jnp.isfinite(y1) & (ratios >= 0), ratios, jnp.inf))
        phase = lax.stop_gradient(t1 - t0) * self.pace(t1, y1)
        ratio = jnp.fmax(ratio, phase**order / self.rtol)
        zero = jnp.zeros_like(ratio)
        return self._inner(t1).adapt_step_size(t0, t1, zero, zero, args, ratio, order, state)
