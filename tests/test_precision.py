"""No float32 product is left to a GPU's default, which keeps three digits.

A CPU keeps them all by default, and is slowed by a request for them.
"""

import jax
import jax.numpy as jnp
import pytest
from jax import lax

import jax_accel as ja
from jax_accel.models.cost import equations

DATA, START = jnp.ones((9, 3), jnp.float32), jnp.eye(3, dtype=jnp.float32) / 3
SPECTRAPLEX = {"geometry": ja.geometry.Spectraplex()}
NUCLEAR = {"penalty": ja.penalties.nuclear(0.1)}


def loss(x, data):
    return jnp.sum(jnp.cosh(data @ x))


def solve(**options):
    return lambda data: jnp.sum(ja.minimize(loss, START, data, **options).x)


def flow(data):
    return jnp.sum(ja.flow.solve(loss, START, ja.flow.polynomial(2), [0, 1], args=data).x)


def update(optimizer, **extra):
    return lambda data: optimizer.update(data[:3], optimizer.init(START), START, **extra)


def precisions(function):
    steps = equations(jax.make_jaxpr(function)(DATA).jaxpr)
    return {step.params["precision"] for step, _ in steps if step.primitive.name == "dot_general"}


CALLS = {
    "minimize": jax.grad(solve()),
    "minimize on a set": jax.grad(solve(**SPECTRAPLEX)),
    "flow": jax.grad(flow),
    "to_optax": update(ja.to_optax(ja.methods.default()), value_fn=lambda x: jnp.sum(x**4)),
    "spectraplex": update(ja.accelerated_mirror_descent(0.1, **SPECTRAPLEX)),
    "nuclear norm": update(ja.accelerated_mirror_descent(0.1, **NUCLEAR)),
    "kronecker": update(ja.adaptive_mirror_descent(0.1)),
}


on_gpu = pytest.mark.parametrize("backend", ["gpu"], indirect=True)


@on_gpu
@pytest.mark.parametrize("name", CALLS)
def test_every_product_asks_for_full_precision(name, backend):
    assert precisions(CALLS[name]) == {(lax.Precision.HIGHEST,) * 2}


@pytest.mark.parametrize("backend", ["cpu"], indirect=True)
def test_none_does_on_a_cpu(backend):
    with jax.default_matmul_precision("highest"):
        found = precisions(lambda data: ja.minimize(lambda x: loss(x, data), START).x)
    assert found == {(lax.Precision.DEFAULT,) * 2}


@on_gpu
def test_an_objective_may_ask_for_less(backend):
    def coarse(x, data):
        return jnp.sum(jnp.cosh(jnp.matmul(data, x, precision="default")))

    assert (lax.Precision.DEFAULT,) * 2 in precisions(lambda d: ja.minimize(coarse, START, d).x)
