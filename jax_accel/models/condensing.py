"""Whole Hessians of objectives that sum over rows of data, at the cost of one Gram matrix.

A product with such a Hessian is Xᵀ W (X v), where W is all that happens within a row. Taken column
by column, that does W's work once per variable, and multiplies by X twice. Here the product's jaxpr
is evaluated as (Xᵀ W X) v. W is applied once per score in a row, however many variables there are.
"""

import math
from functools import cached_property, partial
from typing import Any, NamedTuple

import jax
import jax.numpy as jnp
from jax import Array, lax
from jax.extend.core import JaxprEqn

from jax_accel.hardware import hardware
from jax_accel.models.cost import dtype_of, is_on_mesh, shape_of
from jax_accel.models.interpreter import bind, interpret, is_opaque
from jax_accel.models.rows import REARRANGING, UNIFORM, data_rows
from jax_accel.types import VectorMap

_LINEAR = (
    UNIFORM | REARRANGING | {"reshape", "gather", "scatter-add", "convert_element_type", "copy"}
)
_MIN_ROWS_PER_VARIABLE = 2
# Each score compiles the steps again, so a longer formula must save more columns.
_USUAL_STEPS = 100
_MIN_CHUNK_ROWS, _CHUNKS_PER_BLOCK = 256, 8

_Use = tuple[JaxprEqn, list[bool]]  # a step, and which of its operands depend on v


class _Source:
    """Where v enters the rows: as the scores `data @ tangent`, or as `tangent` in every row."""

    def __init__(self, data: Array | None, tangent: Array) -> None:
        self.data, self.tangent = data, tangent


class _Spread(NamedTuple):
    """An array that depends on v, as its slopes in each source's scores, along a leading axis."""

    slopes: dict[_Source, Array]


class _Short:
    """An array that depends on v, and has no axis of rows."""

    def __init__(self, value: Array) -> None:
        self.value = value

    @cached_property
    def shared(self) -> _Spread:
        """The array as one source, however often it enters the rows."""
        tangent = self.value
        identity = jnp.eye(tangent.size, dtype=tangent.dtype).reshape(-1, *tangent.shape)
        return _Spread({_Source(None, tangent.reshape(1, -1)): identity})


def condensed(product: VectorMap, like: jax.ShapeDtypeStruct) -> VectorMap | None:
    """The linear `product` in a form to `vmap` over all columns, or None if it would not pay."""
    closed = jax.make_jaxpr(product)(like)
    if is_opaque(closed.jaxpr):
        return None
    uses: list[_Use] = []

    def record(step: JaxprEqn, depends: list[bool]) -> list[bool]:
        uses.extend([(step, depends)] * any(depends))
        return [any(depends)] * len(step.outvars)

    [curved] = interpret(closed, [True], lambda _: False, record)
    rows = data_rows([step for step, _ in uses])
    if not curved or rows is None or not _pays(uses, rows, like.size):
        return None
    return lambda v: interpret(closed, [_Short(v)], lambda x: x, partial(_apply, rows))[0].value


def _has_rows(rows: int, variables: Any) -> bool:
    return any(rows in shape_of(variable) for variable in variables)


def _data_operand(step: JaxprEqn, depends: list[bool], rows: int) -> int | None:
    """Which operand is the data, if `step` is a plain product of v's side with a matrix of rows."""
    if step.primitive.name != "dot_general" or all(depends):
        return None
    index, (contracted, batch) = depends.index(False), step.params["dimension_numbers"]
    shape = shape_of(step.invars[index])
    plain = rows in shape and len(shape) <= 2 and len(contracted[0]) == 1 and not batch[0]
    return index if plain else None


def _pays(uses: list[_Use], rows: int, size: int) -> bool:
    scores, data_entries, long_entries, short_entries = 0, 0, 0, 0
    for step, depends in uses:
        variables, data = (*step.invars, *step.outvars), _data_operand(step, depends, rows)
        entries = max(math.prod(shape_of(result)) for result in step.outvars)
        if not _has_rows(rows, variables):
            short_entries = max(short_entries, entries)
            continue
        spreads = _has_rows(rows, step.outvars)
        if (
            step.primitive.name not in _LINEAR
            or not jnp.issubdtype(dtype_of(step.outvars[0]), jnp.floating)
            # A chunk of a sharded axis would gather it.
            or any(map(is_on_mesh, variables))
            or (not spreads and data is None and step.primitive.name != "reduce_sum")
        ):
            return False
        long_entries = max(long_entries, spreads * entries)
        for operand in (x for x, tangent in zip(step.invars, depends, strict=True) if tangent):
            if rows not in shape_of(operand):
                scores += math.prod(shape_of(operand)) if data is None else entries // rows
        if data is not None:
            data_entries = max(data_entries, math.prod(shape_of(step.invars[data])))
    room = max(hardware().block_entries, data_entries)
    return (
        rows >= _MIN_ROWS_PER_VARIABLE * size
        and data_entries > rows
        and scores * max(1, len(uses) / _USUAL_STEPS) < size
        and max(scores * long_entries, size * short_entries) <= room
    )


def _apply(rows: int, step: JaxprEqn, operands: list[Any]) -> list[Any]:
    depends = [isinstance(x, _Spread | _Short) for x in operands]
    if not any(depends):
        return bind(step, operands, step.params)
    if not _has_rows(rows, (*step.invars, *step.outvars)):
        values = [x.value if isinstance(x, _Short) else x for x in operands]
        return list(map(_Short, bind(step, values, step.params)))
    data = _data_operand(step, depends, rows)
    if not _has_rows(rows, step.outvars):
        return [_Short(_summed(step, operands, data, rows))]
    if data is not None and isinstance(operands[1 - data], _Short):
        return [_scores(step, operands, data, rows)]
    return _within_rows(step, [x.shared if isinstance(x, _Short) else x for x in operands])


def _scores(step: JaxprEqn, operands: list[Any], data: int, rows: int) -> _Spread:
    contracted, result = step.params["dimension_numbers"][0], step.outvars[0]
    matrix = jnp.moveaxis(operands[data], contracted[data][0], -1)
    tangent = jnp.moveaxis(operands[1 - data].value, contracted[1 - data][0], 0)
    source = _Source(matrix, tangent.reshape(len(tangent), -1))
    count = source.tangent.shape[1]
    shape = [1 if length == rows else length for length in shape_of(result)]
    identity = jnp.eye(count, dtype=dtype_of(result)).reshape(count, *shape)
    return _Spread({source: jnp.broadcast_to(identity, (count, *shape_of(result)))})


def _zeros(variable: Any) -> Array:
    return jnp.zeros(shape_of(variable), dtype_of(variable))


def _within_rows(step: JaxprEqn, operands: list[Any]) -> list[_Spread]:
    spreads = {i: x.slopes for i, x in enumerate(operands) if isinstance(x, _Spread)}

    def apply(slopes: dict[int, Array]) -> list[Array]:
        absent = {i: _zeros(step.invars[i]) for i in spreads if i not in slopes}
        replaced = dict(enumerate(operands)) | absent | slopes
        return bind(step, list(replaced.values()), step.params)

    results = {
        source: jax.vmap(apply)({i: x[source] for i, x in spreads.items() if source in x})
        for source in dict.fromkeys(source for x in spreads.values() for source in x)
    }
    return [
        _Spread({source: arrays[index] for source, arrays in results.items()})
        for index in range(len(step.outvars))
    ]


def _summed(step: JaxprEqn, operands: list[Any], data: int | None, rows: int) -> Array:
    """The result of a sum over the rows, or of a product that contracts them."""
    index, result = int(data == 0), step.outvars[0]
    axis, matrix, others = shape_of(step.invars[index]).index(rows), None, []
    if data is None:
        others = [1 + other for other in step.params["axes"] if other != axis]
    else:
        matrix = jnp.moveaxis(operands[data], operands[data].shape.index(rows), 0).reshape(rows, -1)
    total = _zeros(result)
    for source, slopes in operands[index].slopes.items():
        slopes = jnp.moveaxis(jnp.sum(slopes, others, keepdims=True), 1 + axis, -1)
        gram = _gram(slopes.reshape(-1, rows), matrix, source.data)
        gram = gram.reshape(len(slopes), -1, *gram.shape[1:])
        part = jnp.einsum("kcgf,fk->gc" if data == 0 else "kcgf,fk->cg", gram, source.tangent)
        total += part.reshape(total.shape).astype(total.dtype)
    return total


def _gram(weights: Array, left: Array | None, right: Array | None) -> Array:
    """leftᵀ diag(w) right for each row w of `weights`. A missing matrix is a column of ones."""
    if left is None:
        return (weights.sum(1, keepdims=True) if right is None else weights @ right)[:, None]
    if right is None:
        return (weights @ left)[:, :, None]
    rows, entries = len(left), len(weights) * left.shape[1]
    most = max(hardware().block_entries // _CHUNKS_PER_BLOCK // entries, _MIN_CHUNK_ROWS)
    count = -(-rows // most)
    width = -(-rows // count)

    def add(index: Array, total: Array) -> Array:
        # The last chunk overlaps the one before it, so that all have one shape.
        start = jnp.minimum(index * width, rows - width)
        chunk = partial(lax.dynamic_slice_in_dim, start_index=start, slice_size=width)
        fresh = jnp.where(start + jnp.arange(width) >= index * width, chunk(weights, axis=1), 0)
        weighted = fresh.T[:, :, None] * chunk(left)[:, None]
        return total + jnp.tensordot(weighted, chunk(right), (0, 0))

    shape = len(weights), left.shape[1], right.shape[1]
    zeros = jnp.zeros(shape, jnp.result_type(weights, left, right))
    return lax.fori_loop(0, count, add, zeros, unroll=count == 1)
