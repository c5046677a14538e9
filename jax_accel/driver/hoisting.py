"""Access to the arrays that a function closes over."""

from collections.abc import Callable
from typing import TypeVar

import jax
from jax import Array, lax

T = TypeVar("T")


def hoist(fun: Callable[..., T], *arrays: Array) -> tuple[Callable[..., T], list[Array]]:
    """Trace `fun` once, into a function of `arrays` and then of every array that it closes over.

    `jax.closure_convert` leaves integer arrays inside, and they then escape a custom derivative.
    """
    closed, shapes = jax.make_jaxpr(fun, return_shape=True)(*arrays)
    jaxpr, structure, count = closed.jaxpr, jax.tree.structure(shapes), len(arrays)

    def pure(*inputs: Array) -> T:
        outputs = jax.core.eval_jaxpr(jaxpr, inputs[count:], *inputs[:count])
        return jax.tree.unflatten(structure, outputs)

    return pure, list(closed.consts)


def without_derivatives(fun: Callable[[], T], wrap: Callable = lambda pure: pure) -> T:
    """`fun()`, with nothing inside it differentiated, so that it may hold any loop.

    `wrap` transforms it first, as a function of the arrays that it closes over.
    """
    pure, closed_over = hoist(fun)
    pure = wrap(pure)
    return pure(*lax.stop_gradient(closed_over))
