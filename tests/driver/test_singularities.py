"""Objectives that change abruptly within the distance that rounding leaves open."""

import jax
import jax.numpy as jnp
import numpy as np
import pytest

import jax_accel as ja
from tests.problems import float32_first

# Functions of the distance z from a tilted line. The first four fall without bound towards it.
WELLS = {
    "logarithm": lambda z: jnp.log(z) / 20 + z**2,
    "logarithm on both sides": lambda z: jnp.log(z**2) / 6 + z**2,
    "inverse root": lambda z: z**2 - 1 / jnp.sqrt(z),
    "gravity": lambda z: z**2 - 1 / abs(z),
}
# These are least at |z| = 1.
PEAKS = {
    "pole": lambda z: z**2 + z**-2,
    "logarithm of a determinant": lambda z: z**2 - jnp.log(z**2),
    "root": lambda z: abs(z) - 2 * jnp.sqrt(abs(z)),
}
PROFILES = WELLS | PEAKS


def tilted(x, index, normal, offset, scale):
    across = jax.lax.switch(index, list(PROFILES.values()), normal @ x[:2] - offset)
    return scale * (across + (x[0] - x[1] - 0.3) ** 2 + (x[2] - x[1] / 4) ** 2)


def solves(name, dtype):
    """Results, each with its z, from starts between a few last digits and 1 from the line."""
    for seed in range(100):
        rng = np.random.default_rng(seed)
        normal, start = rng.uniform(0.5, 2, 2), rng.normal(size=3) + rng.choice([0, 3, 30])
        if seed % 2:
            start[1:] = (start[0] - 0.3) * np.array([1, 1 / 4])
        normal, start = normal.astype(dtype), start.astype(dtype)
        nearest = 8 * np.finfo(dtype).eps * (1 + abs(start).sum())
        offset = dtype(normal @ start[:2] - nearest ** rng.random())
        args = np.int32(list(PROFILES).index(name)), normal, offset, dtype(10 ** rng.uniform(-3, 3))
        result = ja.minimize(tilted, start, args, max_steps=1000)
        yield result, normal @ np.asarray(result.x[:2]) - offset


@float32_first
@pytest.mark.parametrize("name", WELLS)
def test_a_fall_into_a_singularity_is_no_success(name, dtype):
    assert not any(result.success for result, _ in solves(name, dtype))


@float32_first
@pytest.mark.parametrize("name", PEAKS)
def test_a_start_beside_a_singularity_is_left(name, dtype):
    for result, distance in solves(name, dtype):
        assert result.success
        # The documented tolerance, in two variables that count at most twice each.
        assert abs(abs(distance) - 1) < 4 * np.finfo(dtype).eps ** (2 / 3) * abs(result.x).max()


@pytest.mark.thorough
def test_a_likelihood_that_is_unbounded_at_the_edge_of_its_support_is_no_success():
    def generalized_pareto(p, sample):
        return jnp.mean(jnp.log(p[0]) + (1 + 1 / p[1]) * jnp.log1p(p[1] * sample / p[0]))

    rng, successes = np.random.default_rng(0), 0
    for _ in range(100):
        sample = rng.beta(1, 2, 15)
        result = ja.minimize(generalized_pareto, np.array([sample.max(), -0.9]), sample)

        # Below a shape of -1, the density of the largest value has no bound.
        assert result.success == (result.x[1] > -1)
        successes += int(result.success)
    assert 20 < successes < 100


@pytest.mark.thorough
def test_a_ravine_that_falls_for_ever_is_no_success_once_rounding_blurs_it():
    def ravine(x, normal):
        return jnp.cosh(normal @ x - 1) - jnp.abs(x[0]) ** 3

    rng = np.random.default_rng(0)
    for start, normal in rng.normal(size=(100, 2, 2)).astype(np.float32):
        assert not ja.minimize(ravine, start, normal, max_steps=1000).success, start
