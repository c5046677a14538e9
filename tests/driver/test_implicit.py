"""Derivatives through a solve."""

import jax
import jax.numpy as jnp
import numpy as np
import pytest

import jax_accel as ja


def test_both_modes_and_second_order_through_args_and_a_closure():
    def solve(t):
        u = t / 2  # closed over
        result = ja.minimize(lambda x, v: ((x - 1) ** 2 + (u + v) * x**2) / 2, 0.0, t / 2)
        return jnp.stack([result.x, result.fun])

    def exact(t):
        return jnp.stack([1 / (1 + t), t / (1 + t) / 2])

    def derivatives(f):
        def first(t):
            return (jax.jacrev(f)(t),) * 2

        return jax.jit(jax.vmap(jax.jacfwd(first, has_aux=True)))(jnp.array([1.0, 3]))

    np.testing.assert_allclose(derivatives(solve), derivatives(exact), rtol=1e-12)


@pytest.mark.thorough
def test_reverse_over_forward_on_a_nonquadratic_objective():
    def solve(t):
        return ja.minimize(lambda x: jnp.exp(x) - t * x, 0.0).x

    first, second = jax.jit(jax.value_and_grad(jax.jacfwd(solve)))(2.0)

    np.testing.assert_allclose([first, second], [1 / 2, -1 / 4], rtol=1e-12)


@pytest.mark.parametrize(("size", "dtype"), [(20, np.float32), (400, np.float64)])
def test_ill_conditioned_ridge_matches_its_closed_form(size, dtype):
    rng = np.random.default_rng(0)
    basis = np.linalg.qr(rng.normal(size=(size, size)))[0]
    features, targets = np.geomspace(1, 2000**-0.5, size)[:, None] * basis, rng.normal(size=size)

    def solve(ridge, features, targets):
        def fun(w):
            return jnp.sum((features @ w - targets) ** 2) + ridge * w @ w

        return jnp.sum(ja.minimize(fun, jnp.zeros(size, dtype)).x ** 2)

    def exact(ridge, features, targets):
        normal = features.T @ features + ridge * np.eye(size)
        return jnp.sum(jnp.linalg.solve(normal, features.T @ targets) ** 2)

    actual = jax.jit(jax.grad(solve, (0, 2)))(*map(dtype, (1e-5, features, targets)))

    for got, expected in zip(actual, jax.grad(exact, (0, 2))(1e-5, features, targets), strict=True):
        assert np.linalg.norm(got - expected) <= 2e4 * np.finfo(dtype).eps * np.linalg.norm(
            expected
        )


def test_failures_give_nan_in_their_own_lane_only():
    def solve(t, kind):
        def fun(x):
            regular, duplicate = jnp.sum((x - t) ** 2), (x[0] + x[1] - t) ** 2
            return jnp.select(
                [kind == 0, kind == 1], [regular, duplicate], x[0] ** 2 + t * jnp.exp(x[1])
            )

        result = ja.minimize(fun, jnp.zeros(2))
        return jnp.stack([result.x[0], result.x.sum(), result.fun])

    jacobian = jax.jit(jax.jacrev(jax.vmap(solve)))(jnp.ones(3), jnp.arange(3))

    regular, singular, unbounded = (jacobian[lane, :, lane] for lane in range(3))
    np.testing.assert_allclose(regular, [1, 2, 0], atol=1e-12)
    # One of two duplicate variables has no derivative, but their sum has.
    np.testing.assert_allclose(singular, [np.nan, 1, 0], atol=1e-12)
    assert np.all(np.isnan(unbounded))
    np.testing.assert_array_equal(jacobian[0, :, 1:], 0)


@pytest.mark.thorough
def test_simplex_solution_and_its_derivative_on_the_active_face():
    def solve(center, start):
        result = ja.minimize(
            lambda w: jnp.sum((w - center) ** 2) / 2, start, geometry=ja.geometry.Simplex()
        )
        return result.x[0], result

    run = jax.jit(jax.grad(solve, has_aux=True))
    for start in np.ones(3) / 3, np.array([0, 0, 1.0]), np.array([9, -4, 2.0]):
        grad, result = run(jnp.array([0.8, 0.5, -1]), start)

        assert result.success
        np.testing.assert_allclose(result.x, [0.65, 0.35, 0], atol=1e-10)
        np.testing.assert_allclose(grad, [0.5, -0.5, 0], atol=1e-12)

    grad, vertex = run(jnp.array([3, 0.5, -1]), np.ones(3) / 3)
    assert vertex.success
    np.testing.assert_array_equal([vertex.x, grad], [[1, 0, 0], [0, 0, 0]])


@pytest.mark.thorough
def test_derivatives_on_a_simplex_survive_rounding_across_the_face():
    def solve(pull, hessian, best, weights):
        def fun(x):
            return (x - best) @ hessian @ (x - best) / 2 + pull @ x

        return weights @ ja.minimize(fun, np.ones(8) / 8, geometry=ja.geometry.Simplex()).x

    run = jax.jit(jax.grad(solve))
    for seed in range(40):
        rng = np.random.default_rng(seed)
        basis, free = np.linalg.qr(rng.normal(size=(8, 8)))[0], np.arange(8) <= seed % 8
        hessian, weights = basis * np.geomspace(0.1, 1e-6, 8) @ basis.T, rng.normal(size=8)
        best = free * rng.uniform(0.1, 1, 8)
        face = np.eye(8)[:, free][:, 1:] - np.eye(8)[:, :1]
        expected = -face @ np.linalg.solve(face.T @ hessian @ face, face.T @ weights)

        actual = run(~free + rng.normal(), hessian, best / best.sum(), weights)

        np.testing.assert_allclose(actual, expected, atol=1e-8 * max(*np.abs(expected), 1))
