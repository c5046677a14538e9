import math

import jax
import jax.numpy as jnp
import numpy as np
import pytest

import jax_accel as ja


@pytest.mark.parametrize("degree", range(6))
def test_polynomial_of_an_exponential_is_its_series(degree):
    x, y = {"u": jnp.array([0.1, -0.2]), "v": 0.3}, {"u": jnp.array([0.5, 0.4]), "v": -0.1}

    def linear(p):
        return p["u"] @ jnp.array([1.0, 2]) - p["v"]

    value = jax.jit(ja.taylor(lambda p: jnp.exp(linear(p)), x, degree))(y)

    series = sum((linear(y) - linear(x)) ** j / math.factorial(j) for j in range(degree + 1))
    assert value == pytest.approx(float(jnp.exp(linear(x)) * series), rel=1e-13)


def test_a_cubic_is_its_own_model_with_the_same_gradient():
    def cubic(x):
        return x[0] * x[1] * x[2] + x[0] ** 3 - x[1] ** 2

    points = np.random.default_rng(0).normal(size=(4, 3))

    model = jax.jit(jax.vmap(jax.value_and_grad(ja.taylor(cubic, jnp.ones(3), 3))))(points)

    for actual, expected in zip(model, jax.vmap(jax.value_and_grad(cubic))(points), strict=True):
        np.testing.assert_allclose(actual, expected, atol=1e-13)


def test_no_tensor_is_formed():
    x = jnp.zeros(1_000_000)

    value = jax.jit(lambda y: ja.taylor(lambda x: jnp.mean(jnp.exp(x)), 0 * y, 4)(y))(x + 1)

    assert value == pytest.approx(1 + 1 + 1 / 2 + 1 / 6 + 1 / 24)


def test_bad_input_names_its_cause():
    with pytest.raises(ValueError, match="degree must be from 0"):
        ja.taylor(jnp.sum, jnp.ones(2), -1)
    with pytest.raises(ValueError, match="must return a scalar"):
        ja.taylor(jnp.exp, jnp.ones(2), 2)
    with pytest.raises(ValueError, match=r"shape \(2,\)"):
        ja.taylor(jnp.sum, jnp.ones(2), 2)(jnp.ones(3))
