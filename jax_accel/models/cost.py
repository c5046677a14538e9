"""What a computation costs, estimated from its jaxpr.

The unit is roughly a nanosecond. No clock is read, so a solve is reproducible.
"""

import math
from collections.abc import Callable, Iterator
from typing import Any

import jax
from jax import Array
from jax.extend.core import Jaxpr, JaxprEqn, jaxprs_in_params

from jax_accel.hardware import hardware

_CACHE_BYTES = 16e6
_ASSUMED_TRIPS = 10
_CALLBACK_COST = 200_000

_FREE = frozenset(["broadcast_in_dim", "reshape", "squeeze", "iota", "stop_gradient", "slice"])
TRANSCENDENTAL = frozenset(
    "exp exp2 log log1p expm1 logistic tanh sin cos tan asin acos atan atan2 sinh cosh asinh acosh "
    "atanh pow erf erfc lgamma digamma polygamma".split()
)
_PER_ELEMENT = {
    **dict.fromkeys(TRANSCENDENTAL, 2.5),
    **dict.fromkeys(["gather", "scatter-add", "scatter", "cumsum", "cumlogsumexp"], 1.5),
    **dict.fromkeys(["fft", "sort"], 4.0),
}
_SPARSE = frozenset(["bcoo_dot_general", "bcsr_dot_general"])
_CUBIC = frozenset(["cholesky", "triangular_solve", "lu", "qr", "eigh", "svd"])


def equations(jaxpr: Jaxpr, repeats: int = 1) -> Iterator[tuple[JaxprEqn, int]]:
    """Every equation at any depth, with the number of times it runs."""
    for equation in jaxpr.eqns:
        yield equation, repeats
        trips = _ASSUMED_TRIPS if equation.primitive.name == "while" else 1
        for inner in jaxprs_in_params(equation.params):
            yield from equations(inner, repeats * equation.params.get("length", trips))


def shape_of(variable: Any) -> tuple[int, ...]:
    return getattr(variable.aval, "shape", ())


def dtype_of(variable: Any) -> Any:
    return variable.aval.dtype


def is_on_mesh(variable: Any) -> bool:
    return not variable.aval.sharding.mesh.empty


def _size(variable: Any) -> int:
    return math.prod(shape_of(variable))


def traffic_cost(num_bytes: float) -> float:
    device = hardware()
    return num_bytes / (device.cached_bytes if num_bytes < _CACHE_BYTES else device.uncached_bytes)


def arithmetic_cost(operations: float, itemsize: int) -> float:
    return operations * itemsize / hardware().operations


def element_cost(cost_on_cpu: float) -> float:
    return cost_on_cpu / hardware().elements


def _equation_cost(equation: Any) -> float:
    name = equation.primitive.name
    if (
        name in _FREE
        or not equation.outvars
        or any(True for _ in jaxprs_in_params(equation.params))
    ):
        return 0
    if name.endswith("_callback"):
        return _CALLBACK_COST
    return hardware().launch + _work(equation)


def _work(equation: Any) -> float:
    name, result = equation.primitive.name, equation.outvars[0]
    itemsize = getattr(getattr(result.aval, "dtype", None), "itemsize", 4)
    sizes = [_size(variable) for variable in (*equation.invars, result)]
    if name == "dot_general":
        (contracted, _), _ = equation.params["dimension_numbers"]
        depth = math.prod(shape_of(equation.invars[0])[axis] for axis in contracted)
        operations = 2 * depth * _size(result)
        return arithmetic_cost(operations, itemsize) + traffic_cost(sum(sizes) * itemsize)
    if name in _SPARSE:
        return element_cost(4 * max(_sparse_terms(equation), *sizes))
    if name == "conv_general_dilated":
        features = shape_of(result)[equation.params["dimension_numbers"].out_spec[1]]
        return arithmetic_cost(8 * _size(result) * sizes[1] / features, itemsize)
    if name in _CUBIC:
        # A solve's work grows with its right-hand sides, of which there may be just one.
        side = shape_of(equation.invars[0])[-1]
        entries = sizes[1] if name == "triangular_solve" else sizes[0]
        work = arithmetic_cost(4 * entries * side, itemsize) + traffic_cost(sum(sizes) * itemsize)
        return work + side * hardware().pivot
    if name == "dynamic_slice":
        sizes = sizes[1:]  # the rest of the operand is never read
    if name.startswith("reduce"):
        return element_cost(0.4 * max(sizes))
    # Neighbouring elementwise operations fuse, so each pays a fraction of a pass over memory.
    return element_cost(max(sizes) * _PER_ELEMENT.get(name, itemsize / 60))


def _sparse_terms(product: Any) -> int:
    """The multiplications of a sparse product, which XLA stores all at once."""
    shape, (*batch, stored) = product.params["lhs_spinfo"].shape, shape_of(product.invars[0])
    (contracted, _), _ = product.params["dimension_numbers"]
    dense = math.prod(shape[axis] for axis in contracted) * _size(product.outvars[0])
    return dense * stored // max(math.prod(shape[len(batch) :]), 1)


def cost(jaxpr: Jaxpr) -> float:
    return sum(repeats * _equation_cost(equation) for equation, repeats in equations(jaxpr))


def block_cost(jaxpr: Jaxpr) -> float:
    """`cost`, for a block of products.

    On a CPU, XLA makes one kernel of a loop with a small body, but a block's is too large for that.
    """
    launches = sum(repeats - 1 for _, repeats in equations(jaxpr))
    return cost(jaxpr) + launches * hardware().looped_launch


def largest_matrix(jaxpr: Jaxpr) -> int:
    """The entries of the largest operand of a dense product."""
    products = [step for step, _ in equations(jaxpr) if step.primitive.name == "dot_general"]
    return max((_size(operand) for step in products for operand in step.invars), default=0)


def entries_per_row(product: Callable[[Array], Array], row: Array) -> int:
    """The largest intermediate array that each further row adds to a block of products."""
    marker = 7919  # a length by which to recognise the block's axis
    block = jax.ShapeDtypeStruct((marker, *row.shape), row.dtype)
    sizes = [
        max(_size(result), _sparse_terms(step) if step.primitive.name in _SPARSE else 0)
        for step, _ in equations(jax.make_jaxpr(jax.vmap(product))(block).jaxpr)
        for result in step.outvars
        if marker in shape_of(result)
    ]
    return max(sizes, default=marker) // marker
