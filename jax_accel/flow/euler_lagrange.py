"""The Euler-Lagrange flow of the Bregman Lagrangian, by adaptive steps or symplectic ones."""

from collections.abc import Callable
from typing import Any

import diffrax
import jax
import jax.numpy as jnp
from jax import Array, lax
from jax.typing import ArrayLike

from jax_accel.flow.integration import Equation, Integrator
from jax_accel.flow.motion import dual_field, mirror_point
from jax_accel.flow.scaling import Rates, Scaling, check_scaling, zero_at
from jax_accel.flow.setting import Path, Setting, Split, first_fault, follow, is_increasing
from jax_accel.flow.solution import Solution, Status
from jax_accel.inputs import split_start
from jax_accel.numerics import interpolate, nonzero, norm, scatter, tiny
from jax_accel.types import PyTree, Scalar, VectorMap
from jax_accel.validation import MAX_STEPS, check_integer


def solve(
    fun: Callable[..., Array],
    x0: PyTree,
    scaling: Scaling,
    ts: ArrayLike,
    *,
    geometry: PyTree = None,
    args: Any = (),
    t0: Scalar = 0.0,
    velocity: PyTree = None,
    solver: diffrax.AbstractSolver | None = None,
    rtol: Scalar | None = None,
    atol: Scalar | None = None,
    max_steps: int = Integrator.max_steps,
    adjoint: diffrax.AbstractAdjoint | None = None,
) -> Solution:
    r"""The Euler-Lagrange flow of the Bregman Lagrangian of `fun(x, *args)`, at the times `ts`.

    Under ideal scaling and for a convex objective, $f(X_t) - f^* \le E_0 e^{-\beta_t}$, where
    $E_0$ is the initial energy (Wibisono, Wilson and Jordan, 2016).

    Args:
        fun: a pure function that returns a real scalar. It is traced once and then cached.
        x0: the start: an array, a number, a list of numbers, or any pytree of them. One that is
            not strictly feasible is moved inside, as by `minimize`.
        scaling: from `polynomial`, `exponential` or `custom`, or a dilation of one.
        ts: increasing times, none before `t0`.
        geometry: the potential $h$, or a tree of them. The default is Euclidean.
        args: further arguments of `fun`. Anything but a tuple is taken as one argument.
        t0: the time of the start. The scaling may be singular there if the start is from rest.
        velocity: the velocity at the start, shaped like `x0`. None is rest.
        solver: a diffrax solver that estimates its error. The default is DOP853, of order 8.
        rtol: the estimated error allowed in one step, relative to each variable. The default is
            1e-6 in float32. In float64 it is 3e-8 or less, to keep the result within 1e-6.
        atol: the absolute error allowed in one step. The default is `rtol`, times the largest
            variable if that is below 1.
        max_steps: the step limit.
        adjoint: how diffrax differentiates. The default serves `jax.grad`; forward mode needs
            `diffrax.ForwardMode()`.

    >>> import jax_accel as ja
    >>> flow = ja.flow.solve(lambda x: x**2 / 2, 1.0, ja.flow.polynomial(2, 0.25), [0, 1, 5])
    >>> print(*(f"{x:.3f}" for x in flow.x), flow.success)
    1.000 0.880 -0.131 True
    """
    check_scaling(scaling)
    parameters = scaling, _split(velocity), Integrator(solver, rtol, atol, max_steps, adjoint)
    return follow(_adaptive, fun, x0, ts, parameters, args, geometry, t0)


def leapfrog(
    fun: Callable[..., Array],
    x0: PyTree,
    scaling: Scaling,
    ts: ArrayLike,
    *,
    geometry: PyTree = None,
    args: Any = (),
    t0: Scalar = 0.0,
    velocity: PyTree = None,
    substeps: int = 1,
) -> Solution:
    r"""The flow of `solve` by an explicit symplectic integrator of second order, for any geometry.

    It takes `substeps` equal steps from each time to the next, with one gradient per step, and
    every point is feasible. With $s = e^\beta$ at a step's start, middle and end,

    $$X \to Z + (s_0 / s_m)(X - Z), \quad W \to W - (s_1 - s_0) \nabla f(X), \quad
    X \to Z + (s_m / s_1)(X - Z).$$

    There is no error control: `success` says only that every number stayed finite. For curvature
    $L$, a step $\delta$ is stable while $\delta^2 e^{2 \alpha + \beta} L < 4$.

    >>> import jax_accel as ja
    >>> scaling = ja.flow.polynomial(2, 0.25)
    >>> flow = ja.flow.leapfrog(lambda x: x**2 / 2, 1.0, scaling, [1, 5], substeps=200)
    >>> print(*(f"{x:.3f}" for x in flow.x))
    0.880 -0.131
    """
    check_scaling(scaling)
    if not scaling.tight:
        raise ValueError(
            "leapfrog needs beta' = gamma' = exp(alpha). Use a polynomial or exponential scaling "
            "or a dilation of one, which covers every such case, or use solve."
        )
    parameters = scaling, _split(velocity), check_integer("substeps", substeps, 1, MAX_STEPS)
    return follow(_symplectic, fun, x0, ts, parameters, args, geometry, t0)


def _split(velocity: PyTree) -> Split | None:
    return None if velocity is None else split_start(velocity)


def _averaging(scaling: Scaling, t: Array) -> Array:
    """The rate exp(α), or zero at a singular time, where the flow can only be at rest."""
    singular = ~jnp.isfinite(lax.stop_gradient(scaling.alpha(t)))
    return zero_at(singular, lambda t: jnp.exp(scaling.alpha(t)), t).astype(t.dtype)


def _launch(
    setting: Setting, scaling: Scaling, t0: Array, velocity: Split | None
) -> tuple[Array, Array]:
    """The dual point at the start, and whether the flow is defined from there."""
    mirror = setting.x
    if velocity is not None:
        mirror = mirror_point(_averaging(scaling, t0), setting.x, setting.pack(velocity))
    usable = jnp.isfinite(setting.objective.fun(setting.x)) & setting.is_interior(mirror)
    return setting.geometry.to_dual(mirror), usable


def _clock(scaling: Scaling, times: Array) -> Array:
    # A traced parameter is not validated, and a bad one shows as a clock that is NaN or runs back.
    return jnp.where(is_increasing(times), jax.vmap(scaling.clock)(times), jnp.nan)


def _with_velocity(scaling: Scaling, times: Array, path: Path, mirror: Array) -> Path:
    averaging = jax.vmap(lambda t: _averaging(scaling, t))(times[1:])
    return path._replace(velocity=averaging[:, None] * (mirror - path.x), mirror=mirror)


def _adaptive(
    setting: Setting, times: Array, scaling: Scaling, velocity: Split | None, integrator: Integrator
) -> Path:
    dual, usable = _launch(setting, scaling, times[0], velocity)
    route = _by_clock if scaling.tight else _by_time
    path, duals = route(setting, times, scaling, dual, usable, integrator)
    return _with_velocity(scaling, times, path, jax.vmap(setting.geometry.to_primal)(duals))


def _sizes(setting: Setting, x: Array, dual: Array, floor: VectorMap) -> Array:
    return jnp.stack([floor(x) + jnp.abs(x), setting.dual_sizes(dual, floor(x))])


def _stiffness(setting: Setting, x: Array, dual: Array) -> Array:
    """The objective's largest curvature in the mirror map's metric, by power iteration."""
    product = setting.objective.hessian_product(x)

    def amplify(_: Array, move: Array) -> Array:
        return setting.mirror_change(dual, product(move / nonzero(norm(move))))

    return norm(lax.fori_loop(0, 4, amplify, scatter(x.size, 0, x)))


def _by_clock(
    setting: Setting,
    times: Array,
    scaling: Scaling,
    dual: Array,
    usable: Array,
    integrator: Integrator,
) -> tuple[Path, Array]:
    """In the clock u, every tight scaling oscillates at a steady pace, and is smooth at 0.

    The state holds u²(X - x0) for X, which takes the singular friction out of the equation.
    """
    x0, geometry = setting.x, setting.geometry

    def weight(u: Array) -> Array:
        return jnp.maximum(u**2, 4 * tiny(u) ** 0.5)

    def position(u: Array, y: Array) -> Array:
        return x0 + y[0] / weight(u)

    def field(u: Array, y: Array) -> Array:
        slope = setting.objective.gradient(position(u, y))
        return 2 * u * jnp.stack([geometry.to_primal(y[1]) - x0, -slope])

    def sizes(u: Array, y: Array, floor: VectorMap) -> Array:
        return _sizes(setting, position(u, y), y[1], floor).at[0].multiply(weight(u))

    def frequency(u: Array, y: Array) -> Array:
        return 2 * jnp.sqrt(_stiffness(setting, position(u, y), y[1]))

    clock = _clock(scaling, times)
    start = jnp.stack([jnp.zeros_like(x0), dual])
    equation = Equation(field, start, usable, sizes, tolerance=3e-8, frequency=frequency)
    rows, *outcome = integrator.run(equation, x0, clock)
    return Path(jax.vmap(position)(clock[1:], rows), *outcome), rows[:, 1]


def _by_time(
    setting: Setting,
    times: Array,
    scaling: Scaling,
    dual: Array,
    usable: Array,
    integrator: Integrator,
) -> tuple[Path, Array]:
    def stacked_rates(t: Array) -> Array:
        return jnp.stack(jax.tree.leaves(scaling.rates(t)))

    def field(t: Array, y: Array) -> Array:
        # The flow leaves a singular start from rest, and the step control bounds the error of that.
        rates = Rates(*zero_at(singular & (t == times[0]), stacked_rates, t))
        return jnp.stack(dual_field(setting, rates, y[0], y[1]))

    def sizes(t: Array, y: Array, floor: VectorMap) -> Array:
        return _sizes(setting, y[0], y[1], floor)

    def frequency(t: Array, y: Array) -> Array:
        rates = scaling.rates(t)
        return jnp.sqrt(rates.averaging * rates.force * _stiffness(setting, *y)).astype(t.dtype)

    singular = ~jnp.all(jnp.isfinite(stacked_rates(times[0])))
    equation = Equation(field, jnp.stack([setting.x, dual]), usable, sizes, frequency=frequency)
    rows, *outcome = integrator.run(equation, setting.x, times)
    return Path(rows[:, 0], *outcome), rows[:, 1]


def _symplectic(
    setting: Setting, times: Array, scaling: Scaling, velocity: Split | None, substeps: int
) -> Path:
    State = tuple[Array, Array, Array]

    def advance(state: State, ends: tuple[Array, Array]) -> tuple[State, tuple[Array, Array]]:
        def step(index: Array, state: State) -> State:
            x, dual, mirror = state
            shares = (index + jnp.array([0, 0.5, 1], x.dtype)) / substeps
            instants = ends[0] + shares * (ends[1] - ends[0])
            before, middle, after = jax.vmap(scaling.clock)(instants) ** 2
            x = interpolate(x, mirror, (middle - before) / nonzero(middle))
            # Not `mirror_step`: on a box, its recentring would change the flow.
            dual -= (after - before) * setting.objective.gradient(x)
            mirror = setting.geometry.to_primal(dual)
            return interpolate(x, mirror, (after - middle) / nonzero(after)), dual, mirror

        state = lax.fori_loop(0, substeps, step, state)
        return state, (state[0], state[2])

    dual, usable = _launch(setting, scaling, times[0], velocity)
    usable &= setting.objective.is_finite_at(setting.x)
    start = setting.x, dual, setting.geometry.to_primal(dual)
    x, mirror = lax.scan(advance, start, (times[:-1], times[1:]))[1]
    ordered = is_increasing(_clock(scaling, times))
    reached = jnp.cumsum(~jnp.all(jnp.isfinite(x), axis=1)) == 0
    status = first_fault(
        (~ordered, Status.BAD_TIMES), (~usable, Status.BAD_START), (~reached[-1], Status.BROKE_DOWN)
    )
    kept = jnp.where(ordered & usable & reached, 1, jnp.nan)[:, None]
    steps = substeps * jnp.sum(times[1:] > times[:-1], dtype=jnp.int32)
    return _with_velocity(scaling, times, Path(kept * x, status, steps), kept * mirror)
