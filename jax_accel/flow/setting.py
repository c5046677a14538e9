"""From a caller's function and trees to one compiled program on packed vectors, and back."""

import functools
from collections.abc import Callable
from typing import Any, NamedTuple, TypeVar

import equinox as eqx
import jax
import jax.numpy as jnp
import numpy as np
from jax import Array, lax

from jax_accel.compiling import run_compiled
from jax_accel.flow.solution import Solution, Status
from jax_accel.geometry import Euclidean
from jax_accel.geometry.composite import combine
from jax_accel.geometry.packed import Packed
from jax_accel.inputs import Skeleton, as_arguments, split_arguments, split_start
from jax_accel.layout import Layout
from jax_accel.models.objective import Objective
from jax_accel.numerics import epsilon, full_precision, nonzero, scatter
from jax_accel.reductions import largest
from jax_accel.types import PyTree, Scalar
from jax_accel.validation import check_number, check_objective

T = TypeVar("T")
# A tree as `split_start` leaves it, which keeps a module's settings out of `jit`.
Split = tuple[list[Any], Skeleton]


def compiled(function: Callable[..., T]) -> Callable[..., T]:
    """`jit` that traces arrays and floats, and keeps everything else fixed."""

    @full_precision()
    def filled(arrays: list[Any], skeleton: Skeleton) -> T:
        return function(*skeleton.fill(arrays))

    @functools.wraps(function)
    def call(*arguments: Any) -> T:
        arrays, skeleton = split_arguments(arguments)
        return run_compiled(filled, arrays, skeleton=skeleton)

    return call


def _partition(tree: Split) -> tuple[PyTree, PyTree]:
    return eqx.partition(tree[1].fill(tree[0]), eqx.is_inexact_array)


def check_problem(fun: object, geometry: object) -> None:
    check_objective(fun)
    combine(geometry)


class Setting:
    """An objective and a geometry on packed vectors, and the point `x` that fixes their layout."""

    def __init__(self, fun: Callable[..., Array], args: Any, geometry: PyTree, x: Split) -> None:
        variables, fixed = _partition(x)
        args = as_arguments(args)
        self.layout = layout = Layout(variables)
        self.x = layout.pack(variables)
        self.geometry = Packed(combine(geometry) or Euclidean(), layout)
        self.objective = Objective(
            lambda x: fun(eqx.combine(layout.unpack(x), fixed), *args), self.x
        )

    def pack(self, tree: Split) -> Array:
        return self.layout.pack(_partition(tree)[0])

    def mirror_change(self, dual: Array, change: Array) -> Array:
        """How the mirror point responds to a `change` in `dual`, per unit of it."""
        step = epsilon(dual) ** (1 / 3) * jnp.maximum(largest(dual), 1) / nonzero(largest(change))
        to_primal = self.geometry.to_primal
        return (to_primal(dual + step * change) - to_primal(dual)) / step

    def dual_sizes(self, dual: Array, floor: Array) -> Array:
        """What errors in `dual` are relative to, if those in x are absolute below `floor`."""
        sizes = jnp.abs(self.geometry.recenter(dual))
        gain = largest(self.mirror_change(dual, jnp.sign(scatter(dual.size, 0, dual))))
        # An error that the mirror map hides now may show later, so it counts at least relatively.
        most = jnp.maximum(jnp.max(sizes), 1)
        return sizes + jnp.where(gain < 1, jnp.fmax(floor, jnp.minimum(floor / gain, most)), floor)

    def is_interior(self, x: Array) -> Array:
        """Whether the mirror map and its inverse bring `x` back."""
        error = self.geometry.to_primal(self.geometry.to_dual(x)) - x
        return largest(error) <= epsilon(x) ** 0.5 * (1 + largest(x))


class Path(NamedTuple):
    """A `Solution` in the making, with one packed row per time."""

    x: Array
    status: Array
    num_steps: Array
    velocity: Array | None = None
    mirror: Array | None = None


def first_fault(*faults: tuple[Array, Status]) -> Array:
    """The status of the first condition that holds, or `FINISHED`."""
    conditions, codes = zip(*faults, strict=True)
    return jnp.select(conditions, codes, Status.FINISHED).astype(jnp.int32)


def is_increasing(times: Array) -> Array:
    return jnp.all(jnp.isfinite(times)) & jnp.all(times[1:] >= times[:-1])


def _check_times(ts: Any, t0: Scalar) -> Array | np.ndarray:
    check_number("t0", t0, -np.inf)
    traced = any(isinstance(t, jax.core.Tracer) for t in jax.tree.leaves((ts, t0)))
    times = jnp.asarray(ts) if traced else np.asarray(ts)
    if times.ndim != 1 or times.size == 0 or times.dtype.kind not in "iuf":
        raise ValueError(
            "ts must be a non-empty vector of real times, such as jnp.linspace(0, 10, 101), but "
            f"has shape {times.shape} and dtype {times.dtype}."
        )
    if not traced:
        if not np.all(np.isfinite(times)) or np.any(times[1:] < times[:-1]):
            raise ValueError("ts must be finite and in increasing order.")
        # The first time may be t0 rounded to a narrower type.
        if times[0] < (times.dtype.type(t0) if times.dtype.kind == "f" else t0):
            raise ValueError(f"ts begins at {times[0]}, before the start t0 = {t0}.")
    return ts if isinstance(ts, jax.Array) else times


def follow(
    flow: Callable[..., Path],
    fun: Callable[..., Array],
    x0: PyTree,
    ts: Any,
    parameters: tuple[Any, ...],
    args: Any,
    geometry: PyTree = None,
    t0: Scalar = 0.0,
) -> Solution:
    """Run `flow(setting, times, *parameters)`, where `times` is `t0` followed by `ts`."""
    check_problem(fun, geometry)
    start = split_start(x0)
    ts = _check_times(ts, t0)
    solution = _follow(flow, fun, args, geometry, start, t0 * 1.0, ts, parameters)
    if all(map(eqx.is_inexact_array, start[0])) and not any(start[1].fixed):
        return solution
    return solution._replace(x=eqx.combine(solution.x, _partition(start)[1]))


@compiled
def _follow(
    flow: Callable[..., Path],
    fun: Callable[..., Array],
    args: Any,
    geometry: PyTree,
    start: Split,
    t0: Array,
    ts: Array,
    parameters: tuple[Any, ...],
) -> Solution:
    setting = Setting(fun, args, geometry, start)
    setting.x = setting.geometry.repair(setting.x)
    if jnp.issubdtype(ts.dtype, jnp.floating):
        t0 = jnp.where(t0.astype(ts.dtype) == ts[0], ts[0], t0)
    times = jnp.append(t0, ts).astype(setting.x.dtype)
    path = flow(setting, times, *parameters)
    x, velocity, mirror = (
        None if rows is None else jax.vmap(setting.layout.restore)(rows)
        for rows in (path.x, path.velocity, path.mirror)
    )
    # An objective need not pass a NaN on.
    values = lax.map(setting.objective.fun, path.x) + 0 * path.x[:, 0]
    success = path.status == Status.FINISHED
    return Solution(times[1:], x, values, velocity, mirror, success, path.status, path.num_steps)
