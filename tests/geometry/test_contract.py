"""One set of facts, over every geometry."""

import chex
import jax
import jax.numpy as jnp
import numpy as np
import optax
import pytest
from hypothesis import given
from hypothesis import strategies as st

from jax_accel.geometry import Euclidean, Power, Simplex

seeds = st.integers(0, 2**32 - 1)
every_geometry = pytest.mark.parametrize(
    "h",
    [Euclidean(), Power(2), Power(3), Power(4.5, {"a": np.ones(3), "b": np.eye(2)}), Simplex()],
    ids=["euclidean", "power2", "power3", "centered", "simplex"],
)


def points(h, seed, count):
    rng = np.random.default_rng(seed)
    duals = [{"a": rng.normal(size=3), "b": rng.normal(size=(2, 2))} for _ in range(count)]
    return [h.to_primal(jax.tree.map(jnp.asarray, w)) for w in duals]


@every_geometry
@given(seeds)
def test_mirror_map_is_inverted(h, seed):
    [x] = points(h, seed, 1)

    chex.assert_trees_all_close(h.to_primal(h.recenter(h.to_dual(x))), x, rtol=1e-10)


@every_geometry
@given(seeds)
def test_divergence_is_the_gap_to_the_potentials_tangent(h, seed):
    x, y = points(h, seed, 2)

    tangent = sum(jax.jvp(h.value, (y,), (optax.tree.sub(x, y),)))

    np.testing.assert_allclose(h.divergence(x, y), h.value(x) - tangent, rtol=1e-9)


@every_geometry
@given(seeds)
def test_divergence_obeys_three_point_identity(h, seed):
    x, y, z = points(h, seed, 3)

    detour = h.divergence(x, y) + h.divergence(y, z) - h.divergence(x, z)

    turn = optax.tree.sub(h.to_dual(z), h.to_dual(y))
    np.testing.assert_allclose(detour, optax.tree.vdot(turn, optax.tree.sub(x, y)), atol=1e-11)


@every_geometry
@given(seeds)
def test_potential_is_uniformly_convex_of_its_degree(h, seed):
    x, y = points(h, seed, 2)

    least = optax.tree.norm(optax.tree.sub(x, y)) ** h.degree / h.degree

    assert h.divergence(x, y) >= least * (1 - 1e-12)


def test_power_maps_its_center_to_zero_and_back():
    h = Power(3, jnp.ones(2))

    np.testing.assert_array_equal(h.to_dual(jnp.ones(2)), 0)
    np.testing.assert_array_equal(h.to_primal(jnp.zeros(2)), 1)


def test_power_below_two_is_refused():
    with pytest.raises(ValueError, match="at least 2"):
        Power(1.5)


def test_simplex_projection_keeps_its_sum_for_large_inputs():
    projected = Simplex().project(jnp.array([1e5 + 0.5, 1e5, 0], jnp.float32))

    np.testing.assert_array_equal(projected, [0.75, 0.25, 0])


@pytest.mark.parametrize("start", [[1.0, 0, 0], [5.0, -2, 0.3], [0.0, 0, 0]])
def test_simplex_repairs_a_start_to_its_interior(start):
    repaired = Simplex().repair(jnp.array(start))

    assert np.all(repaired > 0)
    assert np.sum(repaired) == pytest.approx(1, abs=1e-15)
