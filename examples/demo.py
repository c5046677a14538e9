"""Fit logistic regression to the Wisconsin breast cancer data in four ways.

The data (Wolberg, Street and Mangasarian; UCI) ships with scikit-learn.
"""

import time

import jax
import jax.numpy as jnp
import optax
from sklearn.datasets import load_breast_cancer

import jax_accel as ja

jax.config.update("jax_enable_x64", True)

features, labels = load_breast_cancer(return_X_y=True)
data = jnp.asarray((features - features.mean(0)) / features.std(0)), jnp.asarray(labels)
start = {"weights": jnp.zeros(30), "bias": jnp.zeros(())}
RIDGE = 1e-3


def logits(params, features):
    return features @ params["weights"] + params["bias"]


def loss(params, features, labels):
    fit = optax.sigmoid_binary_cross_entropy(logits(params, features), labels)
    return fit.mean() + RIDGE / 2 * jnp.sum(params["weights"] ** 2)


def solve(method):
    result = ja.minimize(loss, start, data, method=method)
    return result.x, result.num_steps, ja.Status(int(result.status)).name.lower()


# 1/L is a stable learning rate, where L bounds the loss's curvature.
smoothness = jnp.linalg.norm(data[0], 2) ** 2 / (4 * len(labels)) + RIDGE
optimizer = ja.accelerated_mirror_descent(1 / smoothness, restart=True)


@jax.jit
def train_step(params, state):
    updates, state = optimizer.update(jax.grad(loss)(params, *data), state, params)
    return optax.apply_updates(params, updates), state


def train(steps=1000):
    params, state = start, optimizer.init(start)
    for _ in range(steps):
        params, state = train_step(params, state)
    return ja.eval_params(state, params), steps, "fixed steps"


runs = {
    "minimize, default method": lambda: solve(None),
    "accelerated mirror descent in optax": train,
    "minimize, accelerated order 3": lambda: solve(ja.methods.accelerated(3)),
    "minimize, accelerated order 4": lambda: solve(ja.methods.accelerated(4)),
}
print("Logistic regression on 569 tumours with 30 features. Times leave out compilation.\n")
print(f"{'':36}{'loss':>16}{'accuracy':>10}{'steps':>7}{'ms':>8}  status")
for name, run in runs.items():
    jax.block_until_ready(run())
    began = time.perf_counter()
    params, steps, status = jax.block_until_ready(run())
    elapsed = 1000 * (time.perf_counter() - began)
    accuracy = jnp.mean((logits(params, data[0]) > 0) == labels)
    print(f"{name:36}{loss(params, *data):16.12f}{accuracy:10.1%}{steps:7}{elapsed:8.1f}  {status}")
