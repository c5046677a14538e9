"""Evaluates a jaxpr again, with a rule of one's own for each equation."""

from collections.abc import Callable, Collection, Sequence
from typing import Any, TypeVar

from jax.extend.core import Jaxpr, JaxprEqn, Literal, jaxprs_in_params
from jax.sharding import AxisType

from jax_accel.models.cost import dtype_of, equations

T = TypeVar("T")

_CALLS = frozenset(["jit", "closed_call", "custom_jvp_call", "custom_vjp_call", "remat2"])


def operations(jaxpr: Jaxpr) -> list[JaxprEqn]:
    """The equations at any depth, apart from calls."""
    return [step for step, _ in equations(jaxpr) if step.primitive.name not in _CALLS]


def is_opaque(jaxpr: Jaxpr, apart_from: Collection[str] = ()) -> bool:
    """Whether it holds what `interpret` cannot enter: a loop, a branch or an explicit mesh."""
    steps = (step for step in operations(jaxpr) if step.primitive.name not in apart_from)
    return any(map(_has_body, steps)) or has_explicit_mesh(jaxpr)


def _has_body(step: JaxprEqn) -> bool:
    # The jaxpr of a scatter only says how two numbers combine.
    return not step.primitive.name.startswith("scatter") and any(jaxprs_in_params(step.params))


def is_real(step: JaxprEqn) -> bool:
    """Whether its operands and results are all float32, or all float64."""
    dtypes = {dtype_of(variable).name for variable in (*step.invars, *step.outvars)}
    return dtypes in ({"float32"}, {"float64"})


def has_explicit_mesh(jaxpr: Jaxpr) -> bool:
    results = (variable for step in operations(jaxpr) for variable in step.outvars)
    shardings = (getattr(variable.aval, "sharding", None) for variable in results)
    return any(s is not None and AxisType.Explicit in s.mesh.axis_types for s in shardings)


def interpret(
    closed: Any,
    inputs: Sequence[T],
    constant: Callable[[Any], T],
    apply: Callable[[JaxprEqn, list[T]], Sequence[T]],
) -> list[T]:
    """The outputs of a jaxpr. Calls are inlined, and so lose any custom derivative."""
    jaxpr, consts = getattr(closed, "jaxpr", closed), getattr(closed, "consts", ())
    known = dict(zip(jaxpr.invars, inputs, strict=True))
    known.update(zip(jaxpr.constvars, map(constant, consts), strict=True))

    def read(variable: Any) -> T:
        return constant(variable.val) if isinstance(variable, Literal) else known[variable]

    for step in jaxpr.eqns:
        operands = list(map(read, step.invars))
        if step.primitive.name in _CALLS:
            inner = step.params.get("jaxpr") or step.params["call_jaxpr"]
            results: Sequence[T] = interpret(inner, operands, constant, apply)
        else:
            results = apply(step, operands)
        known.update(zip(step.outvars, results, strict=True))
    return list(map(read, jaxpr.outvars))


def bind(step: JaxprEqn, operands: Sequence[Any], params: dict[str, Any]) -> list[Any]:
    result = step.primitive.bind(*operands, **params)
    return result if step.primitive.multiple_results else [result]
