"""A whole lasso path as one `vmap`, with an intercept that is not penalised."""

import jax
import jax.numpy as jnp
import numpy as np
from sklearn.datasets import load_diabetes

import jax_accel as ja

jax.config.update("jax_enable_x64", True)

data = load_diabetes()


def loss(params, features, targets):
    return jnp.mean((features @ params["slopes"] + params["intercept"] - targets) ** 2) / 2


def fit(weight):
    start = {"slopes": jnp.zeros(10), "intercept": 0.0}
    penalty = {"slopes": ja.penalties.l1(weight), "intercept": None}
    return ja.minimize(loss, start, (data.data, data.target), penalty=penalty)


weights = np.geomspace(2, 0.005, 8)
path = jax.vmap(fit)(weights)

assert path.success.all()
for weight, slopes in zip(weights, np.asarray(path.x["slopes"]), strict=True):
    print(f"{weight:6.3f}", *np.array(data.feature_names)[slopes != 0])
