"""Lets an objective that multiplies by one matrix twice, as a kernel machine does, do so once.

XLA merges equal products only after they are differentiated, when each has its own way back.
"""

from typing import Any

from jax.extend.core import Jaxpr, JaxprEqn

from jax_accel.models.cost import shape_of
from jax_accel.models.interpreter import is_real

# Products, and the steps that commonly lie between them and the variables.
_MERGED = frozenset("dot_general bcoo_dot_general transpose slice reshape".split())


def with_shared_products(jaxpr: Jaxpr) -> Jaxpr:
    merged = _merged(jaxpr)
    return _merged(merged.replace(eqns=_regrouped(merged.eqns)))


def _merged(jaxpr: Jaxpr) -> Jaxpr:
    first: dict[tuple, Any] = {}
    same: dict[int, Any] = {}
    steps = []
    for step in jaxpr.eqns:
        if any(id(x) in same for x in step.invars):
            step = step.replace(invars=[same.get(id(x), x) for x in step.invars])
        if step.primitive.name in _MERGED:
            key = step.primitive, *map(id, step.invars), str(step.params)
            if key in first:
                same[id(step.outvars[0])] = first[key]
                continue
            first[key] = step.outvars[0]
        steps.append(step)
    return jaxpr.replace(eqns=steps, outvars=[same.get(id(x), x) for x in jaxpr.outvars])


def _is_product(step: JaxprEqn, *ranks: int) -> bool:
    """Whether it is `left @ right`, for operands of these ranks."""
    return (
        step.primitive.name == "dot_general"
        and tuple(len(shape_of(x)) for x in step.invars) == ranks
        and step.params["dimension_numbers"] == (((ranks[0] - 1,), (0,)), ((), ()))
        and is_real(step)
    )


def _regrouped(steps: list[JaxprEqn]) -> list[JaxprEqn]:
    """With `(x @ K) @ y` as `x @ (K @ y)`, wherever `K @ y` is needed anyway."""
    lefts = {id(step.outvars[0]): step.invars for step in steps if _is_product(step, 1, 2)}
    rights = {tuple(map(id, step.invars)): step for step in steps if _is_product(step, 2, 1)}
    result = []
    for step in steps:
        if _is_product(step, 1, 1) and id(step.invars[0]) in lefts:
            x, matrix = lefts[id(step.invars[0])]
            if right := rights.get((id(matrix), id(step.invars[1]))):
                result.append(right)  # it may come later, and a repeat is merged
                step = step.replace(invars=[x, right.outvars[0]])
        result.append(step)
    return result
