"""A fit whose data is split across all devices, and a batch whose lanes are.

To try it on a CPU, set JAX_NUM_CPU_DEVICES=4.
"""

import jax
import jax.numpy as jnp
import numpy as np
from jax.sharding import AxisType, NamedSharding, PartitionSpec

import jax_accel as ja


def loss(w, features, labels, ridge):
    return jnp.mean(jax.nn.softplus(-labels * (features @ w))) + ridge * w @ w


devices = jax.device_count()
mesh = jax.make_mesh((devices,), ("split",), axis_types=(AxisType.Auto,))
by_rows = NamedSharding(mesh, PartitionSpec("split"))

rng = np.random.default_rng(0)
features = rng.normal(size=(200 * devices, 3))
labels = np.sign(features[:, 0] + rng.normal(size=len(features)))

result = ja.minimize(loss, jnp.zeros(3), (*jax.device_put((features, labels), by_rows), 1e-3))
assert result.success
print(result)

ridges = jax.device_put(np.geomspace(1e-3, 1, 2 * devices), by_rows)
batch = jax.vmap(lambda ridge: ja.minimize(loss, jnp.zeros(3), (features, labels, ridge)))(ridges)
assert batch.success.all()
print(batch.x.sharding)
