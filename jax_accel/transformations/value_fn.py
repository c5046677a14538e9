"""Optax's `value_fn` and its keywords, as an argument of a compiled step."""

import dataclasses
import inspect
from collections.abc import Callable
from typing import Any

import equinox as eqx
import jax
from jax import Array
from jax.extend.core import ClosedJaxpr, Jaxpr, jaxpr_as_fun

from jax_accel.inputs import Skeleton, split_arguments
from jax_accel.models.objective import check_scalar
from jax_accel.transformations.updates import is_masked
from jax_accel.types import PyTree


@dataclasses.dataclass(frozen=True)
class _Program:
    """Equal programs share a compiled step. Every trace is a new object, so its text stands in."""

    jaxpr: Jaxpr = dataclasses.field(compare=False)
    text: str
    source: Skeleton


class TracedLoss(eqx.Module):
    """A function of the parameters alone, whose data are its leaves."""

    program: _Program = eqx.field(static=True)
    captured: list[Any]
    arguments: list[Any]

    def __call__(self, params: PyTree) -> Array:
        run = jaxpr_as_fun(ClosedJaxpr(self.program.jaxpr, self.captured))
        return run(*jax.tree.leaves(params), *self.arguments)[0]


def trace_loss(
    value_fn: Callable[..., Array], params: PyTree, keywords: dict[str, Any]
) -> TracedLoss:
    """`value_fn` as it is now, with the `keywords` that its signature names.

    It is traced at every call: `jit` would keep the first batch of a function that reads a
    variable of the training loop.
    """
    arguments, source = split_arguments((value_fn, _named_by(value_fn, keywords)))

    def loss(params: PyTree, arguments: list[Any]) -> Array:
        fun, named = source.fill(arguments)
        return check_scalar(fun(params, **named))

    try:
        traced = jax.make_jaxpr(loss)(params, arguments)
    except Exception as error:
        if any(map(is_masked, jax.tree.leaves(params, is_leaf=is_masked))):
            error.add_note(
                "Under optax.partition or optax.masked, value_fn receives optax.MaskedNode in "
                "place of the parameters that this transformation does not train. Pass all the "
                "parameters as a further keyword, and fill the gaps from them."
            )
        raise
    return TracedLoss(_Program(traced.jaxpr, str(traced), source), list(traced.consts), arguments)


def _named_by(fun: Callable[..., Array], keywords: dict[str, Any]) -> dict[str, Any]:
    parameters = list(inspect.signature(fun).parameters.values())
    if any(p.kind is p.VAR_KEYWORD for p in parameters):
        return keywords
    return {p.name: keywords[p.name] for p in parameters[1:] if p.name in keywords}
