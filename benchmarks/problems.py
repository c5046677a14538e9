"""The problems of the speed benchmark. Each is seeded and has one minimum that all solvers find."""

from collections.abc import Iterator
from functools import partial
from pathlib import Path

import jax
import jax.numpy as jnp
import numpy as np
import optax
from jax.experimental import sparse
from jax.scipy import stats
from sklearn import datasets, metrics

from benchmarks.cases import Case, correlated, picture, slopes_squared
from benchmarks.held_out import HELD_OUT


def logistic_loss(w, features, labels, ridge):
    return jnp.mean(jax.nn.softplus(-labels * (features @ w))) + ridge / 2 * w @ w


def logistic(features, labels, ridge=None):
    rows, columns = features.shape
    signs = np.where(labels == labels.max(), 1.0, -1.0)
    return Case(logistic_loss, np.zeros(columns), (features, signs, ridge or 1 / rows))


def logistic_file(name: str, data: Path):
    with np.load(data / f"{name}.npz") as file:
        return logistic(file["X"].astype(float), file["y"])


def cancer_unscaled(rng):
    return logistic(*datasets.load_breast_cancer(return_X_y=True))


def fourier_features(rng):
    points = rng.normal(size=(4000, 8))
    labels = np.sin(points[:, 0] * points[:, 1]) + points[:, 2] + rng.normal(size=4000) / 2 > 0
    phases = points @ rng.normal(size=(8, 3000)) / 3 + rng.uniform(0, 2 * np.pi, 3000)
    return logistic(np.cos(phases) * np.sqrt(2 / 3000), labels, ridge=1e-5)


def sparse_logistic(rng, scale=1):
    rows, columns, per_row = 10_000 * scale, 20_000 * scale, 20
    picked = (columns * rng.random((rows, per_row)) ** 3).astype(int)
    indices = np.stack([np.repeat(np.arange(rows), per_row), picked.ravel()], axis=1)
    labels = rng.normal(size=columns)[picked].sum(1) + rng.logistic(size=rows) > 0
    return logistic(sparse.BCOO((np.ones(len(indices)), indices), shape=(rows, columns)), labels)


def multinomial_digits(rng):
    def fun(w, features, labels):
        logits = features @ w.reshape(64, 10)
        fit = jax.nn.logsumexp(logits, axis=1) - jnp.sum(logits * labels, axis=1)
        return jnp.mean(fit) + 1e-4 / 2 * w @ w

    features, labels = datasets.load_digits(return_X_y=True)
    return Case(fun, np.zeros(640), (features / 16, np.eye(10)[labels]))


def log_sum_exp(rng, scale=1):
    def fun(x, slopes, offsets):
        return 0.1 * jax.nn.logsumexp((slopes @ x - offsets) / 0.1)

    slopes = rng.uniform(-1, 1, (1000 * scale, 200))
    return Case(fun, np.zeros(200), (slopes, rng.uniform(-1, 1, len(slopes))))


def poisson(rng, scale=1):
    def fun(w, features, counts):
        rates = features @ w
        return jnp.mean(jnp.exp(rates) - counts * rates)

    features = correlated(rng, 5000 * scale, 100, 0.9)
    counts = rng.poisson(np.exp(features @ rng.normal(size=100) / 10)).astype(float)
    return Case(fun, np.zeros(100), (features, counts))


def cox_survival(rng, scale=1):
    def fun(w, features, events):
        risks = features @ w
        return -jnp.mean(events * (risks - jnp.log(jnp.cumsum(jnp.exp(risks)))))

    features = correlated(rng, 3000 * scale, 40, 0.7) * rng.lognormal(size=40)
    times = rng.exponential(np.exp(-features @ (rng.normal(size=40) / features.std(0)) / 5))
    events = 1.0 * (rng.random(len(times)) < 0.7)
    return Case(fun, np.zeros(40), (features[np.argsort(-times)], events))


def easy_least_squares(rng):
    def fun(w, features, targets):
        return jnp.mean((features @ w - targets) ** 2)

    features = rng.normal(size=(5000, 500))
    return Case(fun, np.zeros(500), (features, features @ rng.normal(size=500) + rng.random(5000)))


def rosenbrock(size, rng):
    def fun(x):
        return jnp.sum(100 * (x[1:] - x[:-1] ** 2) ** 2 + (1 - x[:-1]) ** 2)

    return Case(fun, np.array([-1.2, 1.0]) if size == 2 else np.zeros(size))


def peak_fit(rng):
    def model(p, t):
        peaks = p[2:4] * jnp.exp(-(((t[:, None] - p[4:6]) / p[6:8]) ** 2))
        return p[0] * jnp.exp(-p[1] * t) + peaks.sum(1)

    def fun(p, t, signal):
        return jnp.sum((model(p, t) - signal) ** 2)

    t = np.linspace(0, 10, 500)
    signal = model(np.array([5, 0.3, 3, 2, 3, 6.5, 0.6, 1.0]), t) + rng.normal(size=500) / 10
    return Case(fun, np.array([4, 0.2, 2, 2.5, 3.3, 6.0, 1.0, 1.2]), (t, signal))


def gaussian_process(rng):
    def fun(p, points, targets):
        scaled = points * jnp.exp(-p[2:])
        distances = jnp.sum((scaled[:, None] - scaled[None]) ** 2, axis=-1)
        kernel = jnp.exp(p[0] - distances / 2) + jnp.exp(p[1]) * jnp.eye(len(points))
        factor = jnp.linalg.cholesky(kernel)
        white = jax.scipy.linalg.solve_triangular(factor, targets, lower=True)
        return white @ white / 2 + jnp.sum(jnp.log(jnp.diag(factor)))

    points = rng.normal(size=(150, 3))
    targets = np.sin(points @ [2.0, 1.0, 0.5]) + rng.normal(size=150) / 10
    return Case(fun, np.zeros(5), (points, targets))


def matrix_completion(rng):
    def fun(x, ratings, seen):
        left, right = x[:1500].reshape(300, 5), x[1500:].reshape(5, 200)
        return jnp.sum((seen * (left @ right - ratings)) ** 2) + 0.1 * x @ x

    ratings = rng.normal(size=(300, 5)) * [5, 3, 2, 1, 1] @ rng.normal(size=(5, 200))
    return Case(fun, rng.normal(size=2500) / 10, (ratings, 1.0 * (rng.random((300, 200)) < 0.2)))


def total_variation(rng, scale=1):
    def fun(x, noisy):
        u = x.reshape(noisy.shape)
        return jnp.sum((u - noisy) ** 2) / 2 + 0.2 * jnp.sum(jnp.sqrt(slopes_squared(u) + 1e-4))

    noisy = picture(rng, round(256 * scale**0.5), 0.2)
    return Case(fun, noisy.ravel(), (noisy,))


def minimal_surface(rng):
    def fun(x, frame):
        u = frame.at[1:-1, 1:-1].set(x.reshape(70, 70))
        return jnp.mean(jnp.sqrt(1 + 71**2 * slopes_squared(u)))

    u, v = np.meshgrid(*2 * [np.linspace(0, 1, 72)])
    return Case(fun, np.zeros(4900), (np.sin(5 * u) * np.cos(3 * v) / 3,))


def robust_smoothing(size, rng):
    def fun(x, signal):
        return jnp.sum(jnp.sqrt(1 + (x - signal) ** 2)) + 2 * jnp.sum(jnp.diff(x) ** 2)

    signal = np.sin(np.arange(size) / 50) + rng.standard_t(3, size=size) / 2
    return Case(fun, np.zeros(size), (signal,))


def negative_binomial(rng):
    def fun(p, features, counts):
        log_means, size = features @ p[2:] + p[1], jnp.exp(p[0])
        log_total = jnp.logaddexp(log_means, p[0])
        mass = jax.lax.lgamma(counts + size) - jax.lax.lgamma(size)
        return -jnp.mean(mass + size * (p[0] - log_total) + counts * (log_means - log_total))

    features = correlated(rng, 8000, 20, 0.5) * rng.uniform(0.2, 5, 20)
    means = np.exp(1 + features @ rng.normal(size=20) / 15)
    return Case(fun, np.zeros(22), (features, 1.0 * rng.negative_binomial(3, 3 / (3 + means))))


def huber_regression(rng):
    def fun(w, features, targets):
        return jnp.mean(optax.huber_loss(features @ w, targets))

    features = correlated(rng, 20_000, 150, 0.95)
    targets = features @ rng.normal(size=150) + rng.standard_t(2, size=20_000)
    return Case(fun, np.zeros(150), (features, targets))


def kernel_machine(rng):
    def fun(a, kernel, signs):
        scores = kernel @ a
        return jnp.mean(jnp.maximum(1 - signs * scores, 0) ** 2) + 1e-4 * a @ a

    features, labels = datasets.load_digits(return_X_y=True)
    kernel = metrics.pairwise.rbf_kernel(features / 16, gamma=0.1)
    return Case(fun, np.zeros(len(labels)), (kernel, 2.0 * (labels % 2) - 1))


def deblurring(rng):
    def blur(u, transfer):
        return jnp.fft.irfft2(jnp.fft.rfft2(u) * transfer)

    def fun(x, transfer, seen):
        u = x.reshape(seen.shape)
        edges = jnp.sum(jnp.sqrt(slopes_squared(u) + 1e-3))
        return jnp.sum((blur(u, transfer) - seen) ** 2) + 0.01 * edges

    transfer = np.exp(-60 * np.add.outer(np.fft.fftfreq(128) ** 2, np.fft.rfftfreq(128) ** 2))
    seen = np.asarray(blur(picture(rng, 128, 0), transfer)) + rng.normal(size=(128, 128)) / 50
    return Case(fun, seen.ravel(), (transfer, seen))


def paired_comparisons(rng, scale=1):
    def fun(skill, winners, losers):
        return jnp.sum(jax.nn.softplus(skill[losers] - skill[winners])) + 0.01 * skill @ skill

    players = 3000 * scale
    a, b = (players * rng.random((2, 20 * players)) ** 2).astype(int)
    skill = rng.normal(size=players)
    won = skill[a] - skill[b] > rng.logistic(size=len(a))
    return Case(fun, np.zeros(players), (np.where(won, a, b), np.where(won, b, a)))


def optimal_transport(rng):
    def fun(v, costs):
        return 0.01 * jnp.mean(jax.nn.logsumexp((v - costs) / 0.01, axis=1)) - jnp.mean(v)

    sources, sinks = rng.random((400, 1, 2)), rng.beta(2, 3, (300, 2))
    return Case(fun, np.zeros(300), (np.sum((sources - sinks) ** 2, axis=-1),))


def gaussian_mixture(rng, scale=1):
    def fun(p, samples):
        logits, means, log_widths = p.reshape(3, 3)
        log_densities = jax.scipy.stats.norm.logpdf(samples[:, None], means, jnp.exp(log_widths))
        fit = jax.nn.logsumexp(log_densities + jax.nn.log_softmax(logits), axis=1)
        return -jnp.mean(fit) + 1e-3 * jnp.sum(logits) ** 2

    samples = rng.normal([-2, 0.5, 3], [1, 0.6, 1.5], (2000 * scale, 3)).ravel()
    return Case(fun, np.array([0, 0, 0, -1.0, 0, 1, 0, 0, 0]), (samples,))


def hanging_chain(rng):
    def fun(x, masses):
        inner = x.reshape(-1, 2)
        joints = jnp.concatenate([jnp.zeros((1, 2)), inner, jnp.array([[1.0, 0]])])
        lengths = jnp.linalg.norm(jnp.diff(joints, axis=0), axis=1)
        return 2000 * jnp.sum((lengths - 1.3 / 81) ** 2) + masses @ inner[:, 1]

    t = np.linspace(0, 1, 82)[1:-1]
    return Case(fun, np.stack([t, 2 * t * (t - 1)], 1).ravel(), (rng.uniform(0.05, 0.15, 80),))


def item_response(rng):
    def fun(x, answers):
        ability, difficulty, log_slope = x[:600], x[600:640], x[640:]
        logits = jnp.exp(log_slope) * (ability[:, None] - difficulty)
        return jnp.sum(optax.sigmoid_binary_cross_entropy(logits, answers)) + x @ x / 2

    logits = rng.lognormal(0, 0.4, 40) * (rng.normal(size=(600, 1)) - rng.normal(size=40))
    return Case(fun, np.zeros(680), (1.0 * (logits > rng.logistic(size=(600, 40))),))


def pendulum_control(rng):
    def fun(torques, goals):
        def advance(state, torque):
            angle, speed = state
            speed += 0.05 * (torque - jnp.sin(angle) - 0.1 * speed)
            return (angle + 0.05 * speed, speed), angle

        angles = jax.lax.scan(advance, (0.0, 0.0), torques)[1]
        return jnp.sum((angles - goals) ** 2) + 0.05 * torques @ torques

    return Case(fun, np.zeros(200), (np.repeat(rng.uniform(-1, 1, 5), 40),))


def garch(rng):
    def fun(p, returns):
        floor, (reaction, memory) = jnp.exp(p[0]), jax.nn.sigmoid(p[1:3])

        def advance(variance, shock):
            following = floor + reaction * shock**2 + memory * variance
            return following, jnp.log(variance) + shock**2 / variance

        return jnp.mean(jax.lax.scan(advance, jnp.var(returns), returns - p[3])[1])

    variance, returns = 1, rng.normal(size=3000)
    for day in range(3000):
        returns[day] *= np.sqrt(variance)
        variance = 0.05 + 0.1 * returns[day] ** 2 + 0.85 * variance
    return Case(fun, np.array([-1.0, -1, 0, 0]), (returns,))


def tomography(rng):
    def fun(x, rays, counts):
        depths = rays @ x
        edges = jnp.sum(jnp.sqrt(slopes_squared(x.reshape(64, 64)) + 1e-2))
        return jnp.sum(1000 * jnp.exp(-depths) + counts * depths) + edges

    starts, ends = rng.uniform(0, 64, (2, 3000, 1, 2))
    pixels = (starts + np.linspace(0, 1, 40)[:, None] * (ends - starts)).astype(int) @ [64, 1]
    indices = np.stack([np.repeat(np.arange(3000), 40), pixels.ravel()], axis=1)
    rays = sparse.BCOO((np.full(len(indices), 0.025), indices), shape=(3000, 4096))
    counts = rng.poisson(1000 * np.exp(-picture(rng, 64, 0).ravel()[pixels].mean(1)))
    return Case(fun, np.zeros(4096), (rays, 1.0 * counts))


def epidemic(rng):
    def infections(p):
        def advance(state, _):
            susceptible, infected = state
            new = jnp.exp(p[0]) * susceptible * infected
            return (susceptible - new, infected + new - jnp.exp(p[1]) * infected), new

        return jnp.exp(p[3]) * jax.lax.scan(advance, (1.0, jnp.exp(p[2])), length=200)[1]

    def fun(p, cases):
        expected = infections(p)
        return jnp.sum(expected - cases * jnp.log(expected))

    cases = rng.poisson(infections(np.log([0.2, 0.08, 1e-3, 1e5])))
    return Case(fun, np.log([0.25, 0.1, 2e-3, 5e4]), (1.0 * cases,))


def beta_regression(rng):
    def fun(p, features, shares):
        means, precision = jax.nn.sigmoid(features @ p[1:]), jnp.exp(p[0])
        return -jnp.mean(stats.beta.logpdf(shares, means * precision, (1 - means) * precision))

    features = correlated(rng, 3000, 15, 0.6)
    means = 1 / (1 + np.exp(-features @ rng.normal(size=15) / 6))
    return Case(fun, np.zeros(16), (features, rng.beta(20 * means, 20 * (1 - means))))


def sequence_labelling(rng):
    def fun(w, features, labels):
        scores, moves = features @ w[:100].reshape(20, 5), w[100:].reshape(5, 5)

        def advance(paths, score):
            return jax.nn.logsumexp(paths[:, :, None] + moves, axis=1) + score, None

        everything = jax.nn.logsumexp(jax.lax.scan(advance, scores[0], scores[1:])[0], axis=1)
        seen = jnp.sum(scores * labels) + jnp.sum((labels[:-1] @ moves) * labels[1:])
        return jnp.sum(everything) - seen + w @ w / 2

    labels = np.eye(5)[np.cumsum(rng.choice(3, (20, 200), p=[0.7, 0.2, 0.1]), axis=0) % 5]
    features = labels @ rng.normal(size=(5, 20)) / 3 + rng.normal(size=(20, 200, 20))
    return Case(fun, np.zeros(125), (features, labels))


def nonlinear_diffusion(rng):
    def fun(x, sources):
        u = x.reshape(sources.shape)
        return jnp.mean((1 + 100**2 * slopes_squared(jnp.pad(u, 1))) ** 1.5) - jnp.mean(sources * u)

    return Case(fun, np.zeros(99**2), (30 * picture(rng, 99, 0),))


def spike_deconvolution(rng):
    def fun(x, response, trace):
        errors = jnp.convolve(x, response, "same") - trace
        return errors @ errors + 0.1 * jnp.sum(jnp.sqrt(x**2 + 1e-3))

    response, spikes = np.exp(-np.arange(25) / 6), rng.exponential(size=8000)
    trace = np.convolve(spikes * (rng.random(8000) < 0.02), response, "same")
    return Case(fun, np.zeros(8000), (response, trace + rng.normal(size=8000) / 20))


def student_covariance(rng):
    def fun(p, samples):
        root = jnp.diag(jnp.exp(p[10:20])).at[np.triu_indices(10, 1)].set(p[20:])
        distances = jnp.sum(((samples - p[:10]) @ root) ** 2, axis=1)
        return 7 * jnp.mean(jnp.log1p(distances / 4)) - jnp.sum(p[10:20])

    samples = correlated(rng, 4000, 10, 0.85) / np.sqrt(rng.chisquare(4, (4000, 1)) / 4)
    return Case(fun, np.zeros(65), (samples * rng.lognormal(size=10) + 1,))


def power_curve(rng):
    def fun(p, times, readings):
        curve = p[0] + p[1] * times ** p[2] * jnp.exp(-p[3] * times)
        return jnp.sum(p[4] + ((readings - curve) * jnp.exp(-p[4])) ** 2 / 2)

    times = rng.uniform(0.2, 10, 3000)
    readings = 1 + 4 * times**0.7 * np.exp(-0.3 * times) + rng.normal(size=3000) / 4
    return Case(fun, np.array([0, 3, 1, 0.5, 0]), (times, readings))


FILES = ("a9a", "mushrooms", "german_numer")

# The default method was developed against these and the data files.
TUNED = {
    "cancer_unscaled": cancer_unscaled,
    "fourier_features": fourier_features,
    "sparse_logistic": sparse_logistic,
    "multinomial_digits": multinomial_digits,
    "log_sum_exp": log_sum_exp,
    "poisson": poisson,
    "cox_survival": cox_survival,
    "easy_least_squares": easy_least_squares,
    "rosenbrock_2": partial(rosenbrock, 2),
    "rosenbrock_100": partial(rosenbrock, 100),
    "peak_fit": peak_fit,
    "gaussian_process": gaussian_process,
    "matrix_completion": matrix_completion,
    "total_variation": total_variation,
    "minimal_surface": minimal_surface,
    "robust_smoothing": partial(robust_smoothing, 1_000_000),
    "negative_binomial": negative_binomial,
    "huber_regression": huber_regression,
    "kernel_machine": kernel_machine,
    "deblurring": deblurring,
    "paired_comparisons": paired_comparisons,
    "optimal_transport": optimal_transport,
    "gaussian_mixture": gaussian_mixture,
    "hanging_chain": hanging_chain,
    "item_response": item_response,
    "pendulum_control": pendulum_control,
    "garch": garch,
    "tomography": tomography,
    "epidemic": epidemic,
    "beta_regression": beta_regression,
    "sequence_labelling": sequence_labelling,
    "nonlinear_diffusion": nonlinear_diffusion,
    "spike_deconvolution": spike_deconvolution,
    "student_covariance": student_covariance,
    "power_curve": power_curve,
}


# These can be made larger, by a factor in the size of their data.
SCALABLE = "sparse_logistic log_sum_exp poisson cox_survival total_variation".split()
SCALABLE += ["paired_comparisons", "gaussian_mixture"]


def cases(data: Path | None, only: list[str], scale: int = 1) -> Iterator[tuple[str, Case]]:
    """The problems named in `only`, or all that exist at this scale. Some need `data`."""
    everything = [*(FILES if data else ()), *TUNED, *HELD_OUT] if scale == 1 else SCALABLE
    for name in only or everything:
        if name in FILES:
            case = logistic_file(name, data)
        else:
            larger = {} if scale == 1 else {"scale": scale}
            case = (TUNED | HELD_OUT)[name](np.random.default_rng(0), **larger)
        yield name, Case(case.fun, *jax.device_put((case.x0, case.args)))
