"""The public entry point."""

from collections.abc import Callable
from functools import partial
from typing import Any

import equinox as eqx
import jax
import jax.numpy as jnp
from jax import Array, lax

from jax_accel.driver.implicit import attach_derivatives
from jax_accel.driver.loop import run
from jax_accel.driver.result import Result, Status, Trace
from jax_accel.driver.sharding import REPLICATED, ExplicitMesh
from jax_accel.geometry import Geometry
from jax_accel.geometry.packed import packed
from jax_accel.inputs import Skeleton, split_arguments, split_start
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
    mesh = ExplicitMesh((start, data))
    start_specs, data_specs = mesh.specs(start), mesh.specs(data)

    def user_call(start: list[Array], data: list[Array]) -> tuple[Array, PyTree]:
        fun, args, *_ = skeleton.fill(data)
        output = fun(start_skeleton.fill(start), *args)
        if not has_aux:
            return check_scalar(output), None
        if not isinstance(output, tuple | list) or len(output) != 2:
            raise TypeError("With has_aux=True the objective must return a pair (value, aux).")
        return check_scalar(output[0]), output[1]

    def solve(start: list[Array], data: list[Array]) -> Result:
        variables, fixed = eqx.partition(start, eqx.is_inexact_array)
        call = mesh.explicit(user_call, (start_specs, data_specs))
        method, geometry, tol = skeleton.fill(lax.stop_gradient(data))[2:]
        method, geometry = resolve(method, geometry)
        # The geometry sees the caller's tree, with None for whatever is not a variable.
        tree = eqx.filter(start_skeleton.fill(variables), _is_variable)
        layout = Layout(tree)

        def leaves(tree: PyTree) -> list[Array]:
            return eqx.combine(
                jax.tree.unflatten(jax.tree.structure(variables), jax.tree.leaves(tree)), fixed
            )

        result = _solve_packed(
            lambda x: call(leaves(layout.unpack(x)), data),
            layout,
            lax.stop_gradient(layout.pack(tree)),
            method,
            packed(geometry, layout),
            tol,
            min(20_000 + 10 * layout.size, 200_000) if max_steps is None else max_steps,
            trace,
        )
        return result._replace(x=leaves(result.x))

    out_specs = Result._make([start_specs, *[REPLICATED] * (len(Result._fields) - 1)])
    return mesh.automatic(solve, out_specs)(start, data)


def _solve_packed(
    call: Callable[[Array], tuple[Array, PyTree]],
    layout: Layout,
    x0: Array,
    method: Method,
    geometry: Geometry | None,
    tol: Array | None,
    max_steps: int,
    trace: bool,
) -> Result:
    pure, parameters = _hoist(call, x0)
    constants = lax.stop_gradient(parameters)
    objective = Objective(lambda x: pure(x, *constants)[0], x0)
    # The objective was traced above, so this reaches only the solver's own linear algebra.
    with jax.default_matmul_precision("highest"):
        method = method.for_objective(objective)
        outcome = run(Problem(objective, geometry), method, x0, tol, max_steps, trace)
    x, value = attach_derivatives(lambda *a: pure(*a)[0], geometry, outcome, parameters)

    variables = layout.restore(x)
    # The compiler drops this evaluation unless its aux or its value is used.
    final_value, aux = pure(layout.pack(variables), *parameters)
    if layout.rounds:
        value += lax.stop_gradient(final_value.astype(value.dtype) - value)
    return Result(
        x=variables,
        fun=value,
        success=outcome.status == Status.CONVERGED,
        status=outcome.status,
        num_steps=outcome.steps,
        counts=outcome.counts,
        aux=aux,
        trace=None if outcome.trace is None else Trace(outcome.trace),
    )


def _hoist(fun: Callable[[Array], PyTree], x: Array) -> tuple[Callable[..., PyTree], list[Array]]:
    """Trace `fun` once, into a function of `x` and of every array that it closes over.

    `jax.closure_convert` leaves integer arrays inside, and they then escape a custom derivative.
    """
    closed, shapes = jax.make_jaxpr(fun, return_shape=True)(x)
    jaxpr, structure = closed.jaxpr, jax.tree.structure(shapes)

    def pure(x: Array, *parameters: Array) -> PyTree:
        return jax.tree.unflatten(structure, jax.core.eval_jaxpr(jaxpr, parameters, x))

    return pure, list(closed.consts)


def _is_variable(leaf: Any) -> bool:
    return isinstance(leaf, jax.Array) and jnp.issubdtype(leaf.dtype, jnp.inexact)
