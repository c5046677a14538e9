"""The optimizers that the training benchmark compares, and the settings searched for each."""

from collections.abc import Callable
from typing import NamedTuple

import jax
import jax.numpy as jnp
import optax
from optax.contrib import MuonDimensionNumbers

import jax_accel as ja


class Contender(NamedTuple):
    make: Callable  # (steps, rate, **settings) -> transformation; all but `steps` are traced
    result: Callable  # (state, params) -> the parameters to evaluate
    settings: dict  # each setting's candidates in order; the search starts in the middle


def _warm(steps, rate, warmup):
    """Optax's own schedules need the length of the warm-up at compile time."""
    return lambda count: rate * jnp.minimum((count + 1) / (warmup * steps), 1)


def _warm_cosine(steps, rate, warmup):
    def schedule(count):
        progress = jnp.maximum(count / steps - warmup, 0) / (1 - warmup)
        return _warm(steps, rate, warmup)(count) * (1 + jnp.cos(jnp.pi * progress)) / 2

    return schedule


def _adam(steps, rate, warmup, b1, b2):
    return optax.adam(_warm_cosine(steps, rate, warmup), b1, b2)


def _kernels_as_matrices(params):
    """Muon by default leaves convolutions and attention to Adam, and takes the embeddings."""

    def leaf(path, x):
        *_, layer, name = (entry.key for entry in path)
        if name != "kernel":
            return None
        inputs = 1 if layer in ("query", "key", "value") else x.ndim - 1
        return MuonDimensionNumbers(tuple(range(inputs)), tuple(range(inputs, x.ndim)))

    return jax.tree.map_with_path(leaf, params)


def _muon(steps, rate, warmup, beta, adam_rate):
    return optax.contrib.muon(
        _warm_cosine(steps, rate, warmup),
        beta=beta,
        adam_learning_rate=_warm_cosine(steps, adam_rate, warmup),
        muon_weight_dimension_numbers=_kernels_as_matrices,
        consistent_rms=0.2,
    )


def _schedule_free(steps, rate, warmup, b1, b2):
    return optax.contrib.schedule_free_adamw(_warm(steps, rate, warmup), b1=b1, b2=b2)


def _ours(**options):
    return Contender(
        lambda _, rate: ja.adaptive_mirror_descent(rate, **options), ja.eval_params, {}
    )


RATES = [0.02 * 2 ** (n / 2) for n in range(-20, 21)]
_WARMUP = 0.001, 0.005, 0.015, 0.05, 0.15, 0.4, 0.7
_B1 = 0.01, 0.3, 0.6, 0.8, 0.9, 0.95, 0.98, 0.99, 0.995
_B2 = 0.6, 0.8, 0.9, 0.95, 0.99, 0.999, 0.9999

PEERS = {
    "adam": Contender(_adam, lambda _, params: params, {"b2": _B2, "b1": _B1, "warmup": _WARMUP}),
    "muon": Contender(
        _muon,
        lambda _, params: params,
        {"adam_rate": RATES[::2], "beta": _B1, "warmup": _WARMUP},
    ),
    "schedule_free_adamw": Contender(
        _schedule_free,
        optax.contrib.schedule_free_eval_params,
        {"b2": _B2, "b1": _B1, "warmup": _WARMUP},
    ),
}
OURS = {"kronecker": _ours(), "diagonal": _ours(metric="diagonal")}
