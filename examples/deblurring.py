"""Restore a blurred picture from photon counts. Usage: deblurring.py [OUTPUT_FOLDER]"""

import sys
from pathlib import Path

import jax
import jax.numpy as jnp
import matplotlib.pyplot as plt
import numpy as np

import jax_accel as ja

jax.config.update("jax_enable_x64", True)

SIDE, BACKGROUND = 48, 1.0


def expected_counts(picture, blur):
    return blur @ picture @ blur.T + BACKGROUND


def loss(picture, blur, counts):
    """The Poisson likelihood, with a smoothed total variation that spares edges."""
    rates = expected_counts(picture, blur)
    edges = jnp.diff(picture, axis=0)[:, 1:] ** 2 + jnp.diff(picture, axis=1)[1:] ** 2
    return jnp.sum(rates - counts * jnp.log(rates)) + 0.02 * jnp.sum(jnp.sqrt(edges + 25))


u, v = np.meshgrid(*2 * [np.linspace(-1, 1, SIDE)])
truth = 200.0 * (abs(np.hypot(u, v) - 0.65) < 0.08) + 120 * ((abs(u) < 0.3) & (np.cos(22 * v) > 0))
truth *= np.hypot(u, v) < 0.73
blur = np.exp(-(np.subtract.outer(*2 * [np.arange(SIDE)]) ** 2) / 6)
blur /= blur.sum(axis=1, keepdims=True)
counts = np.random.default_rng(0).poisson(expected_counts(truth, blur))

result = ja.minimize(loss, counts + 1.0, (blur, counts), geometry=ja.geometry.Burg(), tol=1e-4)

assert result.success
figure, panels = plt.subplots(1, 3, figsize=(7.5, 2.8), layout="constrained")
pictures = {"truth": truth, "counts": counts, "restored": result.x}
for panel, (title, picture) in zip(panels, pictures.items(), strict=True):
    panel.imshow(picture, cmap="gray", vmin=0, vmax=truth.max())
    panel.set(title=title, xticks=[], yticks=[])
    print(f"{title}: root mean square error {np.sqrt(np.mean((picture - truth) ** 2)):.1f}")
figure.savefig(Path(sys.argv[1] if len(sys.argv) > 1 else ".") / "deblurring.png", dpi=80)
