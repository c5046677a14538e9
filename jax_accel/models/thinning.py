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
from jax.extend.core import Jaxpr, JaxprEqn
from jax.typing import ArrayLike

from jax_accel.branching import repeat
from jax_accel.models.cost import TRANSCENDENTAL, shape_of
from jax_accel.models.interpreter import bind, interpret, is_opaque, operations
from jax_accel.models.objective import Objective, apply_to_rows

# A tenth of the rows is sampled, within these bounds.
_ROWS_PER_VARIABLE = 16, 48
_MIN_ROWS = 1024

# These work in any precision, and treat the rows of their operands alike.
_UNIFORM = frozenset(
    "add add_any sub mul div neg select_n broadcast_in_dim transpose squeeze reduce_sum "
    "dot_general".split()
)
_ANY_PRECISION = _UNIFORM | {"reshape", "slice", "pad", "concatenate", "split", "rev", "cumsum"}
_ROWWISE = (
    _UNIFORM
    | TRANSCENDENTAL
    | frozenset(
        "abs sign max min sqrt rsqrt square integer_pow eq ne lt le gt ge and or not is_finite "
        "convert_element_type stop_gradient copy".split()
    )
)
_SHAPE_PARAMETERS = {"broadcast_in_dim": "shape", "reshape": "new_sizes", "gather": "slice_sizes"}


def _data_rows(jaxpr: Jaxpr, size: int) -> int | None:
    """The length of an axis that can be sampled: a long one, whose entries meet only in sums."""
    steps = operations(jaxpr)
    shapes = [[shape_of(v) for v in (*step.invars, *step.outvars)] for step in steps]
    rows = max(length for group in shapes for shape in group for length in (*shape, 1))
    if rows < 2 * _sample_size(rows, size):
        return None
    for step, group in zip(steps, shapes, strict=True):
        uses = max((shape.count(rows) for shape in group), default=0)
        if uses > 1 or (uses == 1 and not _is_rowwise(step, group, rows)):
            return None
    return rows


def _is_rowwise(step: JaxprEqn, shapes: list[tuple[int, ...]], rows: int) -> bool:
    """`shapes` are those of the operands, and then of the result."""
    name = step.primitive.name
    if name in ("gather", "scatter-add"):
        # Each row may pick among its own entries, as a label does.
        axes = step.params["dimension_numbers"]
        indexed = axes.start_index_map if name == "gather" else axes.scatter_dims_to_operand_dims
        return rows in shapes[0] and rows in shapes[2] and shapes[0].index(rows) not in indexed
    if name == "reshape":
        return shapes[0][:1] == shapes[-1][:1] == (rows,)
    if name in ("reduce_max", "reduce_min"):
        # A softmax over the rows rests on the few largest, which no sample can stand for.
        return rows in shapes[-1]
    return name in _ROWWISE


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
        self._exact = lambda x, v: objective.hessian_product(x)(v)
        self._closed = jax.make_jaxpr(self._exact)(objective.like, objective.like)
        self._opaque = is_opaque(self._closed.jaxpr)
        self.dtype = objective.like.dtype if self._opaque else np.dtype("float32")
        self.rows = None if self._opaque else _data_rows(self._closed.jaxpr, objective.like.size)
        self._count = 1 if self.rows is None else _sample_size(self.rows, objective.like.size)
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

    def matrix(self, x: Array, parts: Array) -> Array:
        """The whole Hessian, as the mean over the first `parts` samples."""
        identity = jnp.eye(x.size, dtype=self.dtype)

        def sampled(part: ArrayLike) -> Array:
            return apply_to_rows(partial(self.product, x, part=part), identity)

        if self.rows is None:
            return sampled(0)
        return repeat(parts, lambda part, mean: mean + sampled(part) / parts, 0 * identity)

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
