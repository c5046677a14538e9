import socket
import subprocess
import sys
from pathlib import Path

import jax
import jax.numpy as jnp
import numpy as np
import pytest
from jax.sharding import AxisType, NamedSharding
from jax.sharding import PartitionSpec as P

import jax_accel as ja


@pytest.mark.parametrize("kind", [AxisType.Explicit, AxisType.Auto])
def test_sharded_parameters_and_data_are_solved_and_stay_sharded(kind):
    mesh = jax.make_mesh((2,), ("d",), (kind,), devices=jax.devices("cpu"))
    rng = np.random.default_rng(0)
    features, center = rng.normal(size=(16, 3)), rng.normal(size=(4, 2))

    def put(x, *spec):
        return jax.device_put(x, NamedSharding(mesh, P(*spec)))

    def fun(p, features, center):
        fit = jnp.sum((features @ p["w"] - closed_over) ** 2)
        return fit + jnp.sum(jnp.cosh(p["table"] - center))

    closed_over = put(np.ones(16), "d")

    with jax.set_mesh(mesh):
        x0 = {"w": put(np.zeros(3)), "table": put(np.zeros((4, 2)), "d")}
        result = ja.minimize(fun, x0, (put(features, "d"), put(center, "d")))

    assert result.success
    assert result.x["table"].sharding.is_equivalent_to(x0["table"].sharding, 2)
    np.testing.assert_allclose(result.x["table"], center, atol=1e-12)
    np.testing.assert_allclose(result.x["w"], np.linalg.lstsq(features, np.ones(16))[0], atol=1e-12)


@pytest.mark.thorough
def test_a_hessian_is_bought_on_an_explicit_mesh():
    mesh = jax.make_mesh((2,), ("d",), (AxisType.Explicit,), devices=jax.devices("cpu"))
    rng = np.random.default_rng(0)
    features, best = (
        rng.normal(size=(4000, 30)) @ rng.normal(size=(30, 30)),
        rng.normal(size=(30, 3)),
    )

    def fun(w, features):
        return jnp.mean(jnp.sqrt(1 + jnp.sum((features @ (w - best)) ** 2, axis=1)))

    sharded = jax.device_put(features, NamedSharding(mesh, P("d")))
    result = ja.minimize(fun, np.zeros((30, 3)), sharded)

    assert result.success
    assert result.counts.hessians > 1
    np.testing.assert_allclose(result.x, best, atol=1e-9)


@pytest.mark.thorough
def test_batches_and_steps_by_hand_trace_on_an_explicit_mesh():
    mesh = jax.make_mesh((2,), ("d",), (AxisType.Explicit,), devices=jax.devices("cpu"))
    features = jax.ShapeDtypeStruct((400, 100), float, sharding=NamedSharding(mesh, P("d")))
    start = np.zeros((100, 3))

    def fun(w, features, ridge):
        return jnp.mean(jnp.cosh(features @ w - 1)) + ridge * jnp.sum(w**2)

    def batch(features, ridges):
        return jax.vmap(lambda ridge: ja.minimize(fun, start, (features, ridge)).x)(ridges)

    def by_hand(features):
        stepper = ja.Stepper(fun, (features, 1.0))
        return stepper.result(stepper.step(stepper.init(start))).x

    with jax.set_mesh(mesh):
        assert jax.eval_shape(batch, features, np.ones(2)).shape == (2, 100, 3)
        ridges = jax.device_put(np.ones(2), P("d"))
        assert jax.eval_shape(batch, np.ones((400, 100)), ridges).sharding.spec[0] == "d"
        assert jax.eval_shape(by_hand, features).shape == (100, 3)


@pytest.mark.thorough
def test_sharded_data_is_never_gathered():
    mesh = jax.make_mesh((2,), ("d",), (AxisType.Auto,), devices=jax.devices("cpu"))
    features = jax.ShapeDtypeStruct((5002, 70), float, sharding=NamedSharding(mesh, P("d")))

    def fit(features):
        return ja.minimize(lambda w: jnp.mean(jnp.cosh(features @ w - 1)), np.zeros(70)).x

    program = jax.jit(fit).lower(features).compile().as_text()

    assert "f64[2501,70]" in program
    assert "[5002" not in program


@pytest.mark.thorough
def test_two_processes_share_a_solve():
    with socket.create_server(("127.0.0.1", 0)) as reserved:
        port = str(reserved.getsockname()[1])
    command = [sys.executable, "-m", "tests.driver.two_processes", port]

    processes = [
        subprocess.Popen([*command, index], cwd=Path(__file__).parents[2]) for index in "01"
    ]

    try:
        assert [process.wait(timeout=120) for process in processes] == [0, 0]
    finally:
        for process in processes:
            process.kill()
