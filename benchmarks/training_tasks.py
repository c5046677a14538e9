"""Small training tasks, on data that is generated or that ships with Python or scikit-learn."""

from collections.abc import Callable
from pydoc_data.topics import topics
from typing import NamedTuple

import flax.linen as nn
import jax
import jax.numpy as jnp
import numpy as np
import optax
from sklearn.datasets import load_digits


class Task(NamedTuple):
    """`train` and `held_out` are tuples of arrays with one row per example."""

    init: Callable  # key -> params
    loss: Callable  # (params, *batch) -> scalar
    train: tuple
    held_out: tuple
    batch_size: int
    steps: int


def _task(model, error, train, held_out, batch_size, steps, ridge=0.0):
    def loss(params, inputs, targets):
        mean = jnp.mean(error(model.apply(params, inputs), targets))
        return mean + ridge / 2 * optax.tree.norm(params, squared=True) if ridge else mean

    train, held_out = jax.tree.map(jnp.asarray, (train, held_out))
    init = jax.jit(lambda key: model.init(key, train[0][:1]))
    return Task(init, jax.jit(loss), train, held_out, batch_size, steps)


_cross_entropy = optax.softmax_cross_entropy_with_integer_labels


def _digits(rng):
    """1,400 images for training, and the other 397."""
    data = load_digits()
    order = rng.permutation(len(data.target))
    return [(data.images[rows] / 16, data.target[rows]) for rows in np.split(order, [1400])]


def convex():
    """Ridge softmax regression on the pixels of scikit-learn's digits."""
    parts = [(x.reshape(-1, 64), y) for x, y in _digits(np.random.default_rng(0))]
    return _task(nn.Dense(10), _cross_entropy, *parts, 64, 1000, ridge=1e-4)


def mlp():
    """Two hidden layers of 64 learn a random tanh network from correlated inputs, with noise."""
    rng = np.random.default_rng(0)
    inputs = rng.normal(size=(20_000, 24))
    targets = inputs
    for shape in (24, 32), (32, 32), (32, 8):
        targets = np.tanh(targets @ rng.normal(size=shape) / shape[0] ** 0.5)
    targets = targets / targets.std() + 0.05 * rng.normal(size=targets.shape)
    inputs = inputs * np.geomspace(2, 0.2, 24) @ np.linalg.qr(rng.normal(size=(24, 24)))[0]
    model = nn.Sequential([nn.Dense(64), nn.gelu, nn.Dense(64), nn.gelu, nn.Dense(8)])
    parts = [(inputs[rows], targets[rows]) for rows in (slice(16_000), slice(16_000, None))]
    return _task(model, optax.squared_error, *parts, 64, 1000)


class _ConvNet(nn.Module):
    @nn.compact
    def __call__(self, images):
        x = nn.relu(nn.Conv(8, (3, 3), padding="VALID")(images[..., None]))
        x = nn.relu(nn.Conv(16, (3, 3), 2, padding="VALID")(x))
        return nn.Dense(10)(nn.relu(nn.Dense(32)(x.reshape(len(x), -1))))


def conv():
    """Two convolutions and two dense layers classify noisy digits, placed anywhere in 11 × 11."""
    rng = np.random.default_rng(0)

    def scattered(images, labels, count):
        rows = rng.integers(len(labels), size=count)
        canvas = 0.25 * rng.normal(size=(count, 11, 11))
        for sheet, row, (i, j) in zip(canvas, rows, rng.integers(4, size=(count, 2)), strict=True):
            sheet[i : i + 8, j : j + 8] += images[row]
        return canvas, labels[rows]

    train, held_out = _digits(rng)
    parts = scattered(*train, 30_000), scattered(*held_out, 4000)
    return _task(_ConvNet(), _cross_entropy, *parts, 32, 800)


class _Transformer(nn.Module):
    vocabulary: int
    width: int = 32

    @nn.compact
    def __call__(self, tokens):
        length = tokens.shape[1]
        x = nn.Embed(self.vocabulary, self.width)(tokens)
        x += nn.Embed(length, self.width)(jnp.arange(length))
        for _ in range(2):
            x += nn.MultiHeadAttention(2)(nn.LayerNorm()(x), mask=nn.make_causal_mask(tokens))
            x += nn.Dense(self.width)(nn.relu(nn.Dense(2 * self.width)(nn.LayerNorm()(x))))
        return nn.Dense(self.vocabulary)(nn.LayerNorm()(x))


def transformer():
    """Two blocks of width 32 predict the next character of Python's help topics."""
    text = " ".join(" ".join(topics[name] for name in sorted(topics)).lower().split())
    alphabet, tokens = np.unique(list(text.encode("ascii", "ignore")), return_inverse=True)
    # The topics quote one another, so repeated windows are dropped before the split.
    windows = np.unique(tokens[: len(tokens) // 17 * 17].reshape(-1, 17), axis=0)
    windows = np.random.default_rng(0).permutation(windows)
    parts = [(part[:, :-1], part[:, 1:]) for part in (windows[1000:], windows[:1000])]
    return _task(_Transformer(len(alphabet)), _cross_entropy, *parts, 16, 600)


class _Recurrent(nn.Module):
    @nn.compact
    def __call__(self, inputs):
        return nn.Dense(1)(nn.RNN(nn.GRUCell(24))(inputs[..., None]))[..., 0]


def recurrent():
    """A GRU of width 24 predicts a noisy nonlinear moving average with a delay of 5 (NARMA)."""
    rng = np.random.default_rng(0)
    drive = rng.uniform(0, 0.5, size=(10_000, 20))
    series = np.zeros_like(drive)
    for t in range(1, 20):
        memory = series[:, t - 1] * (0.3 + 0.05 * series[:, max(t - 5, 0) : t].sum(axis=1))
        series[:, t] = memory + 1.5 * drive[:, t] * drive[:, max(t - 5, 0)] + 0.1
    targets = (series - series.mean()) / series.std() + 0.05 * rng.normal(size=series.shape)
    inputs = (drive - drive.mean()) / drive.std()
    parts = [(inputs[rows], targets[rows]) for rows in (slice(8000), slice(8000, None))]
    return _task(_Recurrent(), optax.squared_error, *parts, 16, 600)


def autoencoder():
    """Six tanh layers squeeze noisy digits through 6 numbers, and restore them."""
    rng = np.random.default_rng(0)
    clean = [np.repeat(x.reshape(-1, 64), 8, axis=0) for x, _ in _digits(rng)]
    parts = [(x + 0.1 * rng.normal(size=x.shape), x) for x in map(rng.permutation, clean)]
    hidden = [part for width in (96, 48, 6, 48, 96) for part in (nn.Dense(width), nn.tanh)]
    return _task(nn.Sequential([*hidden, nn.Dense(64)]), optax.squared_error, *parts, 512, 600)


# The defaults of `adaptive_mirror_descent` were fixed before `autoencoder` was written.
TASKS = {task.__name__: task for task in (convex, mlp, conv, transformer, recurrent, autoencoder)}
