"""Second derivatives of functions of a spectrum, against differences."""

from functools import partial

import jax
import jax.numpy as jnp
import numpy as np
import pytest
from jax.test_util import check_grads

from jax_accel import spectral


def cubed(values):
    return values**3, 3 * values**2


@pytest.mark.parametrize(
    ("function", "shape"),
    [
        (partial(spectral.map_eigenvalues, cubed), (3, 3)),
        (partial(spectral.shrink_singular_values, threshold=np.ones(1)), (4, 3)),
        (spectral.singular_values, (2, 3)),
    ],
    ids=["eigenvalues", "shrinking", "singular values"],
)
def test_a_hessian_of_a_complex_spectral_function_matches_differences(function, shape):
    parts = np.random.default_rng(0).normal(size=(2, *shape))

    def total(parts):
        return jnp.sum(jnp.cos(1 + function(parts[0] + 1j * parts[1]) / 10).real)

    check_grads(jax.jit(jax.grad(total)), (parts,), order=1, atol=1e-6, rtol=1e-6)
    assert jax.eval_shape(jax.hessian(total), parts).shape == 2 * parts.shape
