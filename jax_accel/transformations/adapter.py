"""Any method as an optax transformation."""

from collections.abc import Callable
from typing import Any, NamedTuple

import jax
import jax.numpy as jnp
import optax
from jax import Array

from jax_accel.branching import select, when
from jax_accel.compiling import run_compiled
from jax_accel.geometry.packed import packed
from jax_accel.inputs import Skeleton, split_arguments
from jax_accel.layout import Layout
from jax_accel.numerics import full_precision
from jax_accel.pairing import resolve
from jax_accel.protocols import Method, Problem, State
from jax_accel.transformations.updates import descent_slope, updates_towards, widened
from jax_accel.transformations.value_fn import TracedLoss, trace_loss
from jax_accel.types import Counts, Point, PyTree


class MethodState(NamedTuple):
    """The state of `to_optax`: the iterate as a tree, and the method's own state on vectors."""

    iterate: PyTree
    method: State

    def averaged(self, params: PyTree) -> PyTree:
        return self.iterate


def to_optax(
    method: Method | None = None, geometry: PyTree = None, penalty: PyTree = None
) -> optax.GradientTransformationExtraArgs:
    """`method` as an optax transformation, with the iterates that it has under `minimize`.

    Call `update(grads, state, params, value=value, value_fn=fun)`, with the value and gradient
    taken at `params`. Further keywords go to `value_fn` if its signature names them. `value` is
    optional. `nesterov(step_size)`, `symplectic` and `naive` need the gradient alone. The objective
    may change from step to step. A method that can go no further, or whose step is not finite,
    starts afresh from its iterate. Leave a `penalty` out of the value, the gradient and `value_fn`.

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
    chosen, geometry = resolve(method, geometry, penalty)
    constrained = geometry is not None and geometry.constrained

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
        # Earlier links of a chain may have changed `updates`, and a search needs the true slope.
        slope = descent_slope(grad if chosen.evaluates and grad is not None else updates, params)
        if value is not None and jnp.ndim(value) != 0:
            raise ValueError(f"`value` must be the scalar loss, but has shape {jnp.shape(value)}.")
        loss = None
        if chosen.evaluates:
            if value_fn is None:
                raise ValueError(
                    "This method evaluates the objective, so call "
                    "update(grads, state, params, value=value, value_fn=fun). "
                    "To work from gradients alone, use jax_accel.accelerated_mirror_descent."
                )
            loss = trace_loss(value_fn, state.iterate, extra)
        arrays, fixed = split_arguments((chosen, geometry))
        target, new = run_compiled(
            _step, state.method, params, slope, value, loss, arrays, fixed=fixed
        )
        unstarted = jnp.isinf(state.method.iterate.value)
        feasible = select(unstarted, state.iterate, params) if constrained else None
        return updates_towards(target, params, updates, feasible), new

    return optax.GradientTransformationExtraArgs(init, update)


def _step(
    stored: State,
    params: PyTree,
    slope: PyTree,
    value: Array | None,
    loss: TracedLoss | None,
    arrays: list[Any],
    fixed: Skeleton,
) -> tuple[PyTree, MethodState]:
    """One step, compiled so that an eager loop does not compile the inner loops every time."""
    method, geometry = fixed.fill(arrays)
    layout = Layout(params)
    # Parameters narrower than the state would round small steps away, so the state's copy rules.
    x = _query(stored) if layout.rounds else layout.pack(params)

    def fun(x: Array) -> Array:
        return jnp.zeros(()) if loss is None else loss(layout.unpack(x))

    problem = Problem.of(jax.jit(fun, inline=True), x, packed(geometry, layout))
    # `init` could not see the objective, so it left room for any. This one uses a corner of it.
    method = method.for_problem(problem)
    shapes = jax.eval_shape(lambda: method.init(x, problem.geometry))
    state = jax.tree.map(lambda array, used: array[_corner(used)], stored, shapes)
    with full_precision():
        value = problem.objective.fun(x) if value is None else value
        here = Point(
            x, problem.objective.penalized(jnp.asarray(value, x.dtype), x), layout.pack(slope)
        )
        if method.evaluates:
            here, state = _refreshed(method, problem, state, here, layout.rounds)
        state = _advance(method, problem, state, here)
    stored = jax.tree.map(lambda array, used: array.at[_corner(used)].set(used), stored, state)
    return layout.unpack(_query(state)), MethodState(layout.unpack(state.iterate.x), stored)


def _refreshed(
    method: Method, problem: Problem, state: State, here: Point, rounded: bool
) -> tuple[Point, State]:
    """The query point and the state, with every value that a step compares from this objective."""
    evaluate = problem.objective.evaluate
    if rounded:
        # A search cannot compare the caller's half-precision loss with its own.
        here = evaluate(here.x)
    elif problem.geometry is not None and problem.geometry.constrained:
        # Outside the set, the caller's first gradient belongs to the wrong point.
        here = when(jnp.equal(state.counts.gradients, 0), lambda _: evaluate(_query(state)), here)
    if method.adaptive and state.query is not None:
        # The iterate's value is from an earlier batch. One lucky batch would never be beaten.
        apart = jnp.any(state.iterate.x != here.x)
        iterate = when(apart, lambda _: evaluate(state.iterate.x), here)
        state = state._replace(iterate=iterate, counts=state.counts.plus(Counts(apart)))
    return here, state


def _advance(method: Method, problem: Problem, state: State, here: Point) -> State:
    """A step, or else a fresh start: what halts a method on one batch says nothing of the next."""
    new = method.step(problem, state._replace(halted=jnp.array(False)), here)
    finite = here.finite & jnp.all(jnp.isfinite(new.iterate.x) & jnp.isfinite(_query(new)))
    fresh = method.init(jnp.where(finite, new.iterate.x, state.iterate.x), problem.geometry)
    return when(new.halted | ~finite, lambda new: fresh._replace(counts=new.counts), new)


def _query(state: State) -> Array:
    return state.iterate.x if state.query is None else state.query


def _corner(array: Any) -> tuple[slice, ...]:
    return tuple(slice(length) for length in array.shape)
