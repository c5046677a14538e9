"""From a user's call to a problem on one vector, and from the outcome back to a `Result`."""

from collections.abc import Callable
from typing import Any, NamedTuple, TypeVar

import equinox as eqx
import jax
import jax.numpy as jnp
from jax import Array, lax

from jax_accel.driver.batching import in_chunks, lanes_per_chunk
from jax_accel.driver.hoisting import hoist, without_derivatives
from jax_accel.driver.implicit import attach_derivatives
from jax_accel.driver.loop import Loop, Outcome, Recording
from jax_accel.driver.result import Result, Status, Trace
from jax_accel.geometry.base import frank_wolfe_gap
from jax_accel.geometry.packed import packed
from jax_accel.inputs import Skeleton, as_arguments, split_arguments
from jax_accel.layout import Layout
from jax_accel.models.cost import cost
from jax_accel.models.objective import check_scalar
from jax_accel.numerics import full_precision
from jax_accel.pairing import resolve
from jax_accel.protocols import Method, Problem
from jax_accel.sharding import REPLICATED, ExplicitMesh
from jax_accel.types import PyTree, Scalar
from jax_accel.validation import check_number, check_objective

T = TypeVar("T")


class Request(NamedTuple):
    """What defines a solve, apart from its start and its length."""

    fun: Callable[..., Any]
    args: tuple
    method: Method | None
    geometry: PyTree
    penalty: PyTree
    tol: Scalar | None
    has_aux: bool

    def split(self) -> tuple[list[Any], Skeleton]:
        """The checked request's arrays, and the rest, which selects the compiled program."""
        check_objective(self.fun)
        if self.tol is not None:
            check_number("tol", self.tol, inclusive=True)
        return split_arguments(
            self._replace(
                args=as_arguments(self.args),
                tol=None if self.tol is None else self.tol * 1.0,
                has_aux=bool(self.has_aux),
            )
        )


class Setup:
    """A request and a start while they are being traced."""

    def __init__(
        self,
        call: Callable[[list[Array]], tuple[Array, PyTree]],
        start: list[Array],
        start_skeleton: Skeleton,
        request: Request,
    ) -> None:
        variables, self._fixed = eqx.partition(start, eqx.is_inexact_array)
        self._structure: Any = jax.tree.structure(variables)
        self._method, geometry = resolve(request.method, request.geometry, request.penalty)
        # The geometry sees the caller's tree, with None for whatever is not a variable.
        tree = eqx.filter(start_skeleton.fill(variables), _is_variable)
        self.layout = Layout(tree)
        self.x0 = lax.stop_gradient(self.layout.pack(tree))
        self._geometry, self._tol = packed(geometry, self.layout), request.tol
        self._pure, self._parameters = hoist(
            lambda x: call(self._leaves(self.layout.unpack(x))), self.x0
        )

    def _leaves(self, tree: PyTree) -> list[Array]:
        return eqx.combine(self._structure.unflatten(jax.tree.leaves(tree)), self._fixed)

    def run(self, action: Callable[[Loop], T], max_steps: int, recording: Recording) -> T:
        """`action` of this solve's loop. No derivative passes through it."""

        problem = Problem.of(lambda x: self._pure(x, *self._parameters)[0], self.x0, self._geometry)

        def act() -> T:
            method = self._method.for_problem(problem)
            return action(Loop(problem, method, self._tol, max_steps, recording))

        lanes = None if recording.progress else lanes_per_chunk(cost(problem.objective.jaxpr))
        return without_derivatives(act, lambda f: f if lanes is None else in_chunks(f, lanes))

    def arrays(self, x: Array) -> list[Array]:
        """The start's arrays, with the variables among them taken from `x`."""
        return self._leaves(self.layout.restore(x))

    def differentiable(self, outcome: Outcome) -> tuple[Array, Array]:
        """The outcome's packed point and its value, as functions of the problem's data."""
        return attach_derivatives(
            lambda *a: self._pure(*a)[0], self._geometry, outcome, self._parameters
        )

    def result(self, outcome: Outcome) -> tuple[list[Array], Result]:
        """The arrays of the answer, and the rest of the result."""
        layout, geometry = self.layout, self._geometry
        x, value = self.differentiable(outcome)
        # The compiler drops this evaluation unless its aux or its value is used.
        rounded = layout.pack(layout.restore(x))
        final_value, aux = self._pure(rounded, *self._parameters)
        if layout.rounds:
            final_value += 0 if geometry is None else geometry.penalty(rounded)
            value += lax.stop_gradient(final_value.astype(value.dtype) - value)
        gap = None
        if geometry is not None:
            point = outcome.point
            gap = without_derivatives(lambda: frank_wolfe_gap(geometry, point.x, point.grad))
        trace = outcome.trace
        if trace is not None and trace.x is not None:
            trace = Trace(trace.fun, jax.vmap(layout.restore)(trace.x))
        return self.arrays(x), Result(
            x=None,
            fun=value,
            success=outcome.status == Status.CONVERGED,
            status=outcome.status,
            num_steps=outcome.steps,
            counts=outcome.counts,
            aux=aux,
            trace=trace,
            gap=gap,
        )


def with_setup(
    action: Callable[..., tuple[list[Array], T]],
    start: list[Array],
    data: list[Array],
    start_skeleton: Skeleton,
    skeleton: Skeleton,
    *state: PyTree,
) -> tuple[list[Array], T]:
    """Trace `action(setup, *state)`, which returns arrays to be sharded like `start`, and more.

    On an explicit mesh, `action` can use only the arrays that reach it in these ways.
    """
    mesh = ExplicitMesh((start, data))
    start_specs, data_specs = mesh.specs(start), mesh.specs(data)

    def user_call(start: list[Array], data: list[Array]) -> tuple[Array, PyTree]:
        request = skeleton.fill(data)
        output = request.fun(start_skeleton.fill(start), *request.args)
        if not request.has_aux:
            return check_scalar(output), None
        if not isinstance(output, tuple | list) or len(output) != 2:
            raise TypeError("With has_aux=True the objective must return a pair (value, aux).")
        return check_scalar(output[0]), output[1]

    def act(start: list[Array], arrays: list[Array], *state: PyTree) -> tuple[list[Array], T]:
        call = mesh.explicit(user_call, (start_specs, data_specs))
        request = skeleton.fill(arrays)
        return action(Setup(lambda x: call(x, arrays), start, start_skeleton, request), *state)

    with full_precision():
        return mesh.automatic(act, (start_specs, REPLICATED))(start, data, *state)


def _is_variable(leaf: Any) -> bool:
    return isinstance(leaf, jax.Array) and jnp.issubdtype(leaf.dtype, jnp.inexact)
