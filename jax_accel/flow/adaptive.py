"""The limits of Adagrad and Adam as the step size vanishes. All operations act on each entry."""

from collections.abc import Callable
from typing import Any, Unpack

import jax.numpy as jnp
from jax import Array
from jax.typing import ArrayLike

from jax_accel.flow.integration import Equation, Integrator, Options
from jax_accel.flow.scaling import zero_at
from jax_accel.flow.setting import Path, Setting, follow
from jax_accel.flow.solution import Solution
from jax_accel.numerics import epsilon, nonzero
from jax_accel.reductions import largest
from jax_accel.types import PyTree, Scalar, VectorMap
from jax_accel.validation import check_number

Variance = Scalar | Callable[[PyTree], PyTree]


def adagrad(
    fun: Callable[..., Array],
    x0: PyTree,
    ts: ArrayLike,
    *,
    initial: Scalar = 0.0,
    variance: Variance = 0.0,
    args: Any = (),
    **options: Unpack[Options],
) -> Solution:
    r"""$\dot v = S$, $\dot X = -\nabla f / \sqrt v$, from $v$ = `initial` at time 0.

    Step $k$ of Adagrad with learning rate $\sqrt\delta$ and an initial accumulator of
    `initial` $/ \delta$ tends to time $k \delta$. $S = (\nabla f)^2$ + `variance` is the mean
    square of a stochastic gradient; `variance` is a number, or a function from `x` to a tree like
    it. The other keywords are those of `solve`. An entry whose gradient starts at zero and then
    grows makes the equation infinitely stiff, unless `initial` or `variance` is positive.

    >>> import jax_accel as ja
    >>> print(ja.flow.adagrad(lambda x: 5 * x, 0.0, [1, 4]).x.round(3))
    [-2. -4.]
    """
    check_number("initial", initial, inclusive=True)
    parameters = initial * 1.0, _checked(variance), Integrator(**options)
    return follow(_adagrad, fun, x0, ts, parameters, args)


def adam(
    fun: Callable[..., Array],
    x0: PyTree,
    ts: ArrayLike,
    *,
    a: Scalar,
    b: Scalar,
    eps: Scalar = 1e-8,
    variance: Variance = 0.0,
    args: Any = (),
    **options: Unpack[Options],
) -> Solution:
    r"""The flow of Adam from time 0, bias correction included (Barakat and Bianchi, 2021).

    $$\dot m = a (\nabla f - m), \quad \dot v = b (S - v), \quad
    \dot X = -\frac{m / (1 - e^{-a t})}{\text{eps} + \sqrt{v / (1 - e^{-b t})}}$$

    Step $k$ of Adam with learning rate $\delta$, $\beta_1 = 1 - a \delta$ and
    $\beta_2 = 1 - b \delta$ tends to time $k \delta$, so its usual constants are `a=100, b=1`.
    $S$ and `variance` are as in `adagrad`, and the other keywords are those of `solve`.

    >>> import jax_accel as ja
    >>> print(ja.flow.adam(lambda x: 5 * x, 0.0, [1, 4], a=10, b=1).x.round(3))
    [-1. -4.]
    """
    check_number("a", a)
    check_number("b", b)
    check_number("eps", eps, inclusive=True)
    parameters = a * 1.0, b * 1.0, eps * 1.0, _checked(variance), Integrator(**options)
    return follow(_adam, fun, x0, ts, parameters, args)


def _checked(variance: Variance) -> Variance:
    if callable(variance):
        return variance
    check_number("variance", variance, inclusive=True)
    return variance * 1.0


def _moments(setting: Setting, variance: Variance, x: Array) -> tuple[Array, Array]:
    """The mean and the mean square of the stochastic gradient."""
    slope, layout = setting.objective.gradient(x), setting.layout
    spread = layout.pack(variance(layout.unpack(x))) if callable(variance) else variance
    return slope, slope**2 + jnp.where(spread >= 0, spread, jnp.nan).astype(x.dtype)


def _root(square: Array) -> Array:
    """A square root that survives a solver's undershoot, and has a derivative at zero."""
    return jnp.where(square == 0, 0, jnp.sqrt(jnp.abs(nonzero(square))))


def _resolution(square: Array) -> Array:
    """The gradient below which rounding is taken to hide an error, given its first mean square."""
    return epsilon(square) ** 0.25 * nonzero(largest(_root(square)))


def _adagrad(
    setting: Setting, times: Array, initial: Array, variance: Variance, integrator: Integrator
) -> Path:
    # The state holds the mean of S so far, against the clock √t, where the start is smooth.
    def field(u: Array, y: Array) -> Array:
        slope, square = _moments(setting, variance, y[0])
        span = jnp.where((u == 0) & (initial == 0), 1, u)
        move = -2 * span * slope / nonzero(_root(initial.astype(u.dtype) + span**2 * y[1]))
        return jnp.stack([move, zero_at(u == 0, lambda u: 2 / u, u) * (square - y[1])])

    def sizes(t: Array, y: Array, floor: VectorMap) -> Array:
        return jnp.stack([floor(y[0]) + jnp.abs(y[0]), _resolution(square) ** 2 + jnp.abs(y[1])])

    square = _moments(setting, variance, setting.x)[1]
    usable = (initial >= 0) & jnp.isfinite(setting.objective.fun(setting.x))
    equation = Equation(field, jnp.stack([setting.x, square]), usable, sizes)
    rows, *outcome = integrator.run(equation, setting.x, zero_at(times == 0, jnp.sqrt, times))
    return Path(rows[:, 0], *outcome)


def _adam(
    setting: Setting,
    times: Array,
    a: Array,
    b: Array,
    eps: Array,
    variance: Variance,
    integrator: Integrator,
) -> Path:
    decays, eps = jnp.stack([a, b]).astype(times.dtype)[:, None], eps.astype(times.dtype)

    # The state holds the moments with their bias corrected, which start at their targets.
    def field(t: Array, y: Array) -> Array:
        rates = zero_at(t == 0, lambda t: -decays / jnp.expm1(-decays * t), t)
        targets = jnp.stack(_moments(setting, variance, y[0]))
        move = -y[1] / nonzero(eps + _root(y[2]))
        return jnp.concatenate([move[None], rates * (targets - y[1:])])

    def sizes(t: Array, y: Array, floor: VectorMap) -> Array:
        unit = _resolution(square) + eps + _root(y[2])
        return jnp.stack([floor(y[0]) + jnp.abs(y[0]), unit + jnp.abs(y[1]), unit**2])

    slope, square = _moments(setting, variance, setting.x)
    usable = jnp.all(decays > 0) & (eps >= 0) & jnp.isfinite(setting.objective.fun(setting.x))
    equation = Equation(field, jnp.stack([setting.x, slope, square]), usable, sizes)
    rows, *outcome = integrator.run(equation, setting.x, times)
    return Path(rows[:, 0], *outcome)
