"""The Euler-Lagrange equation in its dual form, which needs no Hessian of the potential."""

import jax.numpy as jnp
from jax import Array

from jax_accel.flow.scaling import Rates
from jax_accel.flow.setting import Setting


def dual_field(setting: Setting, rates: Rates, x: Array, dual: Array) -> tuple[Array, Array]:
    r"""$\dot X = e^\alpha (Z - X)$, and $\dot W$ for $W = \nabla h(Z)$."""
    pull = -rates.force * setting.objective.gradient(x)
    if rates.slip is not None:
        pull += rates.slip * (dual - setting.geometry.to_dual(x))
    return rates.averaging * (setting.geometry.to_primal(dual) - x), pull


def mirror_point(averaging: Array, x: Array, velocity: Array) -> Array:
    r"""$Z = X + e^{-\alpha} \dot X$, which at rest is $X$ even where $\alpha$ is singular."""
    regular = (averaging > 0) & jnp.isfinite(averaging)
    return x + velocity / jnp.where(regular, averaging, jnp.where(velocity == 0, 1, jnp.nan))
