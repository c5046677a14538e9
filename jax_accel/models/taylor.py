"""Taylor polynomials, from directional derivatives alone."""

import math
from collections.abc import Callable
from functools import partial

import jax
import jax.numpy as jnp
from jax import Array

from jax_accel.layout import Layout
from jax_accel.models.objective import Objective
from jax_accel.types import Point, PyTree, VectorMap
from jax_accel.validation import MAX_ORDER, check_integer


def taylor_terms(objective: Objective, x: Array, degrees: range, step: Array) -> Point:
    r"""The sum of $D^j f(x)[s, \dots, s] / j!$ over `degrees`, and its gradient in the step $s$."""

    def differentiate(field: VectorMap, y: Array) -> Array:
        return objective.linearize(field, y)(step)

    value, grad = jnp.zeros((), x.dtype), jnp.zeros_like(x)
    field: VectorMap = objective.gradient
    for degree in range(1, degrees.stop):
        if degree in degrees:
            term = field(x) / math.factorial(degree - 1)
            value, grad = value + term @ step / degree, grad + term
        field = partial(differentiate, field)
    return Point(step, value, grad)


def taylor(fun: Callable[[PyTree], Array], x: PyTree, degree: int) -> Callable[[PyTree], Array]:
    """The Taylor polynomial of the scalar function `fun` around `x`.

    No derivative tensor is formed, so memory is linear in the number of variables.

    Returns:
        A function of a point `y` shaped like `x` (not of the step `y - x`). It can be
        differentiated, compiled and mapped.

    >>> import jax.numpy as jnp, jax_accel as ja
    >>> float(ja.taylor(jnp.exp, 0.0, 2)(1.0))
    2.5
    """
    degree = check_integer("degree", degree, 0, MAX_ORDER)
    x = jax.tree.map(lambda leaf: jnp.asarray(leaf, jnp.result_type(leaf, 1.0)), x)
    layout = Layout(x)
    center = layout.pack(x)
    objective = Objective(lambda y: fun(layout.unpack(y)), center)
    value = objective.fun(center)

    def polynomial(y: PyTree) -> Array:
        step = layout.pack(y) - center
        return value + taylor_terms(objective, center, range(1, degree + 1), step).value

    return polynomial
