"""Mirror descent with averaging under a moving metric, for minibatches."""

from collections.abc import Callable
from functools import partial
from typing import Any, Literal, NamedTuple

import jax
import jax.numpy as jnp
import optax
from jax import Array

from jax_accel.sharding import ExplicitMesh
from jax_accel.transformations.edits import follow_edits, held_entries, with_signs, without
from jax_accel.transformations.kronecker import Factors
from jax_accel.transformations.metric import precondition, start_metric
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
from jax_accel.validation import MAX_DENSE_SIZE, check_integer, check_number

# The average weights step k like k to this power, so it forgets the start at any horizon.
_RECENCY = 3
_DEFAULT_FACTOR_SIZE = 1024


class AdaptiveState(NamedTuple):
    """The state of `adaptive_mirror_descent`. The trees are in at least float32.

    Attributes:
        count: the updates so far.
        average: the iterate before the latest update.
        share: how far the iterate now lies from `average` towards the query point.
        moments: the running mean squares of the gradient. With the Kronecker metric, its `mean`
            and `square`, in the bases of `factors`.
        factors: a covariance and its eigenvectors for each factored axis, in the order of the
            layers. Empty with the diagonal metric.
        master: the query point, if some parameter is narrower than float32; otherwise None.
    """

    count: Array  # type: ignore[assignment]  # optax's name, though tuples have a `count`
    average: PyTree
    share: Array
    moments: PyTree
    factors: Factors
    master: PyTree

    def averaged(self, params: PyTree) -> PyTree:
        def leaf(average: Array, x: Array) -> Array:
            return average + jnp.asarray(self.share, average.dtype) * (x - average)

        return jax.tree.map(leaf, self.average, params if self.master is None else self.master)


def adaptive_mirror_descent(
    learning_rate: optax.ScalarOrSchedule,
    *,
    metric: Literal["kronecker", "diagonal"] = "kronecker",
    weight_decay: Scalar = 0.0,
    mask: PyTree | Callable[[PyTree], PyTree] = None,
    momentum: Scalar = 0.8,
    decay: Scalar = 0.95,
    warmup_steps: Scalar = 20,
    max_factor_size: int | None = None,
) -> optax.GradientTransformationExtraArgs:
    r"""Mirror descent for minibatches, with an average in place of a decaying schedule.

    With $g$ the gradient at `params` $= x$, and $M$ the root mean square of recent gradients,

    $$z \gets z - \eta (M^{-1} g + \lambda x), \quad y \gets y + \frac{4}{k + 4} (z - y), \quad
    x \gets z + \beta (y - z).$$

    `eval_params(state, params)` is $y$. Evaluate and keep that, at whichever step you stop. The
    averaging is the schedule-free kind (Defazio et al., 2024). A metric that forgets, like Adam's,
    forfeits its guarantee. The Kronecker metric also smooths $g$, shortens the steps along
    directions with large gradients, and lengthens them while those keep their sign.

    This must come last in a chain. An entry of the gradient that is not finite counts as zero.

    Args:
        learning_rate: $\eta$, the typical step of each entry. Try 0.01 for a small network, and
            what you would give Adam for a large one. A schedule is allowed, but not needed.
        metric: "kronecker" takes the mean squares in the eigenbases of the gradient's covariances
            along its axes. "diagonal" takes them entry by entry, at about the cost of Adam.
        weight_decay: $\lambda$, as in `optax.adamw`.
        mask: which parameters decay: a tree of booleans, a prefix of one, or a function of the
            parameters that returns one. All of them by default.
        momentum: $\beta$, from 0 to below 1. The Kronecker metric uses less while $z$ is far from
            $y$, since $y$ then lags.
        decay: the share of the mean squares that each step keeps, from 0 to 1.
        warmup_steps: the steps over which the rate rises linearly to `learning_rate`.
        max_factor_size: the longest axis that gets a covariance; 1024 if None. A bias adds one to
            it. Along a longer axis the metric is diagonal.

    >>> import jax, jax.numpy as jnp, optax, jax_accel as ja
    >>> optimizer = ja.adaptive_mirror_descent(0.5)
    >>> params = jnp.zeros(2)
    >>> state, update = optimizer.init(params), jax.jit(optimizer.update)
    >>> for _ in range(300):
    ...     updates, state = update(2 * (params - 3), state, params)
    ...     params = optax.apply_updates(params, updates)
    >>> print(ja.eval_params(state, params).round(1))
    [3. 3.]
    """
    check_learning_rate(learning_rate)
    check_number("weight_decay", weight_decay, inclusive=True)
    check_number("warmup_steps", warmup_steps, inclusive=True)
    _check_fraction("momentum", momentum, allow_one=False)
    _check_fraction("decay", decay, allow_one=True)
    max_size = _factor_size(metric, max_factor_size)
    idle = isinstance(weight_decay, int | float) and weight_decay == 0
    shrink = optax.identity() if idle else optax.add_decayed_weights(weight_decay, mask)

    def init(params: PyTree) -> AdaptiveState:
        start = widened(params)
        return AdaptiveState(
            jnp.zeros((), jnp.int32),
            start,
            jnp.zeros((), jnp.float32),
            *start_metric(start, max_size),
            master=widened(params) if is_narrow(params) else None,
        )

    def update(
        updates: PyTree, state: AdaptiveState, params: PyTree = None, **extra: Any
    ) -> tuple[PyTree, AdaptiveState]:
        slope, count = descent_slope(updates, params), optax.safe_increment(state.count)
        k = count.astype(float)
        if state.master is not None:
            state = state._replace(master=follow_edits(state.master, params))
        query = widened(params) if state.master is None else state.master
        # The mirror point follows from the other two, so it is eliminated. Bringing the average up
        # to date one step late lets every array be overwritten in place, in a single pass.
        average, weight = state.averaged(query), _weight(k)
        lead, free = optax.tree.sub(query, average), slope
        if max_size:
            held = held_entries(slope, query, lead, count)
            free, lead = without(held, slope), without(held, lead)
        # A covariance of a sharded axis has no natural sharding, so the compiler chooses one.
        inputs = free, state.moments, state.factors
        mesh, scale = ExplicitMesh(inputs), partial(precondition, max_size=max_size)
        direction, moments, factors = mesh.automatic(scale, mesh.specs(inputs))(
            *inputs, count, decay
        )
        if max_size:
            direction = with_signs(held, slope, direction)
        direction, _ = shrink.update(direction, shrink.init(query), query)
        rate = rate_at(learning_rate, state.count) * k / jnp.maximum(k, warmup_steps)
        # The mirror point is `stretch` times as far from the average as the query is.
        last = state.share.astype(k.dtype)
        stretch = jnp.where(last > 0, last * (1 / _weight(k - 1) - 1) / (1 - last), 1)
        beta = jnp.asarray(momentum, k.dtype)
        if max_size:
            beta = jnp.minimum(beta, _confinement(lead, rate / stretch, k))
        reach = 1 - beta + beta * weight
        step = safe_step(reach * rate, optax.tree.cast_like(direction, slope))
        push = reach * stretch - 1
        query = jax.tree.map(
            lambda x, lead, step: x + (push.astype(x.dtype) * lead - step), query, lead, step
        )
        share = (weight / reach).astype(jnp.float32)
        master = None if state.master is None else query
        new = AdaptiveState(count, average, share, moments, factors, master)
        return updates_towards(query, params, updates), new

    return optax.GradientTransformationExtraArgs(init, update)


def _weight(k: Array) -> Array:
    return (_RECENCY + 1) / (k + _RECENCY + 1)


def _confinement(lead: PyTree, stride: Array, k: Array) -> Array:
    """1 at rest, and 0 if `lead` is as long as a free random walk of `k` such strides leaves it."""
    size = float(optax.tree.size(lead))
    free = size * stride**2 * k / (2 * _RECENCY + 3)
    spread = optax.tree.norm(lead, squared=True).astype(k.dtype) / free
    return jnp.where(spread < 1, 1 - spread, 0)


def _check_fraction(name: str, value: Scalar, *, allow_one: bool) -> None:
    check_number(name, value, inclusive=True)
    if isinstance(value, jax.core.Tracer):
        return
    # `float`, because even a concrete array gives a tracer when it is compared under `jit`.
    if float(value) > 1 or (float(value) == 1 and not allow_one):
        raise ValueError(
            f"{name} must be {'at most' if allow_one else 'below'} 1, but got {value}."
        )


def _factor_size(metric: str, max_factor_size: int | None) -> int:
    """The longest axis with a factor: 0 for the diagonal metric."""
    if metric not in ("kronecker", "diagonal"):
        raise ValueError(f"metric must be 'kronecker' or 'diagonal', but got {metric!r}.")
    if max_factor_size is None:
        return _DEFAULT_FACTOR_SIZE if metric == "kronecker" else 0
    if metric == "diagonal":
        raise ValueError("The diagonal metric has no factors; leave max_factor_size unset.")
    if isinstance(max_factor_size, jax.Array):
        raise TypeError(
            "max_factor_size sets the shapes of the state, so it must be a Python integer. "
            "Give optax.inject_hyperparams static_args='max_factor_size'."
        )
    return check_integer("max_factor_size", max_factor_size, 1, MAX_DENSE_SIZE)
