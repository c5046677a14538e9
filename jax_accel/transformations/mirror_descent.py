"""Accelerated mirror descent from gradients alone, on the parameter tree itself."""

from functools import partial
from typing import Any, NamedTuple

import jax
import jax.numpy as jnp
import optax
from jax import Array

from jax_accel.branching import select
from jax_accel.geometry import Euclidean, Geometry
from jax_accel.geometry.base import EuclideanSet, is_composite
from jax_accel.geometry.composite import Product, combine
from jax_accel.geometry.mirror import mirror_step
from jax_accel.layout import working_dtype
from jax_accel.numerics import interpolate
from jax_accel.transformations.updates import (
    check_learning_rate,
    descent_slope,
    is_narrow,
    rate_at,
    safe_step,
    updates_towards,
    widened,
)
from jax_accel.types import PyTree, Scalar


class MirrorDescentState(NamedTuple):
    """The state of `accelerated_mirror_descent`.

    Attributes:
        count: the updates so far, for the schedule.
        age: the updates since the last restart.
        dual: the mirror point's image in the dual space, in at least float32.
        iterate: the averaged iterate. None where it follows from the parameters without loss: in
            Euclidean geometry with parameters of float32 or wider.
    """

    count: Array  # type: ignore[assignment]  # optax's name, though tuples have a `count`
    age: Array
    dual: PyTree
    iterate: PyTree

    def averaged(self, params: PyTree) -> PyTree:
        if self.iterate is not None:
            return self.iterate

        def leaf(x: Array, mirror: Array) -> Array:
            age = self.age.astype(jnp.finfo(x.dtype).dtype)
            return x + jnp.where(age > 0, 2 / age, 0) * (x - mirror)

        return jax.tree.map(leaf, params, self.dual)


def _land(
    share: Array,
    rate: Scalar,
    geometry: Geometry,
    mean: PyTree,
    iterate: PyTree,
    dual: PyTree,
    slope: PyTree,
) -> PyTree:
    """The next iterate: the `mean`, or a proximal gradient step wherever that has the same bound.

    A mean never reaches a bound or an exact zero.
    """
    if isinstance(geometry, Product):
        return geometry.each(partial(_land, share, rate), mean, iterate, dual, slope)
    if isinstance(geometry, EuclideanSet) and is_composite(geometry):
        return mirror_step(geometry, interpolate(iterate, dual, share), slope, rate)[1]
    return mean


def accelerated_mirror_descent(
    learning_rate: optax.ScalarOrSchedule,
    geometry: PyTree = None,
    penalty: PyTree = None,
    *,
    restart: bool = False,
) -> optax.GradientTransformationExtraArgs:
    r"""Accelerated mirror descent with one gradient per step (Tseng's similar triangles).

    For a convex objective whose gradient is $L$-Lipschitz in the geometry's norm, and
    `learning_rate` $= 1 / L$, the point `eval_params(state, params)` has

    $$f(y_k) - f^* \le 4 L D_h(x^*, x_0) / (k (k + 1)).$$

    `params` is the query point, and stays in the geometry's set. This must come last in a chain.
    An entry of the gradient that is not finite, or whose step could overflow, counts as zero.

    Args:
        learning_rate: a number or a schedule.
        geometry: from `jax_accel.geometry`, or a tree of them; Euclidean by default. Under `Burg`
            or a potential of your own, $L$ is relative to $h$ and the bound need not hold.
        penalty: from `jax_accel.penalties`, or a tree of them. Leave it out of your loss. It
            counts as part of $f$, and `eval_params` has its exact zeros.
        restart: drop the momentum whenever it points uphill (O'Donoghue and Candès, 2015). This
            forfeits the bound, but usually converges linearly and withstands noisy gradients.

    >>> import jax, jax.numpy as jnp, optax, jax_accel as ja
    >>> optimizer = ja.accelerated_mirror_descent(0.5, restart=True)
    >>> params = jnp.zeros(2)
    >>> state = optimizer.init(params)
    >>> for _ in range(20):
    ...     updates, state = optimizer.update(2 * (params - 3), state, params)
    ...     params = optax.apply_updates(params, updates)
    >>> print(ja.eval_params(state, params).round(3))
    [3. 3.]
    """
    check_learning_rate(learning_rate)
    potential = combine(geometry, penalty) or Euclidean()

    def init(params: PyTree) -> MirrorDescentState:
        start = potential.repair(widened(params))
        derived = not is_narrow(params) and isinstance(potential, Euclidean)
        return MirrorDescentState(
            count=jnp.zeros((), jnp.int32),
            age=jnp.zeros((), jnp.int32),
            dual=potential.to_dual(start),
            iterate=None if derived else widened(start),
        )

    def update(
        updates: PyTree, state: MirrorDescentState, params: PyTree = None, **extra: Any
    ) -> tuple[PyTree, MirrorDescentState]:
        slope = descent_slope(updates, params)
        rate = rate_at(learning_rate, state.count)
        age, real = optax.safe_increment(state.age), working_dtype(*jax.tree.leaves(slope))
        weight, share = rate * age.astype(real) / 2, 2 / (age.astype(real) + 1)
        step = safe_step(weight, slope)
        slope = jax.tree.map(lambda step, grad: jnp.where(step == 0, 0, grad), step, slope)
        dual, mirror = mirror_step(potential, state.dual, slope, weight)
        if state.iterate is None:
            # The same average, without the old mirror point, whose buffer can then be reused.
            _, iterate = mirror_step(potential, widened(params), step, share)
        else:
            mean = interpolate(state.iterate, mirror, share)
            land = partial(_land, share, rate)
            iterate = land(potential, mean, state.iterate, state.dual, slope)
        if restart:
            ahead = optax.tree.sub(mirror, iterate)
            rise = jnp.real(optax.tree.vdot(slope, ahead))
            uphill = rise + potential.penalty(mirror) - potential.penalty(iterate) > 0
            at_rest = 0, potential.to_dual(iterate), iterate
            age, dual, mirror = select(uphill, at_rest, (age, dual, mirror))
        query = interpolate(iterate, mirror, 2 / (age.astype(real) + 2))
        kept = None if state.iterate is None else iterate
        new = MirrorDescentState(optax.safe_increment(state.count), age, dual, kept)
        feasible = (
            select(state.count == 0, state.iterate, params) if potential.constrained else None
        )
        return updates_towards(query, params, updates, feasible), new

    return optax.GradientTransformationExtraArgs(init, update)
