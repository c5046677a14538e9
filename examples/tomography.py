"""The most likely state of two qubits, given counts from measurements in random bases."""

import jax
import jax.numpy as jnp
import numpy as np

import jax_accel as ja

jax.config.update("jax_enable_x64", True)


def probabilities(state, outcomes):
    return jnp.real(jnp.einsum("ki,ij,kj->k", outcomes.conj(), state, outcomes))


def negative_log_likelihood(state, outcomes, counts):
    return -counts @ jnp.log(probabilities(state, outcomes))


rng = np.random.default_rng(0)
bases = np.linalg.qr(rng.normal(size=(20, 4, 4)) + 1j * rng.normal(size=(20, 4, 4))).Q
outcomes = bases.reshape(-1, 4)
bell = np.array([1, 0, 0, 1j]) / np.sqrt(2)
counts = rng.poisson(1000 * np.abs(outcomes.conj() @ bell) ** 2)

start = np.eye(4, dtype=complex) / 4
geometry = ja.geometry.Spectraplex()
result = ja.minimize(negative_log_likelihood, start, (outcomes, counts), geometry=geometry)

assert result.success
print("eigenvalues:", np.abs(np.linalg.eigvalsh(result.x)).round(4))
print(f"fidelity with the true state: {np.real(bell.conj() @ result.x @ bell):.4f}")
