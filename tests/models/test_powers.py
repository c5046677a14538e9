import jax
import jax.numpy as jnp
import numpy as np
import pytest
from jax import lax
from jax.sharding import AxisType, NamedSharding
from jax.sharding import PartitionSpec as P

from jax_accel.models.substitution import substituted

DOSES = np.array([0, 0, 0.5, 3])
PLACES = {
    "alone": lambda f, x: f(x),
    "checkpoint": lambda f, x: jax.checkpoint(f)(x),
    "scan": lambda f, x: lax.scan(lambda _, row: (None, f(row)), None, x[None])[1][0],
    "cond": lambda f, x: lax.cond(x[0] > 0, f, jnp.sum, x),
    "while": lambda f, x: lax.while_loop(lambda y: y < 0, lambda _: f(x), -x[0]),
}


def power_sum(doses):
    return lambda p: jnp.sum((doses / p[0]) ** p[1])


@pytest.mark.parametrize("backend", ["cpu", "gpu"], indirect=True)
@pytest.mark.parametrize("place", PLACES)
def test_a_base_of_zero_adds_nothing_to_a_hessian(place, backend):
    fun = substituted(lambda p: PLACES[place](power_sum(DOSES), p))
    hessian = jax.jit(jax.jacfwd(jax.jacfwd(fun)) if place == "while" else jax.hessian(fun))

    for exponent in 0.3, 1, 1.5, 2, 3.5:
        p = np.array([2, exponent], float)
        np.testing.assert_allclose(hessian(p), jax.hessian(power_sum(DOSES[2:]))(p), 1e-13)


@pytest.mark.parametrize("kind", [AxisType.Explicit, AxisType.Auto])
def test_nor_does_it_in_sharded_data(kind):
    mesh = jax.make_mesh((2,), ("d",), (kind,), devices=jax.devices("cpu"))
    p = np.array([2, 1.5])
    truth = jax.hessian(power_sum(DOSES[2:]))(p)

    with jax.set_mesh(mesh):
        doses = jax.device_put(DOSES, NamedSharding(mesh, P("d")))
        found = jax.jit(lambda d: jax.hessian(substituted(power_sum(d)))(p))(doses)

    np.testing.assert_allclose(found, truth, 1e-13)


@pytest.mark.parametrize(
    ("exponent", "slope", "curvature"),
    [(0.5, np.inf, np.inf), (1.0, 1, 0), (1.5, 0, np.inf), (2.0, 0, 2)],
)
def test_a_fixed_power_of_a_variable_keeps_its_slope_and_the_size_of_its_curvature(
    exponent, slope, curvature
):
    gradient = jax.grad(substituted(lambda x: x**exponent))

    assert jax.jit(lambda x: jax.jvp(gradient, (x,), (1e-9,)))(0.0) == (slope, 1e-9 * curvature)


def test_a_negative_base_has_the_derivatives_of_a_whole_power():
    assert jax.hessian(substituted(lambda x: x**3.0))(-2.0) == -12
