"""The public entry point."""

from collections.abc import Callable
from typing import Any, Literal

from jax import Array

from jax_accel.compiling import run_compiled
from jax_accel.driver.loop import Recording
from jax_accel.driver.result import Result
from jax_accel.driver.setup import Request, Setup, with_setup
from jax_accel.inputs import Skeleton, split_start
from jax_accel.protocols import Method
from jax_accel.types import PyTree, Scalar
from jax_accel.validation import MAX_STEPS, check_integer, default_max_steps


def minimize(
    fun: Callable[..., Any],
    x0: PyTree,
    args: Any = (),
    *,
    method: Method | None = None,
    geometry: PyTree = None,
    penalty: PyTree = None,
    tol: Scalar | None = None,
    max_steps: int | None = None,
    has_aux: bool = False,
    trace: bool | Literal["iterates"] = False,
    progress: bool = False,
) -> Result:
    """Find a local minimiser of the smooth function `fun(x, *args)`, plus any `penalty`.

    The solve is one compiled program. It works under `jit` and `vmap`, and `x` and `fun` in the
    result can be differentiated with respect to `args`, to values that `fun` closes over, and to
    the settings of the geometry and the penalty.

    Args:
        fun: a pure function that returns a real scalar, or `(scalar, aux)` if `has_aux`. As with
            `jax.jit`, it is traced once and then cached, so pass data that changes in `args`.
        x0: the start: an array, a number, a list of numbers, or any pytree of them.
        args: further arguments of `fun`. Anything but a tuple is taken as one argument.
        method: one of `jax_accel.methods`. The default needs no tuning.
        geometry: the feasible set and mirror map, from `jax_accel.geometry`, or a tree of them.
        penalty: a term with kinks, from `jax_accel.penalties`, or a tree of them.
        tol: the error allowed in each variable, relative to its size. A solve also succeeds once
            rounding hides the gradient. None goes on to that rounding floor. 0 runs until
            `max_steps` or until no progress is possible. It may be traced.
        max_steps: the step limit: by default 20,000 plus 10 per variable, up to 200,000.
        has_aux: whether `fun` also returns extra data.
        trace: whether to record the objective at every step. "iterates" records `x` as well.
        progress: whether to show a live bar with the objective.

    >>> import jax.numpy as jnp, jax_accel as ja
    >>> result = ja.minimize(lambda x, c: jnp.sum(jnp.cosh(x - c)), [0, 0], jnp.array([1.0, 2.0]))
    >>> print(result.x.round(3), result.success)
    [1. 2.] True
    """
    if max_steps is not None:
        max_steps = check_integer("max_steps", max_steps, 0, MAX_STEPS)
    if isinstance(trace, str) and trace != "iterates":
        raise ValueError(f"trace must be True, False or 'iterates', but got {trace!r}.")
    start, start_skeleton = split_start(x0)
    data, skeleton = Request(fun, args, method, geometry, penalty, tol, has_aux).split()
    recording = Recording(bool(trace), isinstance(trace, str), bool(progress))
    skeletons = start_skeleton, skeleton
    x, result = run_compiled(
        _minimize, start, data, max_steps=max_steps, recording=recording, skeletons=skeletons
    )
    return result._replace(x=start_skeleton.fill(x))


def _minimize(
    start: list[Array],
    data: list[Array],
    max_steps: int | None,
    recording: Recording,
    skeletons: tuple[Skeleton, Skeleton],
) -> tuple[list[Array], Result]:
    def solve(setup: Setup) -> tuple[list[Array], Result]:
        limit = default_max_steps(setup.layout.size) if max_steps is None else max_steps
        return setup.result(setup.run(lambda loop: loop.solve(setup.x0), limit, recording))

    return with_setup(solve, start, data, *skeletons)
