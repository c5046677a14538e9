import chex
import jax
import jax.numpy as jnp
import numpy as np
import optax
import pytest
from hypothesis import given
from hypothesis import strategies as st

from jax_accel import penalties
from jax_accel.geometry import Box, Burg, Simplex
from jax_accel.geometry.composite import combine
from jax_accel.spectral import shrink_singular_values

LABELS = np.array([[7, 7, 2], [2, 2, 7], [0, 5, 5], [5, 5, 5]])
# Each penalty with its formula.
CASES = {
    "l1": (penalties.l1(0.7), lambda x: 0.7 * np.abs(x).sum()),
    "weighted": (penalties.l1([0, 1, 2]), lambda x: np.abs(x).sum(0) @ [0, 1, 2]),
    "elastic": (penalties.elastic_net(0.5, 2), lambda x: np.sum(0.5 * abs(x) + abs(x) ** 2)),
    "rows": (penalties.group_l1(1.5), lambda x: 1.5 * np.linalg.norm(x, axis=1).sum()),
    "columns": (penalties.group_l1(2, axis=0), lambda x: 2 * np.linalg.norm(x, axis=0).sum()),
    "labels": (
        penalties.group_l1(1.5, LABELS),
        lambda x: 1.5 * sum(np.linalg.norm(x[np.equal(LABELS, k)]) for k in (0, 2, 5, 7)),
    ),
    "nuclear": (penalties.nuclear(1.5), lambda x: 1.5 * np.linalg.norm(x, "nuc")),
    "custom": (
        penalties.custom(
            lambda x, w: w * jnp.vdot(x, x).real, lambda x, t, w: x / (1 + 2 * t * w), 3
        ),
        lambda x: 3 * np.sum(abs(x) ** 2),
    ),
}
COMPILED = {
    name: (jax.jit(lambda x, p=p: p.value(x)), jax.jit(lambda *a, p=p: p.prox(*a)))
    for name, (p, _) in CASES.items()
}
every_penalty = pytest.mark.parametrize("name", CASES)
both_fields = pytest.mark.parametrize("unit", [0, 1j], ids=["real", "complex"])


def matrices(seed, unit, count):
    real, imaginary = np.random.default_rng(seed).normal(size=(2, count, 4, 3))
    return real + unit * imaginary


@every_penalty
@both_fields
@given(st.integers(0, 2**32 - 1))
def test_prox_minimises_its_model_of_the_stated_formula(name, unit, seed):
    (penalty, formula), (value, prox) = CASES[name], COMPILED[name]
    x, sizes, *nudges = matrices(seed, unit, 12)
    sizes = np.asarray(penalty.pool(0.1 + abs(sizes)))

    def model(z):
        return formula(z) + np.sum(abs(z - x) ** 2 / sizes) / 2

    z = np.asarray(prox(x, sizes))

    assert value(x) == pytest.approx(formula(x), rel=1e-13)
    assert all(model(z) < model(z + t * nudge) for nudge in nudges for t in (1e-5, -1e-5))


@every_penalty
@both_fields
def test_prox_has_the_right_derivative(name, unit):
    (x, v), prox = matrices(0, unit, 2), COMPILED[name][1]

    tangent = jax.jvp(prox, (x, 0.8), (v, 0.3))[1]

    expected = (prox(x + 1e-6 * v, 0.8 + 3e-7) - prox(x - 1e-6 * v, 0.8 - 3e-7)) / 2e-6
    np.testing.assert_allclose(tangent, expected, atol=1e-8)


def test_repeated_singular_values_have_a_derivative():
    x, v, threshold = 2 * np.eye(4, 3), matrices(0, 0, 1)[0], np.ones(1)

    tangent = jax.jvp(lambda x: shrink_singular_values(x, threshold), (x,), (v,))[1]

    ahead, behind = (shrink_singular_values(x + t * v, threshold) for t in (1e-6, -1e-6))
    np.testing.assert_allclose(tangent, (ahead - behind) / 2e-6, atol=1e-8)


def test_trees_give_each_branch_its_own_set_and_penalty():
    x = {"a": jnp.array([3.0, -0.5]), "b": jnp.array([-3.0, 0.5]), "c": jnp.array([1.0, 1.0])}
    h = combine(
        {"a": Box(-1, 1), "b": None, "c": Simplex()},
        {"a": penalties.l1(1), "b": penalties.l1(2), "c": None},
    )

    landed = h.prox(x, optax.tree.ones_like(x))

    expected = {"a": np.array([1, 0]), "b": np.array([-1, 0]), "c": np.array([0.5, 0.5])}
    chex.assert_trees_all_close(landed, expected)
    assert h.penalty(x) == 3.5 + 7


@pytest.mark.parametrize(
    ("build", "message"),
    [
        (lambda: penalties.l1(-1), "at least 0"),
        (lambda: penalties.l1(np.nan), "finite"),
        (lambda: penalties.group_l1(1, [0.5, 1]), "integer labels"),
        (lambda: penalties.group_l1(1, [0, 1]).value(jnp.ones(3)), r"shape \(2,\)"),
        (lambda: penalties.nuclear(1).value(jnp.ones(3)), "needs matrices"),
        (lambda: combine(None, 0.1), "penalty must be an instance"),
        (lambda: combine(Simplex(), penalties.l1(1)), "cannot be paired with Simplex"),
        (lambda: combine(Burg(), penalties.l1(1)), "add them to the objective"),
        (lambda: combine(Box(0, 1), penalties.nuclear(1)), "cannot be paired with Box"),
    ],
)
def test_misuse_names_its_cause(build, message):
    with pytest.raises((TypeError, ValueError), match=message):
        build()
