"""Whole Hessians of objectives that sum over rows of data, at the cost of one Gram matrix.

A product with such a Hessian is Xᵀ W (X v), where W is all that happens within a row. Taken column
by column, that does W's work once per variable, and multiplies by X twice. Here the product's jaxpr
is evaluated as (Xᵀ W X) v. W is applied once per score in a row, however many variables there are.

Each variable must reach the rows unmixed, and as one source. Where X (A v) or X v - Y v cancels, a
sum of Gram matrices would lose twice as many digits as the product does.
"""

import math
from collections import defaultdict
from collections.abc import Callable, Collection
from functools import cache, partial
from typing import Any, NamedTuple

import jax
import jax.numpy as jnp
import numpy as np
from jax import Array, lax
from jax.extend.core import JaxprEqn

from jax_accel.hardware import hardware
from jax_accel.models.cost import dtype_of, is_on_mesh, shape_of
from jax_accel.models.interpreter import bind, interpret, is_opaque
from jax_accel.models.owners import Owners, owners_after
from jax_accel.models.rows import REARRANGING, UNIFORM, data_rows
from jax_accel.types import VectorMap

_LINEAR = (
    UNIFORM | REARRANGING | {"reshape", "gather", "scatter-add", "convert_element_type", "copy"}
)
_MIN_ROWS_PER_VARIABLE = 2
# Each score compiles the steps again, so a longer formula must save more columns.
_USUAL_STEPS = 32
_MIN_CHUNK_ROWS, _CHUNKS_PER_BLOCK = 256, 8

_Use = tuple[JaxprEqn, dict[int, Owners]]  # a step, and by position its operands that depend on v
_Group = tuple[int, ...]  # variables that enter the rows together


class _Source:
    """Where v enters the rows: as the scores `data @ tangent`, or as `tangent` in every row."""

    def __init__(self, data: Array | None, tangent: Array) -> None:
        self.data, self.tangent = data, tangent


class _Spread(NamedTuple):
    """An array that depends on v, as its slopes in each source's scores, along a leading axis."""

    slopes: dict[_Source, Array]


class _Short(NamedTuple):
    """An array that depends on v, and has no axis of rows. It is `unit * v[owners]` if unmixed."""

    value: Array
    unit: Array
    owners: Owners


class _Survey(NamedTuple):
    """The length of the rows, and the groups whose one way into them is through a matrix."""

    rows: int
    by_matrix: set[_Group]


def condensed(product: VectorMap, like: jax.ShapeDtypeStruct) -> VectorMap | None:
    """The linear `product` in a form to `vmap` over all columns, or None if it would not pay."""
    closed, variables = jax.make_jaxpr(product)(like), np.arange(like.size)
    if is_opaque(closed.jaxpr):
        return None
    uses: list[_Use] = []
    constant: Any = object()

    def record(step: JaxprEqn, operands: list[Any]) -> list[Any]:
        tangents = {i: x for i, x in enumerate(operands) if x is not constant}
        if not tangents:
            return [constant] * len(step.outvars)
        uses.append((step, tangents))
        return owners_after(step, list(tangents.values()))

    [result] = interpret(closed, [variables], lambda _: constant, record)
    survey = None if result is constant else _survey(uses, like.size)
    if survey is None:
        return None

    def run(v: Array) -> Array:
        shared = cache(lambda group: _Source(None, v[None, np.array(group)]))
        start = _Short(v, jnp.ones(like.shape, like.dtype), variables)
        return interpret(closed, [start], lambda x: x, partial(_apply, survey, shared))[0].value

    return run


def _group(owners: Any) -> _Group:
    return tuple(np.sort(owners, None))


def _has_rows(rows: int, variables: Any) -> bool:
    return any(rows in shape_of(variable) for variable in variables)


def _data_operand(step: JaxprEqn, tangents: Collection[int], rows: int) -> int | None:
    """Which operand is the data, if `step` is a plain product of v's side with a matrix of rows."""
    if step.primitive.name != "dot_general" or len(tangents) == 2:
        return None
    index, (contracted, batch) = int(0 in tangents), step.params["dimension_numbers"]
    shape = shape_of(step.invars[index])
    plain = rows in shape and len(shape) <= 2 and len(contracted[0]) == 1 and not batch[0]
    return index if plain else None


def _survey(uses: list[_Use], size: int) -> _Survey | None:
    rows = data_rows([step for step, _ in uses])
    if rows is None or rows < _MIN_ROWS_PER_VARIABLE * size:
        return None
    ways: dict[_Group, list[int | None]] = defaultdict(list)  # each with its scores, if a matrix
    data_entries, long_entries, short_entries = 0, 0, 0
    for step, tangents in uses:
        variables, data = (*step.invars, *step.outvars), _data_operand(step, tangents, rows)
        entries = max(math.prod(shape_of(result)) for result in step.outvars)
        if not _has_rows(rows, variables):
            short_entries = max(short_entries, entries)
            continue
        spreads = _has_rows(rows, step.outvars)
        entering = [x for i, x in tangents.items() if rows not in shape_of(step.invars[i])]
        if (
            step.primitive.name not in _LINEAR
            or not jnp.issubdtype(dtype_of(step.outvars[0]), jnp.floating)
            # A chunk of a sharded axis would gather it.
            or any(map(is_on_mesh, variables))
            or (not spreads and data is None and step.primitive.name != "reduce_sum")
            or any(owners is None or owners.size == 0 for owners in entering)
        ):
            return None
        long_entries = max(long_entries, spreads * entries)
        for owners in entering:
            ways[_group(owners)].append(None if data is None else entries // rows)
        if data is not None:
            data_entries = max(data_entries, math.prod(shape_of(step.invars[data])))
    by_matrix = {group: way for group, (way, *others) in ways.items() if way and not others}
    scores = sum(by_matrix.get(group, len(group)) for group in ways)
    apart = sum(map(len, ways)) == len(set().union(*ways))
    room = max(hardware().block_entries, data_entries)
    pays = (
        data_entries > rows
        and scores * max(1, len(uses) / _USUAL_STEPS) < size
        and max(scores * long_entries, size * short_entries) <= room
    )
    return _Survey(rows, set(by_matrix)) if apart and pays else None


def _apply(
    survey: _Survey, shared: Callable[[_Group], _Source], step: JaxprEqn, operands: list[Any]
) -> list[Any]:
    rows = survey.rows
    tangents = [i for i, x in enumerate(operands) if isinstance(x, _Spread | _Short)]
    if not tangents:
        return bind(step, operands, step.params)
    if not _has_rows(rows, (*step.invars, *step.outvars)):
        return _apart_from_rows(step, operands)
    data = _data_operand(step, tangents, rows)
    if not _has_rows(rows, step.outvars):
        return [_Short(_summed(step, operands, data, rows), _zeros(step.outvars[0]), None)]
    short = {i: x for i, x in enumerate(operands) if isinstance(x, _Short)}
    if data is not None and short and _group(short[1 - data].owners) in survey.by_matrix:
        return [_scores(step, operands, data, rows)]
    operands = list(operands)
    for index, (_, unit, owners) in short.items():
        group = _group(owners)
        slopes = jnp.where(np.stack([owners == variable for variable in group]), unit, 0)
        operands[index] = _Spread({shared(group): slopes})
    return _within_rows(step, operands)


def _apart_from_rows(step: JaxprEqn, operands: list[Any]) -> list[_Short]:
    def results(field: str) -> list[Array]:
        values = [getattr(x, field) if isinstance(x, _Short) else x for x in operands]
        return bind(step, values, step.params)

    owners = owners_after(step, [x.owners for x in operands if isinstance(x, _Short)])
    return list(map(_Short, results("value"), results("unit"), owners))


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
