"""Problems with a constraint or a penalty. Each is seeded and convex."""

from collections.abc import Callable, Iterator
from pathlib import Path
from typing import Any, NamedTuple

import jax
import jax.numpy as jnp
import numpy as np
import optax
from sklearn import datasets, metrics

import jax_accel as ja
from benchmarks.cases import correlated, picture
from benchmarks.problems import logistic_file, logistic_loss
from jax_accel.geometry import Box, Burg, Projected, Simplex, Spectraplex


class Case(NamedTuple):
    """`kind` and `setting` describe the constraint or penalty, for peers too."""

    fun: Callable[..., jax.Array]
    x0: np.ndarray
    args: tuple[Any, ...]
    kind: str
    setting: Any = None
    gap: float = 1e-9

    @property
    def options(self):
        """The keywords for `minimize`."""
        return {
            "simplex": lambda: {"geometry": Simplex()},
            "spectraplex": lambda: {"geometry": Spectraplex()},
            "box": lambda: {"geometry": Box(*self.setting)},
            "positive": lambda: {"geometry": Burg()},
            "ball": lambda: {
                "geometry": Projected(optax.projections.projection_l2_ball, self.setting)
            },
            "l1": lambda: {"penalty": ja.penalties.l1(self.setting)},
            "group": lambda: {"penalty": ja.penalties.group_l1(self.setting)},
            "nuclear": lambda: {"penalty": ja.penalties.nuclear(self.setting)},
        }[self.kind]()


def squares(x, matrix, target):
    return jnp.mean((matrix @ x.ravel() - target) ** 2) / 2


def negative_growth(weights, relatives):
    return -jnp.mean(jnp.log(relatives @ weights))


def negative_log_det(weights, points):
    factor = jnp.linalg.cholesky(points.T * weights @ points)
    return -2 * jnp.sum(jnp.log(jnp.diag(factor)))


def poisson_loss(x, matrix, counts):
    rates = matrix @ x
    return jnp.sum(rates - counts + counts * jnp.log(counts / rates))


def on_simplex(fun, size, *args):
    return Case(fun, np.full(size, 1 / size), args, "simplex")


def _features(data: Path, name: str):
    with np.load(data / f"{name}.npz") as file:
        return file["X"].astype(float)


def portfolio_nyse(data):
    return on_simplex(negative_growth, 36, _features(data, "nyse_o"))


def portfolio_djia(data):
    return on_simplex(negative_growth, 30, _features(data, "djia"))


def design_mpg(data):
    return on_simplex(negative_log_det, 392, _features(data, "mpg_scale"))


def l1_logistic_a9a(data):
    fun, x0, (features, labels, _) = logistic_file("a9a", data)
    return Case(fun, x0, (features, labels, 0.0), "l1", 1e-3)


def design_random(rng):
    return on_simplex(negative_log_det, 200, rng.normal(size=(200, 30)))


def markowitz(rng):
    def fun(weights, covariance, means):
        return weights @ covariance @ weights / 2 - 0.05 * means @ weights

    loadings = rng.normal(0.5, 0.5, (500, 10))
    covariance = loadings @ loadings.T / 10 + np.diag(rng.uniform(0.1, 0.5, 500))
    return on_simplex(fun, 500, covariance, rng.normal(size=500))


def _sparse_regression(rng, rows, columns, support, correlation):
    matrix = correlated(rng, rows, columns, correlation)
    truth = rng.permutation(np.pad(rng.normal(size=support), (0, columns - support)))
    return matrix, matrix @ truth + 0.5 * rng.normal(size=rows)


def _lasso(matrix, target, share):
    weight = share * np.abs(target @ matrix).max() / len(target)
    return Case(squares, np.zeros(matrix.shape[1]), (matrix, target), "l1", weight)


def lasso_wide(rng):
    return _lasso(*_sparse_regression(rng, 500, 2000, 40, 0.7), 0.02)


def lasso_tall(rng):
    return _lasso(*_sparse_regression(rng, 3000, 200, 40, 0.95), 0.003)


def lasso_diabetes(rng):
    return _lasso(*datasets.load_diabetes(return_X_y=True), 0.01)


def nonnegative_squares(rng):
    matrix = rng.random((600, 300))
    target = matrix @ np.maximum(rng.normal(size=300), 0) + rng.normal(size=600)
    return Case(squares, np.zeros(300), (matrix, target), "box", (0.0, np.inf))


def svm_dual(rng):
    def fun(alpha, kernel):
        return alpha @ kernel @ alpha / 2 - jnp.sum(alpha)

    points, digits = datasets.load_digits(return_X_y=True)
    signs = np.where(digits[:1200] % 2, 1.0, -1.0)
    kernel = metrics.pairwise.rbf_kernel(points[:1200] / 16, gamma=0.1) * np.outer(signs, signs)
    return Case(fun, np.zeros(1200), (kernel,), "box", (0.0, 3.0))


def obstacle(rng):
    def fun(u):
        padded = jnp.pad(u, 1)
        bending = jnp.sum(jnp.diff(padded, axis=0) ** 2) + jnp.sum(jnp.diff(padded, axis=1) ** 2)
        return bending / 2 + 2e-3 * jnp.sum(u)

    floor = np.minimum(0.3 * picture(rng, 80, 0) - 0.3, 0.1)
    return Case(fun, np.maximum(floor, 0), (), "box", (floor, np.inf))


def bounded_logistic(rng):
    features, labels = datasets.load_breast_cancer(return_X_y=True)
    features = (features - features.mean(0)) / features.std(0)
    return Case(logistic_loss, np.zeros(30), (features, 2.0 * labels - 1, 0.0), "box", (-1.0, 1.0))


def poisson_dense(rng):
    matrix = rng.random((1000, 100))
    counts = matrix @ np.maximum(rng.normal(size=100), 0) * rng.uniform(0.98, 1.02, 1000)
    return Case(poisson_loss, np.ones(100), (matrix, counts), "positive", gap=1e-5)


def poisson_deblurring(rng):
    def fun(x, blur, counts):
        rates = blur @ x @ blur.T + 1
        return jnp.sum(rates - counts * jnp.log(rates))

    blur = np.exp(-(np.subtract.outer(*2 * [np.arange(64)]) ** 2) / 4)
    blur /= blur.sum(1, keepdims=True)
    counts = rng.poisson(blur @ (100 * np.maximum(picture(rng, 64, 0), 0)) @ blur.T + 1) * 1.0
    return Case(fun, np.full((64, 64), counts.mean()), (blur, counts), "positive", gap=1e-5)


def group_lasso(rng):
    matrix = correlated(rng, 400, 1000, 0.9)
    truth = rng.normal(size=(200, 5)) * (rng.random((200, 1)) < 0.06)
    target = matrix @ truth.ravel() + 0.5 * rng.normal(size=400)
    return Case(squares, np.zeros((200, 5)), (matrix, target), "group", 0.1)


def ball_logistic(rng):
    features = correlated(rng, 2000, 100, 0.9) * rng.lognormal(size=100)
    labels = np.sign(features @ rng.normal(size=100) + rng.normal(size=2000))
    return Case(logistic_loss, np.zeros(100), (features, labels, 0.0), "ball", 3.0)


def low_rank_completion(rng):
    def fun(x, seen, ratings):
        return jnp.sum((seen * (x - ratings)) ** 2) / 2

    ratings = rng.normal(size=(60, 4)) @ rng.normal(size=(4, 50)) + 0.1 * rng.normal(size=(60, 50))
    return Case(
        fun, np.zeros((60, 50)), (1.0 * (rng.random((60, 50)) < 0.4), ratings), "nuclear", 1.0
    )


def tomography(rng):
    def fun(rho, probes, frequencies):
        return -frequencies @ jnp.log(jnp.sum(probes @ rho * probes, axis=1))

    probes = np.concatenate([np.linalg.qr(rng.normal(size=(16, 16)))[0] for _ in range(40)])
    states = np.linalg.qr(rng.normal(size=(16, 2)))[0]
    counts = rng.poisson(2000 * (probes @ states) ** 2 @ [0.7, 0.3])
    return Case(fun, np.eye(16) / 16, (probes, counts / counts.sum()), "spectraplex")


def sparse_classifier(rng):
    features = correlated(rng, 1500, 800, 0.5) * rng.lognormal(0, 0.5, 800)
    labels = np.sign(features[:, ::40] @ rng.normal(size=20) + rng.normal(size=1500))
    return Case(logistic_loss, np.zeros(800), (features, labels, 0.0), "l1", 0.004)


def mixture_weights(rng):
    samples = np.concatenate([rng.normal(-2, 1, 1200), rng.normal(1.5, 1.3, 800)])
    likelihoods = np.exp(-((samples[:, None] - np.linspace(-6, 6, 60)) ** 2) / 2)
    return on_simplex(negative_growth, 60, likelihoods)


def bounded_control(rng):
    def fun(forces, goal):
        positions = jnp.cumsum(jnp.cumsum(forces)) / 400
        return jnp.mean(jnp.sqrt(1 + (positions - goal) ** 2)) + 0.02 * jnp.mean(forces**2)

    return Case(fun, np.zeros(200), (3 * np.sin(np.linspace(0, 9, 200)),), "box", (-1.0, 1.0))


def inpainting(rng):
    def fun(x, seen, noisy):
        edges = jnp.diff(x, axis=0)[:, 1:] ** 2 + jnp.diff(x, axis=1)[1:] ** 2
        return jnp.sum(seen * (x - noisy) ** 2) / 2 + 0.05 * jnp.sum(jnp.sqrt(edges + 1e-2))

    arrays = 1.0 * (rng.random((128, 128)) < 0.3), picture(rng, 128, 0.1)
    return Case(fun, np.full((128, 128), 0.5), arrays, "box", (0.0, 1.0))


def _named(*builders):
    return {build.__name__: build for build in builders}


FROM_FILES = _named(portfolio_nyse, portfolio_djia, design_mpg, l1_logistic_a9a)
TUNED = _named(
    *(design_random, markowitz, lasso_wide, lasso_tall, lasso_diabetes, nonnegative_squares),
    *(svm_dual, obstacle, bounded_logistic, poisson_dense, poisson_deblurring, group_lasso),
    *(ball_logistic, low_rank_completion, tomography),
)
# These were first run after the method was fixed.
HELD_OUT = _named(sparse_classifier, mixture_weights, bounded_control, inpainting)


def cases(data: Path | None, only: list[str]) -> Iterator[tuple[str, Case]]:
    """The problems named in `only`, or all. Those from files need the folder `data`."""
    for name in only or [*(FROM_FILES if data else ()), *TUNED, *HELD_OUT]:
        if name in FROM_FILES:
            case = FROM_FILES[name](data)
        else:
            case = (TUNED | HELD_OUT)[name](np.random.default_rng(0))
        yield name, case._replace(x0=jnp.asarray(case.x0), args=jax.device_put(case.args))
