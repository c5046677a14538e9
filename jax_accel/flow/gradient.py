"""Flows without momentum."""

from collections.abc import Callable
from typing import Any, Unpack

import jax
import jax.numpy as jnp
from jax import Array, lax
from jax.scipy.sparse.linalg import cg
from jax.typing import ArrayLike

from jax_accel.flow.integration import Arrival, Equation, Integrator, Options
from jax_accel.flow.setting import Path, Setting, follow
from jax_accel.flow.solution import Solution
from jax_accel.numerics import epsilon, nonzero, norm, scatter
from jax_accel.reductions import typical
from jax_accel.types import PyTree, Scalar
from jax_accel.validation import check_number


def rescaled_gradient(
    fun: Callable[..., Array],
    x0: PyTree,
    p: Scalar,
    ts: ArrayLike,
    *,
    args: Any = (),
    **options: Unpack[Options],
) -> Solution:
    r"""$\dot X = -\nabla f / \|\nabla f\|^{(p - 2) / (p - 1)}$ from time 0, for any real $p > 1$.

    It is the limit of Taylor steps of order $p$ without momentum. For a convex objective whose
    sublevel set lies within $R$ of a minimiser, $f(X_t) - f^* \le (p - 1)^{p-1} R^p / t^{p-1}$.
    Above $p = 2$ it can reach the minimiser in finite time, and then stays there. The keywords are
    those of `solve`, but `rtol` is 1e-11 by default in float64, to place that arrival accurately.

    >>> import jax_accel as ja
    >>> print(ja.flow.rescaled_gradient(lambda x: (x - 1) ** 2 / 2, 2.0, 3, [1, 9]).x.round(3))
    [1.25 1.  ]
    """
    check_number("p", p, 1)
    return follow(_rescaled, fun, x0, ts, (p * 1.0, Integrator(**options)), args)


def natural_gradient(
    fun: Callable[..., Array],
    x0: PyTree,
    ts: ArrayLike,
    *,
    geometry: PyTree = None,
    args: Any = (),
    **options: Unpack[Options],
) -> Solution:
    r"""$\dot X = -[\nabla^2 h(X)]^{-1} \nabla f(X)$ from time 0: the limit of mirror descent.

    For a convex objective, $f(X_t) - f^* \le D_h(x^*, x_0) / t$. It is integrated as
    $\frac{d}{dt} \nabla h(X) = -\nabla f(X)$, with no Hessian. The keywords are those of `solve`.

    >>> import jax_accel as ja
    >>> simplex = ja.geometry.Simplex()
    >>> flow = ja.flow.natural_gradient(lambda x: x[0], [0.5, 0.5], [1], geometry=simplex)
    >>> print(*(f"{x:.3f}" for x in flow.x[0]))
    0.269 0.731
    """
    return follow(_natural, fun, x0, ts, (Integrator(**options),), args, geometry)


def _stirred(t: Array, y: Array) -> Array:
    """`y` with an error in its last bits.

    A direction that converged exactly would no longer limit the steps. They would outgrow its
    stability, and derivatives of the solution would explode.
    """
    return y * (1 + 2 * epsilon(y) * jnp.sin(1e3 * jnp.log(nonzero(lax.stop_gradient(t)))))


def _rescaled(setting: Setting, times: Array, p: Array, integrator: Integrator) -> Path:
    gradient, p = setting.objective.gradient, p.astype(times.dtype)

    def field(t: Array, y: Array) -> Array:
        slope = gradient(_stirred(t, y[0]))
        length = norm(jnp.where(jnp.all(slope == 0), 1, slope))
        return -slope[None] / length ** ((p - 2) / (p - 1))

    def arrived(y: Array, allowance: Array) -> Array:
        # The field is not Lipschitz at the minimiser, so the solver would chatter around it.
        slope = gradient(y[0])
        direction = slope / nonzero(norm(slope))
        beyond = gradient(y[0] - 8 * norm(allowance) * direction)
        return lax.stop_gradient((p > 2) & (beyond @ direction <= 0))

    def rest(y: Array) -> Array:
        # Just short of the minimiser, derivatives still hold a shift in time. At rest the gradient
        # stays zero, and a Newton step on the derivatives alone makes them say so.
        slope, product = gradient(y[0]), setting.objective.hessian_product(lax.stop_gradient(y[0]))
        jitter = scatter(slope.size, 0, slope)
        damping = lax.stop_gradient(epsilon(y) ** (2 / 3) * typical(product(jitter)))
        change = slope - lax.stop_gradient(slope)
        return y - cg(lambda v: product(v) + damping * v, change, tol=epsilon(y) ** (2 / 3))[0]

    usable = (p > 1) & jnp.isfinite(setting.objective.fun(setting.x))
    # An arrival is placed to within the tolerance times the condition number.
    equation = Equation(
        field,
        setting.x[None],
        usable,
        lambda t, y, floor: floor(y) + jnp.abs(y),
        Arrival(arrived, rest),
        1e-11,
    )
    rows, *outcome = integrator.run(equation, setting.x, times)
    return Path(rows[:, 0], *outcome)


def _natural(setting: Setting, times: Array, integrator: Integrator) -> Path:
    geometry = setting.geometry
    equation = Equation(
        lambda t, y: -setting.objective.gradient(geometry.to_primal(_stirred(t, y[0])))[None],
        geometry.to_dual(setting.x)[None],
        jnp.isfinite(setting.objective.fun(setting.x)) & setting.is_interior(setting.x),
        lambda t, y, floor: setting.dual_sizes(y[0], floor(geometry.to_primal(y[0])))[None],
    )
    rows, *outcome = integrator.run(equation, setting.x, times)
    return Path(jax.vmap(geometry.to_primal)(rows[:, 0]), *outcome)
