"""Any method as an optax transformation."""

import inspect
from collections.abc import Callable
from functools import partial
from typing import Any, NamedTuple

import jax
import jax.numpy as jnp
import optax
from jax import Array

from jax_accel.geometry import Geometry
from jax_accel.geometry.packed import packed
from jax_accel.inputs import Skeleton, split_arguments
from jax_accel.layout import Layout
from jax_accel.methods import resolve
from jax_accel.models.objective import Objective
from jax_accel.numerics import when
from jax_accel.protocols import Method, Problem, State, is_constrained
from jax_accel.transformations.updates import descent_slope, updates_towards, widened
from jax_accel.types import Point, PyTree


class MethodState(NamedTuple):
    """The state of `to_optax`: the iterate as a tree, and the method's own state on vectors."""

    iterate: PyTree
    method: State

    def averaged(self, params: PyTree) -> PyTree:
        return self.iterate


def to_optax(
    method: Method | None = None, geometry: Geometry | None = None
) -> optax.GradientTransformationExtraArgs:
    """`method` as an optax transformation, with the iterates that it has under `minimize`.

    Call `update(grads, state, params, value=value, value_fn=fun)`, with the value and gradient
    taken at `params`. Further keywords go to `value_fn` if its signature names them. `value` is
    optional, and `nesterov(step_size)` and `naive` need the gradient alone.

    `params` is the query point; `eval_params` gives the iterate. This must come last in a chain.

    >>> import jax, jax.numpy as jnp, optax, jax_accel as ja
    >>> fun = lambda x: jnp.sum(jnp.cosh(x - 1))
    >>> optimizer = ja.to_optax(ja.methods.descent(3))
    >>> params = jnp.zeros(2)
    >>> state = optimizer.init(params)
    >>> for _ in range(6):
    ...     value, grads = jax.value_and_grad(fun)(params)
    ...     updates, state = optimizer.update(grads, state, params, value=value, value_fn=fun)
    ...     params = optax.apply_updates(params, updates)
    >>> print(ja.eval_params(state, params).round(3))
    [1. 1.]
    """
    chosen, geometry = resolve(method, geometry)

    def init(params: PyTree) -> MethodState:
        params = widened(params)
        layout = Layout(params)
        start = params if geometry is None else geometry.repair(params)
        state = chosen.init(layout.pack(start), packed(geometry, layout))
        return jax.tree.map(jnp.copy, MethodState(layout.unpack(state.iterate.x), state))

    def update(
        updates: PyTree,
        state: MethodState,
        params: PyTree = None,
        *,
        value: Array | None = None,
        grad: PyTree = None,
        value_fn: Callable[..., Array] | None = None,
        **extra: Any,
    ) -> tuple[PyTree, MethodState]:
        slope = descent_slope(updates if grad is None else grad, params)
        if chosen.evaluates and value_fn is None:
            raise ValueError(
                "This method evaluates the objective, so call "
                "update(grads, state, params, value=value, value_fn=fun). "
                "To work from gradients alone, use jax_accel.accelerated_mirror_descent."
            )
        fun = value_fn if chosen.evaluates else None
        keywords = {} if fun is None else _named_by(fun, extra)
        arrays, fixed = split_arguments((fun, keywords, chosen, geometry))
        target, state = _step(state.method, params, slope, value, arrays, fixed)
        return updates_towards(target, params, updates, is_constrained(geometry)), state

    return optax.GradientTransformationExtraArgs(init, update)


def _named_by(fun: Callable[..., Array], keywords: dict[str, Any]) -> dict[str, Any]:
    parameters = inspect.signature(fun).parameters
    if any(p.kind is p.VAR_KEYWORD for p in parameters.values()):
        return keywords
    return {name: value for name, value in keywords.items() if name in parameters}


@partial(jax.jit, static_argnums=5)
def _step(
    stored: State,
    params: PyTree,
    slope: PyTree,
    value: Array | None,
    arrays: list[Any],
    fixed: Skeleton,
) -> tuple[PyTree, MethodState]:
    """One step, compiled so that an eager loop does not compile the inner loops every time."""
    fun, keywords, method, geometry = fixed.fill(arrays)
    layout = Layout(params)
    x, geometry = layout.pack(params), packed(geometry, layout)
    objective = Objective(jax.jit(lambda x: fun(layout.unpack(x), **keywords), inline=True), x)
    if value is None:
        value = jnp.zeros(()) if fun is None else objective.fun(x)
    here = Point(x, jnp.asarray(value, x.dtype), layout.pack(slope))

    # `init` could not see the objective, so it left room for any. This one uses a corner of it.
    method = method.for_problem(Problem(objective, geometry))
    shapes = jax.eval_shape(lambda: method.init(x, geometry))
    state = jax.tree.map(lambda array, used: array[_corner(used)], stored, shapes)
    with jax.default_matmul_precision("highest"):
        if is_constrained(geometry) and fun is not None:
            # Outside the set, the caller's first gradient belongs to the wrong point.
            here = when(
                state.counts.gradients == 0, lambda _: objective.evaluate(state.query), here
            )
        state = method.step(
            Problem(objective, geometry), state._replace(halted=jnp.array(False)), here
        )
    stored = jax.tree.map(lambda array, used: array.at[_corner(used)].set(used), stored, state)
    query = state.iterate.x if state.query is None else state.query
    return layout.unpack(query), MethodState(layout.unpack(state.iterate.x), stored)


def _corner(array: Any) -> tuple[slice, ...]:
    return tuple(slice(length) for length in array.shape)
