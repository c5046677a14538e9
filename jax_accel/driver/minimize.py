"""The public entry point."""

from collections.abc import Callable
from functools import partial
from typing import Any

import equinox as eqx
import jax
import jax.numpy as jnp
from jax import Array, lax

from jax_accel.driver.implicit import attach_derivatives
from jax_accel.inputs import Skeleton, split_arguments, split_start
from jax_accel.driver.loop import run
from jax_accel.driver.result import Result, Status, Trace
from jax_accel.geometry import Geometry
from jax_accel.geometry.packed import packed
from jax_accel.layout import Layout
from jax_accel.methods import resolve
from jax_accel.models.objective import Objective, check_scalar
from jax_accel.protocols import Method, Problem
from jax_accel.types import PyTree, Scalar
from jax_accel.validation import MAX_STEPS, MAX_TRACE_STEPS, check_integer, check_number


def minimize(
    fun: Callable[..., Any],
    x0: PyTree,
    args: Any = (),
    *,
    method: Method | None = None,
    geometry: Geometry | None = None,
    tol: Scalar | None = None,
    max_steps: int | None = None,
    has_aux: bool = False,
    trace: bool = False,
) -> Result:
    """Find a local minimiser of the smooth function `fun(x, *args)`.

    The solve is one compiled program. It works under `jit` and `vmap`, and `x` and `fun` in the
    result can be differentiated with respect to `args` and to values that `fun` closes over.

    Args:
        fun: a pure function that returns a real scalar, or `(scalar, aux)` if `has_aux`. As with
            `jax.jit`, it is traced once and then cached, so pass data that changes in `args`.
        x0: the start: an array, a number, a list of numbers, or any pytree of them.
        args: further arguments of `fun`. Anything but a tuple is taken as one argument.
        method: one of `jax_accel.methods`. The default needs no tuning.
        geometry: the feasible set and mirror map, from `jax_accel.geometry`.
        tol: the error allowed in each variable, relative to its size. A solve also succeeds once
            rounding hides the gradient. None goes on to that rounding floor. 0 runs until
            `max_steps` or until no progress is possible. It may be traced.
        max_steps: the step limit: by default 20,000 plus 10 per variable, up to 200,000.
        has_aux: whether `fun` also returns extra data.
        trace: whether to record the objective at every step.

    >>> import jax.numpy as jnp, jax_accel as ja
    >>> result = ja.minimize(lambda x, c: jnp.sum(jnp.cosh(x - c)), [0, 0], jnp.array([1.0, 2.0]))
    >>> print(result.x.round(3), result.success)
    [1. 2.] True
    """
    if not callable(fun):
        raise TypeError(f"fun must be a function of (x, *args), but got {type(fun).__name__}.")
    if tol is not None:
        check_number("tol", tol, inclusive=True)
        tol = tol * 1.0
    if max_steps is not None:
        max_steps = check_integer("max_steps", max_steps, 0, MAX_STEPS)
        if trace and max_steps > MAX_TRACE_STEPS:
            raise ValueError(
                f"A trace of {max_steps:,} steps is over the limit of {MAX_TRACE_STEPS:,}. "
                "Lower max_steps, or pass trace=False."
            )
    args = args if isinstance(args, tuple) else (args,)
    start, start_skeleton = split_start(x0)
    data, skeleton = split_arguments((fun, args, method, geometry, tol))
    result = _solve(start, data, start_skeleton, skeleton, max_steps, bool(has_aux), bool(trace))
    return result._replace(x=start_skeleton.fill(result.x))


@partial(jax.jit, static_argnums=(2, 3, 4, 5, 6))
def _solve(
    start: list[Array],
    data: list[Array],
    start_skeleton: Skeleton,
    skeleton: Skeleton,
    max_steps: int | None,
    has_aux: bool,
    trace: bool,
) -> Result:
    fun, args, *settings = skeleton.fill(data)
    method, geometry, tol = _detached(settings)
    method, geometry = resolve(method, geometry)
    variables, fixed = eqx.partition(start_skeleton.fill(start), _is_variable)
    layout = Layout(variables)
    geometry = packed(geometry, layout)
    x0 = lax.stop_gradient(layout.pack(variables))

    def call(x: Array) -> tuple[Array, PyTree]:
        output = fun(eqx.combine(layout.unpack(x), fixed), *args)
        if not has_aux:
            return check_scalar(output), None
        if not isinstance(output, tuple | list) or len(output) != 2:
            raise TypeError("With has_aux=True the objective must return a pair (value, aux).")
        return check_scalar(output[0]), output[1]

    pure, parameters = jax.closure_convert(call, x0)
    constants = lax.stop_gradient(parameters)
    objective = Objective(lambda x: pure(x, *constants)[0], x0)
    if max_steps is None:
        max_steps = min(20_000 + 10 * layout.size, 200_000)
    # The objective was traced above, so this reaches only the solver's own linear algebra.
    with jax.default_matmul_precision("highest"):
        method = method.for_objective(objective)
        outcome = run(Problem(objective, geometry), method, x0, tol, max_steps, trace)
    x, value = attach_derivatives(lambda *a: pure(*a)[0], geometry, outcome, parameters)

    variables, aux = layout.restore(x), None
    if has_aux:
        aux = pure(layout.pack(variables), *parameters)[1]
    if layout.rounds:
        value += lax.stop_gradient(objective.fun(layout.pack(variables)) - value)
    leaves = jax.tree.leaves(eqx.combine(variables, fixed))
    return Result(
        x=[x for x, entry in zip(leaves, start_skeleton.fixed, strict=True) if entry is None],
        fun=value,
        success=outcome.status == Status.CONVERGED,
        status=outcome.status,
        num_steps=outcome.steps,
        counts=outcome.counts,
        aux=aux,
        trace=None if outcome.trace is None else Trace(outcome.trace),
    )


def _is_variable(leaf: Any) -> bool:
    return isinstance(leaf, jax.Array) and jnp.issubdtype(leaf.dtype, jnp.inexact)


def _detached(tree: PyTree) -> PyTree:
    return jax.tree.map(lambda x: lax.stop_gradient(x) if isinstance(x, jax.Array) else x, tree)
