"""Restates the parts of an objective whose derivatives, as JAX forms them, are wrong or slow."""

import operator
from collections.abc import Callable, Sequence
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
from jax_accel.models.kernels.logarithms import log, log1p
from jax_accel.models.kernels.powers import power
from jax_accel.models.kernels.sharing import with_shared_products
from jax_accel.types import VectorMap

_MIN_LENGTH = 16
_SAFE: dict[str, Callable[..., Array]] = {"pow": power, "log": log, "log1p": log1p}
# The parameter that holds the body of each call, loop and branch.
_BODIES = {
    "jit": "jaxpr",
    "remat2": "jaxpr",
    "scan": "jaxpr",
    "while": "body_jaxpr",
    "cond": "branches",
}


def substituted(fun: VectorMap) -> VectorMap:
    """`fun`, with the same derivatives of every order, custom ones included."""

    def run(x: Array) -> Array:
        closed = _edited(jax.make_jaxpr(fun)(x))
        return jax.core.eval_jaxpr(closed.jaxpr, closed.consts, x)[0]

    return run


def _edited(body: Any, looped: bool = False) -> Any:
    old = getattr(body, "jaxpr", body)
    new = old.replace(eqns=[_edited_step(step, looped) for step in old.eqns])
    new = with_shared_products(new) if on_cpu() else new
    # JAX keeps the derivatives of a jaxpr that it has met before.
    if _same(new.eqns, old.eqns):
        return body
    return ClosedJaxpr(new, body.consts) if isinstance(body, ClosedJaxpr) else new


def _same(these: Sequence[Any], those: Sequence[Any]) -> bool:
    return len(these) == len(those) and all(map(operator.is_, these, those))


def _edited_step(step: JaxprEqn, looped: bool) -> JaxprEqn:
    if key := _BODIES.get(step.primitive.name):
        old, structure = jax.tree.flatten(step.params[key])
        new = [_edited(body, looped or step.primitive.name in ("scan", "while")) for body in old]
        if not _same(new, old):
            return step.replace(params={**step.params, key: jax.tree.unflatten(structure, new)})
    elif form := _substitute(step, looped):
        [call] = jax.make_jaxpr(jax.jit(form))(*(x.aval for x in step.invars)).eqns
        return call.replace(invars=step.invars, outvars=step.outvars)
    return step


def _substitute(step: JaxprEqn, looped: bool) -> Callable[..., Array] | None:
    name = step.primitive.name
    if name not in (*_SAFE, "cumlogsumexp", "custom_jvp_call") or not is_real(step):
        return None
    if looped and name != "pow":
        return None  # a `scan` drops the logarithm's rule, and the other forms slow a loop down
    if name in _SAFE:
        return _SAFE[name]
    if not on_cpu() or any(map(is_on_mesh, step.invars)):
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
