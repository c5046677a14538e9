import jax
import jax.numpy as jnp
import numpy as np
import pytest

from jax_accel.models.condensing import condensed
from jax_accel.models.objective import Objective
from jax_accel.models.thinning import ThinnedHessian

ROWS, SIZE = 101, 36


def data(rows=ROWS):
    rng = np.random.default_rng(0)
    return rng.normal(size=SIZE) / 4, rng.normal(size=(rows, SIZE)), rng.integers(3, size=rows)


def logistic(w, features, labels):
    return jnp.mean(jax.nn.softplus((labels - 1) * (features @ w))) + w @ w


def transposed(w, features, labels):
    return jnp.sum(jnp.cosh(w @ features.T - labels))


def intercept_and_scale(w, features, labels):
    errors = (labels - w[0] - features[:, 2:] @ w[2:]) * jnp.exp(w[1])
    return errors @ errors


def classes(w, features, labels):
    scores = jax.nn.log_softmax(features[:, :12] @ w.reshape(12, 3))
    return -jnp.sum(scores[jnp.arange(len(labels)), labels])


def picked_scores(w, features, labels):
    scores = (w.reshape(3, 12) @ features[:, :12].T).T
    return jnp.sum(jnp.sin(jnp.take_along_axis(scores, labels[:, None], 1)))


def mean_and_variance(w, features, labels):
    scores = features[:, :18] @ w.reshape(18, 2)
    return jnp.sum((scores[:, 0] - labels) ** 2 * jnp.exp(-scores[:, 1]))


def network(w, features, labels):
    hidden = jnp.tanh(features[:, :10] @ w[:30].reshape(10, 3) + w[30:33])
    return jnp.sum((hidden @ w[33:] - labels) ** 2)


def softmax_over_rows(w, features, labels):
    return jax.nn.logsumexp(features @ w - labels)


def scale_that_enters_twice(w, features, labels):
    scores = features[:, 1:] @ (w[1:] / 2)
    return jnp.sum(jnp.logaddexp(scores, w[0]) * (labels + jnp.exp(w[0])))


def masked(w, features, labels):
    return jnp.sum(jnp.where(labels > 0, features @ w, 1.0) ** 4)


def two_matrices(w, features, labels):
    return jnp.sum((features[:, :20] @ w[:20]) * jnp.sin(features[:, 5:21] @ w[20:]))


@jax.custom_vjp
def cube(x):
    return x**3


cube.defvjp(lambda x: (x**3, x), lambda x, g: (3 * x**2 * g,))


def custom_gradient(w, features, labels):
    return jnp.sum(cube(features @ w))


def running_total(w, features, labels):
    return jnp.sum(jnp.log(jnp.cumsum(jnp.exp(features @ w))))


def neighbours(w, features, labels):
    return jnp.sum(jnp.diff(features @ w) ** 4)


def shifted(w, features, labels):
    scores = features @ w
    return scores @ jnp.sin(jax.lax.pad(scores, 0.0, [(1, -1, 0)]))


def shuffled(w, features, labels):
    scores = features @ w
    return scores @ jnp.sin(scores[jnp.argsort(labels)])


def linear(w, features, labels):
    return jnp.sum(features @ w)


ROW_BY_ROW = [
    logistic,
    transposed,
    intercept_and_scale,
    classes,
    picked_scores,
    mean_and_variance,
    network,
    scale_that_enters_twice,
    masked,
    two_matrices,
    custom_gradient,
]
OTHERS = [softmax_over_rows, running_total, neighbours, shifted, shuffled, linear]


def objective_of(fun, w, *args):
    return Objective(lambda w: fun(w, *args), w)


def hessian(fun):
    return lambda w, *args: objective_of(fun, w, *args).hessian(w)


def assert_close(found, truth, tolerance=1e-13):
    np.testing.assert_allclose(found, truth, rtol=0, atol=tolerance * np.abs(truth).max())


@pytest.mark.parametrize("fun", ROW_BY_ROW + OTHERS)
def test_a_hessian_is_condensed_only_if_its_rows_are_apart_and_is_right_either_way(fun):
    @jax.jit
    def both(w, *args):
        objective = objective_of(fun, w, *args)
        short = condensed(objective.hessian_product(w), objective.like)
        assert (short is not None) == (fun in ROW_BY_ROW)
        return objective.hessian(w), jax.jacrev(jax.grad(fun))(w, *args)

    assert_close(*both(*data()))


@pytest.mark.parametrize(
    "fun",
    [
        lambda w, x: jnp.sum((x @ w - jnp.mean(x @ w)) ** 2),
        lambda w, x: jnp.sum((x @ w - x[::-1] @ w) ** 2),
        lambda w, x: jnp.sum((x @ w - x[0] @ w) ** 2),
        lambda w, x: jnp.sum((x[:, 1:] @ w[1:] - x[::-1, 1:] @ w[1:]) ** 2),
        lambda w, x: jnp.sum((x @ (w - jnp.mean(w))) ** 2),
        lambda w, x: jnp.sum((x @ ((jnp.eye(SIZE) - jnp.roll(jnp.eye(SIZE), 1, 0)) @ w)) ** 2),
        lambda w, x: jnp.sum((x @ jnp.concatenate([w[:18], -w[:18]])) ** 2),
        lambda w, x: jnp.sum(((x - x[0])[:, 1:] @ w[1:] + w[0] * x[:, 0] - w[0] * x[0, 0]) ** 2),
    ],
)
def test_an_offset_that_cancels_in_the_scores_costs_its_digits_only_once(fun):
    w, features, _ = data()
    both = jax.jit(lambda x: (hessian(fun)(w, x + 1e6), jax.hessian(fun)(w, x)))
    assert_close(*both(features), 1e-8)


def test_a_quadratic_in_the_year_keeps_its_hessian_in_float32_once_it_is_orthogonalised():
    rng = np.random.default_rng(3)
    features = np.c_[np.vander(rng.uniform(1990, 2020, 2000), 3), rng.normal(size=(2000, 3))]
    basis, triangle = np.linalg.qr(features)
    targets = basis @ np.arange(1.0, 7)
    arrays = features, np.linalg.inv(triangle), targets

    def fun(u, features, inverse, targets):
        return jnp.sum((features @ (inverse @ u) - targets) ** 2)

    found = jax.jit(hessian(fun))(np.zeros(6, "float32"), *map(np.float32, arrays))
    assert_close(found, 2 * np.eye(6), 0.1)


def test_a_sample_of_rows_that_are_split_into_one_piece():
    def fun(w, *args):
        return sum(jnp.sum(jnp.cosh(part)) for part in jnp.array_split(args[0] @ w, 1))

    w, *args = data(rows=4096)
    thinned = ThinnedHessian(objective_of(fun, w, *args))
    assert_close(jax.jit(thinned.matrix)(w, thinned.parts), jax.hessian(fun)(w, *args), 1e-5)


def test_a_gram_matrix_in_overlapping_chunks_counts_each_row_once():
    w, features, labels = data(rows=15_013)
    truth = features.T @ (np.cosh(features @ w - labels)[:, None] * features)
    assert_close(jax.jit(hessian(transposed))(w, features, labels), truth)


def test_a_batch_of_hessians():
    w, features, labels = data()
    points = np.stack([w, -w, 2 * w])
    found = jax.jit(jax.vmap(hessian(network), (0, None, None)))(points, features, labels)
    truth = jax.jit(jax.vmap(jax.hessian(network), (0, None, None)))(points, features, labels)
    assert_close(found, truth)


def test_differences_of_gradients_are_not_taken_for_linear_steps():
    def squares(w, features, labels):
        return jnp.sum((features @ w - labels) ** 2)

    def fun(w, *args):
        return squares(w, *args) + on_host(w[0])

    on_host = jax.custom_vjp(lambda x: x)
    on_host.defvjp(
        lambda x: (x, x),
        lambda x, g: (g * jax.pure_callback(np.ones_like, x, x, vmap_method="expand_dims"),),
    )
    w, features, labels = data()
    assert_close(jax.jit(hessian(fun))(w, features, labels), 2 * features.T @ features, 1e-8)


def test_samples_of_the_rows_average_to_the_hessian_of_a_model_with_two_outputs():
    w, features, labels = data(rows=4096)
    thinned = ThinnedHessian(objective_of(mean_and_variance, w, features, labels))
    assert thinned.parts == 4
    truth = jax.jit(jax.hessian(mean_and_variance))(w, features, labels)
    assert_close(jax.jit(thinned.matrix)(w, 4), truth, 1e-5)
