"""The constant mix of assets that grows wealth fastest, with a certificate that it does."""

import jax
import jax.numpy as jnp
import numpy as np

import jax_accel as ja

jax.config.update("jax_enable_x64", True)


def negative_growth(weights, relatives):
    return -jnp.mean(jnp.log(relatives @ weights))


# Each row is a day: every asset's closing price over that of the day before.
rng = np.random.default_rng(0)
relatives = rng.lognormal(2e-4, np.linspace(0.01, 0.05, 12), size=(2500, 12))

result = ja.minimize(negative_growth, np.ones(12), relatives, geometry=ja.geometry.Simplex())

assert result.success
print("weights:", result.x.round(3))
print(f"wealth grows {np.exp(-2500 * result.fun):.1f}-fold")
print(f"the best single asset grows {relatives.prod(axis=0).max():.1f}-fold")
print(f"no mix has a daily growth rate that is higher by {result.gap:.0e}")
