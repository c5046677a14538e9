"""Replaces the operations of an objective that XLA compiles badly for a CPU."""

from collections.abc import Callable
from typing import Any, TypeVar

import jax
from jax import Array
from jax.extend.core import Jaxpr, JaxprEqn

from jax_accel.hardware import on_cpu
from jax_accel.models.cost import equations
from jax_accel.models.interpreter import bind, interpret, is_opaque
from jax_accel.models.logarithms import by_series, is_long_logarithm
from jax_accel.models.short_axes import by_columns, is_short_reduction

T = TypeVar("T")

_RULES = (is_short_reduction, by_columns), (is_long_logarithm, by_series)
_LEFT_WHOLE = "cond", "while", "scan", "custom_linear_solve"


def rewritten(fun: Callable[[Array], T]) -> Callable[[Array], T]:
    """`fun`, for its value alone: the result must not be differentiated."""

    def run(x: Array) -> T:
        closed, shapes = jax.make_jaxpr(fun, return_shape=True)(x)
        if _gains(closed.jaxpr):
            outputs = interpret(closed, [x], lambda value: value, _apply)
        else:
            outputs = jax.core.eval_jaxpr(closed.jaxpr, closed.consts, x)
        return jax.tree.unflatten(jax.tree.structure(shapes), outputs)

    return run if on_cpu() else fun


def _gains(jaxpr: Jaxpr) -> bool:
    steps = [step for step, _ in equations(jaxpr)]
    # A sharded axis must not be sliced, and a `jax.checkpoint` that is inlined saves no memory.
    return (
        jax.sharding.get_abstract_mesh().empty
        and any(applies(step) for step in steps for applies, _ in _RULES)
        and not any(step.primitive.name == "remat2" for step in steps)
        and not is_opaque(jaxpr, _LEFT_WHOLE)
    )


def _apply(step: JaxprEqn, operands: list[Any]) -> list[Any]:
    for applies, replacement in _RULES:
        if applies(step):
            return [replacement(step, *operands)]
    return bind(step, operands, step.params)
