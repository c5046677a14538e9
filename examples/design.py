"""D-optimal design: where to measure, so that a cubic's coefficients are pinned down best."""

import jax
import jax.numpy as jnp
import numpy as np

import jax_accel as ja

jax.config.update("jax_enable_x64", True)


def negative_log_det(weights, features):
    information = features.T * weights @ features
    return -2 * jnp.sum(jnp.log(jnp.diag(jnp.linalg.cholesky(information))))


sites = np.linspace(-1, 1, 41)

result = ja.minimize(
    negative_log_det, np.ones(sites.size), np.vander(sites, 4), geometry=ja.geometry.Simplex()
)

assert result.success
# On the whole interval, the optimum puts a quarter of the effort at each of ±1 and ±0.447.
for site, weight in zip(sites[result.x > 0], result.x[result.x > 0], strict=True):
    print(f"{weight:.1%} of the measurements at {site:+.2f}")
