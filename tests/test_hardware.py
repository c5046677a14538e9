"""The choices made for one kind of device give right answers on any."""

import jax
import jax.numpy as jnp
import numpy as np
import pytest

import jax_accel as ja
from jax_accel.branching import when
from jax_accel.transformations.kronecker import Factor, refresh


@pytest.mark.parametrize("backend", ["cpu", "gpu"], indirect=True)
@pytest.mark.usefixtures("backend")
def test_rare_work_runs_only_if_some_lane_needs_it():
    calls = []

    def double(x):
        jax.debug.callback(lambda: calls.append(None))
        return 2 * x

    run = jax.jit(jax.vmap(lambda x: when(x > 0, double, x)))

    np.testing.assert_array_equal(run(jnp.array([-1, -2])), [-1, -2])
    jax.effects_barrier()
    assert not calls
    np.testing.assert_array_equal(run(jnp.array([-1, 2])), [-1, 4])
    jax.effects_barrier()
    assert calls


@pytest.mark.parametrize("backend", ["gpu"], indirect=True)
@pytest.mark.usefixtures("backend")
@pytest.mark.thorough
def test_a_batch_planned_for_a_gpu_is_solved():
    rng = np.random.default_rng(0)
    roots, best = rng.normal(size=(3, 120, 80)), rng.normal(size=(3, 80))

    def solve(root, best):
        return ja.minimize(lambda x: jnp.sum(jnp.hypot(1, root @ (x - best))), jnp.zeros(80))

    result = jax.vmap(solve)(roots, best)

    assert np.all(result.success)
    np.testing.assert_allclose(result.x, best, atol=1e-12)


@pytest.mark.parametrize("backend", ["cpu", "gpu"], indirect=True)
@pytest.mark.usefixtures("backend")
def test_each_covariance_gets_its_own_eigenvectors():
    rng = np.random.default_rng(0)
    roots = [[rng.normal(size=(n, n)) for n in sizes] for sizes in ([3, 5], [], [5], [3, 3])]
    old = [tuple(Factor(root @ root.T, np.eye(len(root))) for root in owned) for owned in roots]

    new = jax.jit(lambda factors: refresh(factors))(old)

    assert list(map(len, new)) == [2, 0, 1, 2]
    for (covariance, _), (_, basis) in zip(sum(old, ()), sum(new, ()), strict=True):
        spectrum = np.diag(np.linalg.eigvalsh(covariance))
        np.testing.assert_allclose(basis.T @ covariance @ basis, spectrum, atol=1e-12)
