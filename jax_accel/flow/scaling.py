"""The functions of time (α, β, γ) that pick one Lagrangian from the family."""

import abc
from collections.abc import Callable
from typing import NamedTuple

import equinox as eqx
import jax
import jax.numpy as jnp
from jax import Array, lax
from jax.typing import ArrayLike

from jax_accel.numerics import epsilon
from jax_accel.types import Scalar
from jax_accel.validation import check_number

OfTime = Callable[[Array], Scalar]


class Rates(NamedTuple):
    """The coefficients of the equations of motion."""

    averaging: Array  # exp(α)
    force: Array  # exp(α + β)
    slip: Array | None  # exp(α) - γ', or None where that is known to vanish


def derivative(function: Callable[[Array], Array], t: Array) -> Array:
    return jax.jvp(function, (t,), (jnp.ones_like(t),))[1]


def zero_at(singular: Array, function: Callable[[Array], Array], t: Array) -> Array:
    """`function(t)`, or zero if `singular`. The singularity stays out of derivatives too."""
    return jnp.where(singular, 0, function(jnp.where(singular, t + 2**-10, t)))


class Scaling(eqx.Module):
    r"""Functions $\alpha$, $\beta$ and $\gamma$ of a scalar time."""

    @abc.abstractmethod
    def alpha(self, t: Array) -> Array:
        """The logarithm of the rate at which the position follows the mirror point."""

    @abc.abstractmethod
    def beta(self, t: Array) -> Array:
        r"""The logarithm of the objective's weight. The guaranteed rate is $e^{-\beta}$."""

    @abc.abstractmethod
    def gamma(self, t: Array) -> Array:
        """The logarithm of the damping factor."""

    @property
    def tight(self) -> bool:
        r"""Whether $\dot\beta = \dot\gamma = e^\alpha$ by construction.

        All such scalings trace the same curves, and differ only in their `clock`.
        """
        return False

    def clock(self, t: Array) -> Array:
        r"""$e^{\beta / 2}$: for a tight scaling, the matching time of `polynomial(2, 1)`."""
        origin = lax.stop_gradient(self.beta(t)) == -jnp.inf
        return zero_at(origin, lambda t: jnp.exp(self.beta(t) / 2), t).astype(t.dtype)

    def rates(self, t: Array) -> Rates:
        alpha = self.alpha(t)
        averaging = jnp.exp(alpha)
        slip = None if self.tight else averaging - derivative(self.gamma, t)
        rates = Rates(averaging, jnp.exp(alpha + self.beta(t)), slip)
        return jax.tree.map(lambda rate: rate.astype(t.dtype), rates)

    def is_ideal(self, ts: ArrayLike) -> Array:
        r"""Whether $\dot\gamma = e^\alpha$ and $\dot\beta \le e^\alpha$ at all of `ts`.

        Rounding errors are allowed for, and so is a singularity at time 0.
        """

        def holds(t: Array) -> Array:
            rate = jnp.exp(self.alpha(t))
            margin = epsilon(t) ** 0.7 * rate
            damped = jnp.abs(derivative(self.gamma, t) - rate) <= margin
            bounded = derivative(self.beta, t) <= rate + margin
            return jnp.where(jnp.isfinite(rate), damped & bounded, t == 0)

        return jnp.all(jax.vmap(holds)(jnp.ravel(jnp.asarray(ts) * 1.0)))

    def dilate(self, tau: OfTime) -> "Scaling":
        r"""The scaling whose flow at time $t$ is where this one's is at time $\tau(t)$.

        `tau` must increase. The result has $\alpha(\tau) + \log\dot\tau$, $\beta(\tau)$ and
        $\gamma(\tau)$, and is ideal if this scaling is.
        """
        return _Dilated(self, _of_time("tau", tau))


class _Polynomial(Scaling):
    p: Scalar
    C: Scalar

    @property
    def tight(self) -> bool:
        return True

    def alpha(self, t: Array) -> Array:
        return jnp.log(self.p) - jnp.log(t)

    def beta(self, t: Array) -> Array:
        return self.gamma(t) + jnp.log(self.C)

    def gamma(self, t: Array) -> Array:
        return self.p * jnp.log(t)


class _Exponential(Scaling):
    c: Scalar

    @property
    def tight(self) -> bool:
        return True

    def alpha(self, t: Array) -> Array:
        return jnp.log(self.c) + jnp.zeros_like(t)

    def beta(self, t: Array) -> Array:
        return self.gamma(t)

    def gamma(self, t: Array) -> Array:
        return self.c * jnp.asarray(t)


class _Custom(Scaling):
    functions: tuple[OfTime, OfTime, OfTime]

    def alpha(self, t: Array) -> Array:
        return _scalar("alpha", self.functions[0], t)

    def beta(self, t: Array) -> Array:
        return _scalar("beta", self.functions[1], t)

    def gamma(self, t: Array) -> Array:
        return _scalar("gamma", self.functions[2], t)


class _Dilated(Scaling):
    base: Scaling
    tau: OfTime

    @property
    def tight(self) -> bool:
        return self.base.tight

    def _time(self, t: Array) -> Array:
        return _scalar("tau", self.tau, t)

    def alpha(self, t: Array) -> Array:
        speed = derivative(self._time, jnp.asarray(t) * 1.0)
        return self.base.alpha(self._time(t)) + jnp.log(speed)

    def beta(self, t: Array) -> Array:
        return self.base.beta(self._time(t))

    def gamma(self, t: Array) -> Array:
        return self.base.gamma(self._time(t))


def _of_time(name: str, function: OfTime) -> OfTime:
    """`function` as a pytree, so that the scaling can be an argument of `jit`."""
    if not callable(function):
        raise TypeError(f"{name} must be a function of time, but got {function!r}.")
    return jax.tree_util.Partial(function) if jax.tree_util.all_leaves([function]) else function


def _scalar(name: str, function: OfTime, t: Array) -> Array:
    value = jnp.asarray(function(t)) * 1.0
    if value.shape not in ((), jnp.shape(t)):
        raise ValueError(f"{name}(t) must be a scalar, but has shape {value.shape}.")
    return value


def polynomial(p: Scalar, C: Scalar = 1.0) -> Scaling:
    r"""$\alpha = \log(p / t)$, $\beta = \log(C t^p)$, $\gamma = p \log t$, for any real $p > 0$.

    From rest at time 0, $f(X_t) - f^* \le D_h(x^*, x_0) / (C t^p)$ for a convex $f$.
    """
    check_number("p", p)
    check_number("C", C)
    return _Polynomial(p * 1.0, C * 1.0)


def exponential(c: Scalar) -> Scaling:
    r"""$\alpha = \log c$, $\beta = \gamma = c t$, which gives the rate $e^{-c t}$."""
    check_number("c", c)
    return _Exponential(c * 1.0)


def custom(alpha: OfTime, beta: OfTime, gamma: OfTime) -> Scaling:
    """A scaling from three JAX functions of a scalar time. It need not be ideal.

    >>> import jax.numpy as jnp, jax_accel as ja
    >>> heavy_ball = ja.flow.custom(lambda t: 0.0, lambda t: 0.0, lambda t: t / 2)
    >>> bool(heavy_ball.is_ideal(jnp.linspace(0, 5, 20)))
    False
    """
    return _Custom((_of_time("alpha", alpha), _of_time("beta", beta), _of_time("gamma", gamma)))


def check_scaling(scaling: object) -> None:
    if not isinstance(scaling, Scaling):
        raise TypeError(
            f"scaling must come from a call like jax_accel.flow.polynomial(2, 1), not {scaling!r}."
        )
