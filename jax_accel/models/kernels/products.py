"""Products of a vector and a large matrix, as in every linear model's gradient.

With the vector first, recent versions of XLA use a kernel for two matrices, which takes two to six
times as long.
"""

import math

from jax import Array
from jax.extend.core import JaxprEqn

from jax_accel.models.cost import shape_of
from jax_accel.models.interpreter import bind, is_real

_MIN_ENTRIES = 100_000


def is_vector_first(step: JaxprEqn) -> bool:
    if step.primitive.name != "dot_general":
        return False
    vector, matrix, result = map(shape_of, (*step.invars, *step.outvars))
    return (
        (len(vector), len(matrix), len(result)) == (1, 2, 1)
        and math.prod(matrix) >= _MIN_ENTRIES
        and is_real(step)
    )


def matrix_first(step: JaxprEqn, vector: Array, matrix: Array) -> Array:
    axes = tuple(pair[::-1] for pair in step.params["dimension_numbers"])
    return bind(step, [matrix, vector], {**step.params, "dimension_numbers": axes})[0]
