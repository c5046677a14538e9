"""The Bregman Lagrangian and Hamiltonian, and the quantities derived from them."""

from collections.abc import Callable
from typing import Any

import equinox as eqx
import jax
import jax.numpy as jnp
import numpy as np
from jax import Array, lax

from jax_accel.flow.motion import dual_field, mirror_point
from jax_accel.flow.scaling import Scaling, check_scaling, derivative
from jax_accel.flow.setting import Setting, Split, check_problem, compiled
from jax_accel.flow.solution import Solution
from jax_accel.inputs import split_start
from jax_accel.types import PyTree, Scalar
from jax_accel.validation import check_integer, check_number

_NODES_PER_PANEL = 8


class System(eqx.Module):
    r"""The mechanics of `fun(x, *args)` under a scaling, with $Z = X + e^{-\alpha} \dot X$.

    Positions, velocities and momenta are pytrees of one shape. Every method can be differentiated
    in all of its arguments, to any order.

    Attributes:
        gauge: put $h(Z)$ in place of $D_h(Z, X)$ in the Lagrangian. If $\dot\gamma = e^\alpha$,
            that adds the total derivative of $e^\gamma h(X)$, and leaves the motion unchanged.

    >>> import jax_accel as ja
    >>> system = ja.flow.System(lambda x: x**2 / 2, ja.flow.polynomial(2, 1))
    >>> print(system.lagrangian(1, 1.0, 4.0), system.momentum(1, 1.0, 4.0))
    3.0 2.0
    """

    fun: Callable[..., Array]
    scaling: Scaling
    geometry: PyTree = None
    args: Any = eqx.field(default=(), kw_only=True)
    gauge: bool = eqx.field(default=False, static=True, kw_only=True)

    def __check_init__(self) -> None:
        check_problem(self.fun, self.geometry)
        check_scaling(self.scaling)

    def lagrangian(self, t: Scalar, x: PyTree, velocity: PyTree) -> Array:
        r"""$e^{\alpha + \gamma} (D_h(Z, X) - e^\beta f(X))$."""
        return self._at(_Instant.lagrangian, t, x, velocity)

    def momentum(self, t: Scalar, x: PyTree, velocity: PyTree) -> PyTree:
        r"""The Legendre transform $P = e^\gamma (\nabla h(Z) - \nabla h(X))$.

        In the gauge it is $e^\gamma \nabla h(Z)$. On a set without interior, such as the simplex,
        only its part along the set has a meaning.
        """
        return self._at(_Instant.momentum, t, x, velocity)

    def velocity(self, t: Scalar, x: PyTree, momentum: PyTree) -> PyTree:
        """The inverse of `momentum`."""
        return self._at(_Instant.velocity, t, x, momentum)

    def hamiltonian(self, t: Scalar, x: PyTree, momentum: PyTree) -> Array:
        r"""$\langle P, \dot X \rangle - L = e^{\alpha + \gamma} (D_h(X, Z) + e^\beta f(X))$.

        In the gauge it is lower by $e^{\alpha + \gamma} h(X)$.
        """
        return self._at(_Instant.hamiltonian, t, x, momentum)

    def acceleration(self, t: Scalar, x: PyTree, velocity: PyTree) -> PyTree:
        r"""The $\ddot X$ of the Euler-Lagrange equation that `solve` integrates."""
        return self._at(_Instant.acceleration, t, x, velocity)

    def energy(self, t: Scalar, x: PyTree, velocity: PyTree, minimizer: PyTree) -> Array:
        r"""$D_h(x^*, Z) + e^\beta (f(X) - f(x^*))$.

        It never rises along the flow of a convex objective under ideal scaling.
        """
        return self._at(_Instant.energy, t, x, velocity, minimizer)

    def energy_along(self, solution: Solution, minimizer: PyTree) -> Array:
        """The `energy` at each time of a solution from `solve` or `leapfrog`."""
        if not isinstance(solution, Solution) or solution.mirror is None:
            raise TypeError("The energy is defined only for a solution from solve or leapfrog.")
        if solution.ts.ndim != 1:
            raise ValueError("The solution is a batch. Call energy_along inside the same vmap.")
        rows = split_start(solution.x), split_start(solution.mirror)
        return _energies(self, solution.ts, *rows, split_start(minimizer))

    def action(
        self, path: Callable[[Array], PyTree], t0: Scalar, t1: Scalar, *, panels: int = 64
    ) -> Array:
        """The integral of the Lagrangian along `path(t)`, a JAX function, from `t0` to `t1`.

        Each of the `panels` equal parts gets an 8-point Gauss rule, which is accurate to rounding
        for a smooth path with at most one oscillation in each. The ends are never evaluated.
        """
        if not callable(path):
            raise TypeError(f"path must be a function of time, but got {type(path).__name__}.")
        check_number("t0", t0, -np.inf)
        check_number("t1", t1, -np.inf)
        return _action(self, path, t0 * 1.0, t1 * 1.0, check_integer("panels", panels, 1, 10**6))

    def _at(self, quantity: Callable[..., PyTree], t: Scalar, *trees: PyTree) -> PyTree:
        check_number("t", t, -np.inf)
        return _evaluate(quantity, self, t * 1.0, *map(split_start, trees))


class _Instant:
    """A system at one time and position. Its methods take packed vectors."""

    def __init__(self, system: System, t: Array, x: Split) -> None:
        self.setting = Setting(system.fun, system.args, system.geometry, x)
        self.x, self.h = self.setting.x, self.setting.geometry
        self.t, self.scaling, self.gauge = t.astype(self.x.dtype), system.scaling, system.gauge
        self.rates = self.scaling.rates(self.t)
        self.damping = jnp.exp(self.scaling.gamma(self.t)).astype(self.x.dtype)

    def _mirror(self, velocity: Array) -> Array:
        return mirror_point(self.rates.averaging, self.x, velocity)

    def _mirror_from(self, momentum: Array) -> Array:
        return self.h.to_primal(momentum / self.damping + self._dual_origin())

    def _dual_origin(self) -> Scalar:
        return 0.0 if self.gauge else self.h.to_dual(self.x)

    def _potential(self) -> Array:
        return self.rates.force * self.setting.objective.fun(self.x)

    def lagrangian(self, velocity: Array) -> Array:
        mirror = self._mirror(velocity)
        kinetic = self.h.value(mirror) if self.gauge else self.h.divergence(mirror, self.x)
        return self.damping * (self.rates.averaging * kinetic - self._potential())

    def hamiltonian(self, momentum: Array) -> Array:
        kinetic = self.h.divergence(self.x, self._mirror_from(momentum))
        kinetic -= self.h.value(self.x) if self.gauge else 0
        return self.damping * (self.rates.averaging * kinetic + self._potential())

    def momentum(self, velocity: Array) -> PyTree:
        dual = self.h.to_dual(self._mirror(velocity))
        return self.setting.layout.restore(self.damping * (dual - self._dual_origin()))

    def velocity(self, momentum: Array) -> PyTree:
        lead = self._mirror_from(momentum) - self.x
        return self.setting.layout.restore(self.rates.averaging * lead)

    def acceleration(self, velocity: Array) -> PyTree:
        dual = self.h.to_dual(self._mirror(velocity))
        pull = dual_field(self.setting, self.rates, self.x, dual)[1]
        drift = jax.jvp(self.h.to_primal, (dual,), (pull,))[1]
        growth = derivative(self.scaling.alpha, self.t)
        change = growth * velocity + self.rates.averaging * (drift - velocity)
        return self.setting.layout.restore(change)

    def energy(self, velocity: Array, minimizer: Array) -> Array:
        return self.energy_from(self._mirror(velocity), minimizer)

    def energy_from(self, mirror: Array, minimizer: Array) -> Array:
        gap = self.setting.objective.fun(self.x) - self.setting.objective.fun(minimizer)
        return self.h.divergence(minimizer, mirror) + self.scaling.clock(self.t) ** 2 * gap


@compiled
def _evaluate(
    quantity: Callable[..., PyTree], system: System, t: Array, x: Split, *others: Split
) -> PyTree:
    instant = _Instant(system, t, x)
    return quantity(instant, *map(instant.setting.pack, others))


@compiled
def _energies(system: System, ts: Array, x: Split, mirror: Split, minimizer: Split) -> Array:
    # From the mirror points themselves: rebuilt from velocities, they could round out of the set.
    def energy(index: Array) -> Array:
        here, ahead = (
            ([a[index] if eqx.is_inexact_array(a) else a for a in arrays], skeleton)
            for arrays, skeleton in (x, mirror)
        )
        return _evaluate(_Instant.energy_from, system, ts[index], here, ahead, minimizer)

    return lax.map(energy, jnp.arange(ts.size))


@compiled
def _action(
    system: System, path: Callable[[Array], PyTree], t0: Array, t1: Array, panels: int
) -> Array:
    def integrand(share: Array) -> Array:
        t = t0 + share * (t1 - t0)
        return system.lagrangian(t, *jax.jvp(path, (t,), (jnp.ones_like(t),)))

    nodes, weights = np.polynomial.legendre.leggauss(_NODES_PER_PANEL)
    shares = (np.arange(panels)[:, None] + (nodes + 1) / 2) / panels
    values = lax.map(jax.vmap(integrand), jnp.asarray(shares, jnp.result_type(t0, t1)))
    return (t1 - t0) / (2 * panels) * jnp.sum(values * weights.astype(values.dtype))
