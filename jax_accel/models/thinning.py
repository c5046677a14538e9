"""Cheap, approximate Hessian-vector products: in float32, and on a sample of the data's rows.

Both come from re-evaluating the product's jaxpr. They only ever precondition a step. Values,
gradients and the test for success use all the data, in its own precision.
"""

from functools import partial
from typing import Any

import jax
import jax.numpy as jnp
import numpy as np
from jax import Array
from jax.extend.core import JaxprEqn
from jax.typing import ArrayLike

from jax_accel.branching import repeat
from jax_accel.models.cost import shape_of
from jax_accel.models.interpreter import bind, interpret, is_opaque, operations
from jax_accel.models.objective import Objective
from jax_accel.models.rows import REARRANGING, UNIFORM, data_rows

# A tenth of the rows is sampled, within these bounds.
_ROWS_PER_VARIABLE = 16, 48
_MIN_ROWS = 1024

_ANY_PRECISION = UNIFORM | REARRANGING | {"reshape", "rev", "cumsum"}
_SHAPE_PARAMETERS = {
    "broadcast_in_dim": "shape",
    "reshape": "new_sizes",
    "gather": "slice_sizes",
    "slice": "limit_indices",
    "split": "sizes",
}


def _sample_size(rows: int, size: int) -> int:
    fewest, most = _ROWS_PER_VARIABLE
    return max(min(rows // 10, most * size), fewest * size, _MIN_ROWS)


class ThinnedHessian:
    """`product(x, v)` approximates the Hessian at `x` times `v`.

    Attributes:
        dtype: the precision of `v` and of the result.
        rows: the length of the sampled axis, or None if all the data is used.
        parts: how many samples cover all the rows.
    """

    def __init__(self, objective: Objective) -> None:
        self._objective = objective
        self._exact = lambda x, v: objective.hessian_product(x)(v)
        self._closed = jax.make_jaxpr(self._exact)(objective.like, objective.like)
        self._opaque = is_opaque(self._closed.jaxpr)
        self.dtype = objective.like.dtype if self._opaque else np.dtype("float32")
        rows = 0 if self._opaque else data_rows(operations(self._closed.jaxpr)) or 0
        count = _sample_size(rows, objective.like.size)
        self.rows: int | None = rows if rows >= 2 * count else None
        self._count = 1 if self.rows is None else count
        # One row from each of many equal runs: safe for sorted and for periodic data.
        edges = np.linspace(0, self.rows or 1, self._count + 1).astype(np.int32)
        self._starts, self._lengths = edges[:-1], np.diff(edges)
        self._offsets = np.random.default_rng(0).integers(self._lengths).astype(np.int32)
        self.parts = int(self._lengths.max())

    def product(self, x: Array, v: Array, part: ArrayLike = 0) -> Array:
        if self._opaque:
            return self._exact(x, v)
        sample = self._starts + (self._offsets + part) % self._lengths
        [(result, _)] = interpret(
            self._closed,
            [(x, False), (v, True)],
            lambda value: (self._sampled(value, sample), False),
            self._apply,
        )
        return result.astype(self.dtype)

    def sample(self, x: Array, part: ArrayLike = 0) -> Array:
        """The whole Hessian, from one sample."""
        return self._objective.matrix_of(partial(self.product, x, part=part), self.dtype)

    def matrix(self, x: Array, parts: Array) -> Array:
        """The mean over the first `parts` samples."""
        if self.rows is None:
            return self.sample(x)
        zeros = jnp.zeros((x.size, x.size), self.dtype)
        return repeat(parts, lambda part, mean: mean + self.sample(x, part) / parts, zeros)

    def _sampled(self, value: Any, sample: Any) -> Any:
        shape = jnp.shape(value)
        if self.rows not in shape:
            return value
        return jnp.take(jnp.asarray(value), sample, shape.index(self.rows), mode="clip")

    def _apply(self, step: JaxprEqn, inputs: list[tuple[Any, bool]]) -> list[tuple[Any, bool]]:
        """Each value comes with whether it depends on `v`."""
        operands, tangent = [x for x, _ in inputs], any(depends for _, depends in inputs)
        name, params = step.primitive.name, dict(step.params)
        dtypes = [getattr(variable.aval, "dtype", None) for variable in step.invars]
        if tangent:
            if name in _ANY_PRECISION and np.dtype("complex128") not in dtypes:
                dtypes = [self.dtype if dtype == np.float64 else dtype for dtype in dtypes]
                if params.get("preferred_element_type") == np.float64:
                    params["preferred_element_type"] = self.dtype
            operands = [jnp.asarray(x, dtype) for x, dtype in zip(operands, dtypes, strict=True)]
        if key := _SHAPE_PARAMETERS.get(name):
            params[key] = tuple(self._count if n == self.rows else n for n in params[key])
        results = bind(step, operands, params)
        if self.rows is not None and name in ("reduce_sum", "dot_general"):
            had_rows = any(self.rows in shape_of(variable) for variable in step.invars)
            if had_rows and self.rows not in shape_of(step.outvars[0]):
                results = [(x * (self.rows / self._count)).astype(x.dtype) for x in results]
        return [(result, tangent) for result in results]
