"""Replaces the operations of an objective that XLA compiles badly for a CPU."""

import math
from collections.abc import Callable
from functools import partial
from typing import Any, TypeVar

import jax
from jax import Array
from jax.extend.core import Jaxpr, JaxprEqn

from jax_accel.hardware import on_cpu
from jax_accel.models.cost import dtype_of, equations
from jax_accel.models.interpreter import bind, interpret, is_opaque, is_real
from jax_accel.models.kernels.convolutions import by_shifts, is_filter
from jax_accel.models.kernels.entrywise import by_faster_form, has_faster_form, known
from jax_accel.models.kernels.fusion import from_memory, is_flattening
from jax_accel.models.kernels.products import is_vector_first, matrix_first
from jax_accel.models.kernels.short_axes import by_columns, is_short_reduction

T = TypeVar("T")

_RULES = (
    (is_short_reduction, by_columns),
    (has_faster_form, by_faster_form),
    (is_filter, by_shifts),
    (is_flattening, from_memory),
    (is_vector_first, matrix_first),
)
_CONTROL = "cond", "while", "scan", "custom_linear_solve"


def rewritten(fun: Callable[[Array], T]) -> Callable[[Array], T]:
    """`fun`, for its value alone: the result must not be differentiated."""

    def run(x: Array) -> T:
        closed, shapes = jax.make_jaxpr(fun, return_shape=True)(x)
        if _gains(closed.jaxpr):
            outputs = _run(closed, x)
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
        and not is_opaque(jaxpr, _CONTROL)
    )


def _run(closed: Any, *inputs: Any) -> list[Any]:
    return interpret(closed, inputs, lambda value: value, _apply)


def _apply(step: JaxprEqn, operands: list[Any]) -> list[Any]:
    for applies, replacement in _RULES:
        if applies(step):
            return [replacement(step, *operands)]
    name, params = step.primitive.name, step.params
    if name == "sub" and is_real(step):
        # The exponent in the derivative of a power must stay known.
        difference = known(operands[0]) - known(operands[1])
        if math.isfinite(difference):
            return [dtype_of(step.outvars[0]).type(difference)]
    if name == "scan" and _gains(params["jaxpr"].jaxpr):
        body = params["jaxpr"]
        params = {**params, "jaxpr": jax.make_jaxpr(partial(_run, body))(*body.in_avals)}
    return bind(step, operands, params)
