"""Faster reductions for arrays whose last axis is short, such as N points in three dimensions.

On a CPU, XLA vectorises a reduction along that axis, which leaves most lanes empty. Taking the
columns one by one is several times faster, and changes only the order of the additions.
"""

import functools
from collections.abc import Callable
from typing import Any, TypeVar

import jax
import jax.numpy as jnp
from jax import Array, lax
from jax.extend.core import Jaxpr, JaxprEqn

from jax_accel.hardware import on_cpu
from jax_accel.models.cost import equations, shape_of
from jax_accel.models.interpreter import bind, interpret, is_opaque

T = TypeVar("T")

_REDUCTIONS: dict[str, tuple[Callable, Callable]] = {
    "reduce_sum": (jnp.sum, lax.add),
    "reduce_max": (jnp.max, lax.max),
    "reduce_min": (jnp.min, lax.min),
}
# The longest last axis that is split, if it is reduced and if it is kept.
_REDUCED, _KEPT = 10, 4
_LEFT_WHOLE = "cond", "while", "scan", "custom_linear_solve"


def by_columns(fun: Callable[[Array], T]) -> Callable[[Array], T]:
    """`fun`, for its value alone: the result must not be differentiated."""

    def run(x: Array) -> T:
        closed, shapes = jax.make_jaxpr(fun, return_shape=True)(x)
        if _gains(closed.jaxpr):
            outputs = interpret(closed, [x], lambda value: value, _apply)
        else:
            outputs = jax.core.eval_jaxpr(closed.jaxpr, closed.consts, x)
        return jax.tree.unflatten(jax.tree.structure(shapes), outputs)

    return run


def _gains(jaxpr: Jaxpr) -> bool:
    steps = [step for step, _ in equations(jaxpr)]
    # A sharded axis must not be sliced, and a `jax.checkpoint` that is inlined saves no memory.
    return (
        on_cpu()
        and jax.sharding.get_abstract_mesh().empty
        and any(map(_is_short, steps))
        and not any(step.primitive.name == "remat2" for step in steps)
        and not is_opaque(jaxpr, _LEFT_WHOLE)
    )


def _is_short(step: JaxprEqn) -> bool:
    if step.primitive.name not in _REDUCTIONS or len(shape := shape_of(step.invars[0])) < 2:
        return False
    floating = jnp.issubdtype(step.invars[0].aval.dtype, jnp.floating)  # type: ignore[attr-defined]
    return floating and 1 < shape[-1] <= (
        _REDUCED if len(shape) - 1 in step.params["axes"] else _KEPT
    )


def _apply(step: JaxprEqn, operands: list[Any]) -> list[Any]:
    if not _is_short(step):
        return bind(step, operands, step.params)
    (whole, pair), columns = _REDUCTIONS[step.primitive.name], jnp.unstack(operands[0], axis=-1)
    others = [axis for axis in step.params["axes"] if axis < columns[0].ndim]
    if len(others) < len(step.params["axes"]):
        return [whole(functools.reduce(pair, columns), others)]
    return [jnp.stack([whole(column, others) for column in columns], axis=-1)]
