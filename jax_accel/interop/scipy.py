"""A `method` for `scipy.optimize.minimize`."""

import inspect
from collections.abc import Callable
from typing import Any

import jax
import numpy as np
import scipy.optimize

from jax_accel.driver.result import Status
from jax_accel.driver.stepper import Stepper, StepperState
from jax_accel.geometry import Box
from jax_accel.interop.host import HostObjective, host_function
from jax_accel.protocols import Method
from jax_accel.validation import MAX_STEPS, check_integer, default_max_steps

# SciPy's own code for a callback that stops a solve.
_INTERRUPTED = 99


def method(
    fun: Callable[..., Any],
    x0: np.ndarray,
    args: tuple = (),
    jac: Callable[..., Any] | None = None,
    hess: Callable[..., Any] | None = None,
    hessp: Callable[..., Any] | None = None,
    bounds: Any = None,
    constraints: Any = (),
    callback: Callable[..., Any] | None = None,
    tol: float | None = None,
    maxiter: int | None = None,
    disp: bool = False,
    steps: Method | None = None,
    **unknown: Any,
) -> scipy.optimize.OptimizeResult:
    """The solve of `jax_accel.minimize` in float64, on functions that JAX need not understand.

    `tol` means what it does there, and `status` is a `jax_accel.Status`. The options are `maxiter`,
    `disp`, and `steps`, which is one of `jax_accel.methods`.

    >>> import scipy.optimize as so
    >>> print(so.minimize(so.rosen, [-1.2, 1], jac=so.rosen_der, method=method).x.round(9))
    [1. 1.]
    """
    if unknown:
        raise ValueError(f"Unknown options {sorted(unknown)}: there are maxiter, disp and steps.")
    if constraints:
        raise ValueError(
            "This method honours `bounds` but not `constraints`. For a simplex or a set with a "
            "projection, use jax_accel.minimize with a geometry."
        )
    if hess is not None and not callable(hess):
        raise ValueError(f"hess must be a function, not {hess!r}. Leave it out for differences.")
    x0 = np.asarray(x0, float)
    limit = default_max_steps(x0.size) if maxiter is None else maxiter
    limit = check_integer("maxiter", limit, 0, MAX_STEPS)
    lower, upper = _limits(bounds, x0.size)
    host = HostObjective({"fun": fun, "jac": jac, "hess": hess, "hessp": hessp}, args, lower, upper)

    with jax.enable_x64(True), host.opened() as number:
        box = None if bounds is None else Box(lower, upper)
        stepper = Stepper(host_function, (number,), method=steps, geometry=box, tol=tol)
        state, interrupted = stepper.init(x0), False
        while not (state.done or state.num_steps >= limit or interrupted):
            taken = int(state.num_steps)
            state = stepper.step(state, limit - taken if callback is None else 1)
            if callback is not None and state.num_steps > taken and host.error is None:
                interrupted = _interrupts(callback, state)
        final = jax.device_get(stepper.result(state))

    result = scipy.optimize.OptimizeResult(
        x=np.array(final.x),
        fun=float(final.fun),
        jac=host.gradient(np.array(final.x)),
        success=bool(final.success),
        status=_INTERRUPTED if interrupted else int(final.status),
        message="`callback` raised `StopIteration`." if interrupted else final.message,
        nit=int(final.num_steps),
        nfev=host.calls["fun"],
        njev=host.calls["jac"],
        nhev=host.calls["hess"] + host.calls["hessp"],
    )
    if result.status == Status.MAX_STEPS:
        result.message = "Reached maxiter before converging."
    if disp:
        print(result)
    return result


def _limits(bounds: Any, size: int) -> tuple[np.ndarray, np.ndarray]:
    if not isinstance(bounds, scipy.optimize.Bounds):
        pairs = [(None, None)] if bounds is None else bounds
        bounds = scipy.optimize.Bounds(
            [-np.inf if low is None else low for low, _ in pairs],
            [np.inf if high is None else high for _, high in pairs],
        )
    if bounds.lb.size not in (1, size):
        raise ValueError(f"There are {bounds.lb.size} bounds for {size} variables.")
    return bounds.lb + np.zeros(size), bounds.ub + np.zeros(size)


def _interrupts(callback: Callable[..., Any], state: StepperState) -> bool:
    """Call either kind of SciPy's callbacks, and return whether it asks to stop."""
    x = np.array(state.x)
    try:
        if set(inspect.signature(callback).parameters) == {"intermediate_result"}:
            callback(intermediate_result=scipy.optimize.OptimizeResult(x=x, fun=float(state.fun)))
        else:
            callback(x)
    except StopIteration:
        return True
    return False
