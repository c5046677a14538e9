"""Restates the parts of an objective whose derivatives, as JAX forms them, are slow on a CPU."""

import operator
from collections.abc import Callable
from functools import partial
from typing import Any

import jax
import jax.numpy as jnp
from jax import Array
from jax.extend.core import ClosedJaxpr, JaxprEqn

from jax_accel.hardware import on_cpu
from jax_accel.models.cost import equations, is_on_mesh, shape_of
from jax_accel.models.interpreter import is_real
from jax_accel.models.kernels.log_sums import log_add_exp, running_log_sum_exp
from jax_accel.models.kernels.sharing import with_shared_products
from jax_accel.types import VectorMap

_MIN_LENGTH = 16


def substituted(fun: VectorMap) -> VectorMap:
    """`fun`, with the same derivatives of every order, custom ones included."""

    def run(x: Array) -> Array:
        closed = _edited(jax.make_jaxpr(fun)(x))
        return jax.core.eval_jaxpr(closed.jaxpr, closed.consts, x)[0]

    return run if on_cpu() else fun


def _edited(closed: Any) -> Any:
    jaxpr = with_shared_products(closed.jaxpr.replace(eqns=list(map(_edited_step, closed.eqns))))
    # JAX keeps the derivatives of a jaxpr that it has met before.
    same = len(jaxpr.eqns) == len(closed.eqns) and all(map(operator.is_, jaxpr.eqns, closed.eqns))
    return closed if same else ClosedJaxpr(jaxpr, closed.consts)


def _edited_step(step: JaxprEqn) -> JaxprEqn:
    if step.primitive.name == "jit":
        body = _edited(step.params["jaxpr"])
        if body is not step.params["jaxpr"]:
            return step.replace(params={**step.params, "jaxpr": body})
    elif form := _substitute(step):
        [call] = jax.make_jaxpr(jax.jit(form))(*(x.aval for x in step.invars)).eqns
        return call.replace(invars=step.invars, outvars=step.outvars)
    return step


def _substitute(step: JaxprEqn) -> Callable[..., Array] | None:
    name = step.primitive.name
    if name not in ("cumlogsumexp", "custom_jvp_call"):
        return None
    if not is_real(step) or any(map(is_on_mesh, step.invars)):
        return None
    if name == "custom_jvp_call":
        return log_add_exp if _is_log_add_exp(step) else None
    long = shape_of(step.invars[0])[step.params["axis"]] >= _MIN_LENGTH
    return partial(running_log_sum_exp, **step.params) if long else None


def _is_log_add_exp(step: JaxprEqn) -> bool:
    """Whether it is JAX's own, and not a function of the user's with a derivative of its own."""
    body = step.params["call_jaxpr"]
    # Only operands that have a maximum can be given to `logaddexp`, for the comparison.
    if not any(s.primitive.name == "max" and s.invars == body.jaxpr.invars for s in body.eqns):
        return False
    own = jax.make_jaxpr(jnp.logaddexp)(*body.in_avals).jaxpr
    return str(body) in (str(call.params.get("call_jaxpr")) for call, _ in equations(own))
