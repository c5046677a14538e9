"""A minimiser for `optimistix.minimise` and `optimistix.least_squares`."""

from collections.abc import Callable
from typing import Any, ClassVar

import equinox as eqx
import optax
import optimistix
from jax import Array

from jax_accel.driver.result import Status
from jax_accel.driver.stepper import Stepper, StepperState
from jax_accel.inputs import Skeleton, split_arrays
from jax_accel.protocols import Method
from jax_accel.types import PyTree

_RESULTS = {
    Status.STALLED: optimistix.RESULTS.stagnation,
    Status.NONFINITE: optimistix.RESULTS.nonfinite,
    Status.NO_MINIMIZER: optimistix.RESULTS.nonlinear_divergence,
}


def _call(y: PyTree, arrays: list[Array], rest: Skeleton) -> Any:
    # Optimistix has already traced `fn`, with the Python numbers in `args` as constants.
    fn, args = rest.fill(arrays)
    return fn(y, args)


class Minimiser(optimistix.AbstractMinimiser):  # type: ignore[misc]
    """Takes the steps of `jax_accel.minimize`, and succeeds only when its audit does.

    Optimistix's `max_steps` must allow one step for that audit. Its own adjoint gives derivatives.

    Attributes:
        method: one of `jax_accel.methods`.
        rtol: `minimize`'s `tol`.

    >>> import jax.numpy as jnp, optimistix
    >>> fun = lambda y, center: jnp.cosh(y - center)
    >>> print(optimistix.minimise(fun, Minimiser(), jnp.zeros(()), 2.0).value.round(3))
    2.0
    """

    method: Method | None = None
    rtol: float | None = None  # type: ignore[assignment]
    # Optimistix requires these. The audit has no absolute tolerance, and judges every variable.
    atol: ClassVar[float] = 0.0  # type: ignore[misc]
    norm: ClassVar[Callable[[PyTree], Array]] = staticmethod(optimistix.max_norm)  # type: ignore[misc]

    def _stepper(self, fn: Callable[..., Any], args: PyTree) -> Stepper:
        return Stepper(
            _call, split_arrays((fn, args)), method=self.method, tol=self.rtol, has_aux=True
        )

    def init(
        self,
        fn: Any,
        y: PyTree,
        args: PyTree,
        options: dict,
        f_struct: Any,
        aux_struct: Any,
        tags: Any,
    ) -> StepperState:
        if options:
            raise ValueError(f"This solver takes no options, but got {sorted(options)}.")
        return self._stepper(fn, args).init(y)

    def step(
        self, fn: Any, y: PyTree, args: PyTree, options: dict, state: StepperState, tags: Any
    ) -> tuple[PyTree, StepperState, PyTree]:
        state = self._stepper(fn, args).step(state)
        # `postprocess` supplies the real aux, which would cost an evaluation at every step here.
        return state.x, state, optax.tree.zeros_like(eqx.filter_eval_shape(fn, y, args)[1])

    def terminate(
        self, fn: Any, y: PyTree, args: PyTree, options: dict, state: StepperState, tags: Any
    ) -> tuple[Array, optimistix.RESULTS]:
        result: Any = optimistix.RESULTS.successful
        for status, failure in _RESULTS.items():
            result = optimistix.RESULTS.where(state.status == status, failure, result)
        return state.done, result

    def postprocess(
        self,
        fn: Any,
        y: PyTree,
        aux: PyTree,
        args: PyTree,
        options: dict,
        state: StepperState,
        tags: Any,
        result: optimistix.RESULTS,
    ) -> tuple[PyTree, PyTree, dict[str, Any]]:
        final = self._stepper(fn, args).result(state)
        return final.x, final.aux, final.counts._asdict()
