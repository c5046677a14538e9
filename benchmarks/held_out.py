"""Problems that were written after the default method was tuned, and have not informed it."""

import jax
import jax.numpy as jnp
import numpy as np
from jax.scipy import special

from benchmarks.cases import Case, correlated, picture, slopes_squared


def probit_regression(rng):
    def fun(w, features, signs):
        return -jnp.mean(special.log_ndtr(signs * (features @ w)))

    features = correlated(rng, 6000, 80, 0.8)
    scores = features @ rng.normal(size=80) / 6 + rng.normal(size=6000)
    return Case(fun, np.zeros(80), (features, np.sign(scores)))


def weibull_survival(rng):
    def fun(p, features, log_times, events):
        z = (log_times - p[1] - features @ p[2:]) * jnp.exp(-p[0])
        return jnp.mean(jnp.exp(z) - events * (z - p[0]))

    features = correlated(rng, 15_000, 25, 0.4) * rng.lognormal(0, 0.7, 25)
    lives = np.exp(1 + features @ rng.normal(size=25) / 10) * rng.weibull(1.5, 15_000)
    ends = rng.exponential(6, 15_000)
    log_times = np.log(np.minimum(lives, ends))
    return Case(fun, np.zeros(27), (features, log_times, 1.0 * (lives < ends)))


def quantile_regression(rng):
    def fun(w, features, targets):
        errors = targets - features @ w
        return jnp.mean(0.9 * errors + 0.05 * jax.nn.softplus(-errors / 0.05))

    features = np.column_stack([np.ones(8000), rng.lognormal(0, 0.5, (8000, 59))])
    targets = features @ rng.normal(size=60) / 5 + features[:, 1] * rng.normal(size=8000)
    return Case(fun, np.zeros(60), (features, targets))


def latent_intensity(rng):
    def fun(v, root, counts):
        log_rates = root @ v
        return jnp.sum(jnp.exp(log_rates) - counts * log_rates) + v @ v / 2

    sites = rng.random((1200, 2))
    root = np.linalg.cholesky(np.exp(-5 * np.linalg.norm(sites[:, None] - sites, axis=-1)))
    counts = rng.poisson(np.exp(1 + root @ rng.normal(size=1200)))
    return Case(fun, np.zeros(1200), (root, 1.0 * counts))


def sensor_positions(rng):
    def fun(x, anchors, neighbours, ranges):
        places = jnp.concatenate([anchors, x.reshape(-1, 2)])
        distances = jnp.linalg.norm(places[:, None] - places[neighbours], axis=-1)
        return jnp.sum((distances - ranges) ** 2)

    places = rng.random((420, 2))
    distances = np.linalg.norm(places[:, None] - places, axis=-1)
    neighbours, ranges = np.argsort(distances)[:, 1:16], np.sort(distances)[:, 1:16]
    start = places[20:] + rng.normal(size=(400, 2)) / 300
    ranges *= rng.normal(1, 0.01, ranges.shape)
    return Case(fun, start.ravel(), (places[:20], neighbours, ranges))


def dose_response(rng):
    def curve(p, log_doses):
        return p[0] + p[1] * jax.nn.sigmoid(p[2] * (log_doses - p[3]))

    def fun(p, log_doses, effects):
        return jnp.sum((curve(p, log_doses) - effects) ** 2)

    log_doses = np.repeat(np.linspace(-4, 4, 20), 6)
    effects = curve([5, 90, 1.6, 0.8], log_doses) + 4 * rng.normal(size=120)
    return Case(fun, np.array([0, 50.0, 1, 0]), (log_doses, effects))


def count_embedding(rng):
    def fun(x, counts):
        log_rates = x[:800].reshape(200, 4) @ x[800:].reshape(4, 150)
        return jnp.sum(jnp.exp(log_rates) - counts * log_rates) + x @ x / 2

    log_rates = 1 + rng.normal(size=(200, 3)) @ rng.normal(size=(3, 150)) / 3
    return Case(fun, rng.normal(size=1400) / 10, (1.0 * rng.poisson(np.exp(log_rates)),))


def group_effects(rng):
    def fun(p, features, groups, signs):
        scores = features @ p[:10] + p[10:][groups]
        return jnp.sum(jax.nn.softplus(-signs * scores)) + p[10:] @ p[10:] / 2

    features, groups = correlated(rng, 50_000, 10, 0.5), rng.zipf(1.2, 50_000) % 5000
    scores = features @ rng.normal(size=10) / 2 + rng.normal(size=5000)[groups]
    signs = np.sign(scores + rng.logistic(size=50_000))
    return Case(fun, np.zeros(5010), (features, groups, signs))


def volume_denoising(rng):
    def fun(x, noisy):
        u = x.reshape(noisy.shape)
        edges = sum(jnp.sum(jnp.log1p(4 * jnp.diff(u, axis=axis) ** 2)) for axis in range(3))
        return jnp.sum((u - noisy) ** 2) + edges / 8

    noisy = picture(rng, 64, 0) * np.hanning(64)[:, None, None] + rng.normal(size=(64,) * 3) / 5
    return Case(fun, noisy.ravel(), (noisy,))


def spatial_prior(rng):
    def fun(scores, root, successes):
        white = jax.scipy.linalg.solve_triangular(root, scores, lower=True)
        return jnp.sum(20 * jax.nn.softplus(scores) - successes * scores) + white @ white / 2

    sites = rng.random((700, 2))
    root = np.linalg.cholesky(np.exp(-3 * np.linalg.norm(sites[:, None] - sites, axis=-1)))
    successes = rng.binomial(20, 1 / (1 + np.exp(-root @ rng.normal(size=700))))
    return Case(fun, np.zeros(700), (root, 1.0 * successes))


def survey_weights(rng):
    def fun(p, answers, margins):
        return jax.nn.logsumexp(jnp.sum(p[answers], axis=1)) - p @ margins + 1e-6 * p @ p

    answers = (rng.beta(2, 3, (20_000, 6)) * 15).astype(int) + 15 * np.arange(6)
    weights = np.exp(rng.normal(size=90)[answers].sum(1) / 2)
    margins = np.bincount(answers.ravel(), np.repeat(weights / weights.sum(), 6), 90)
    return Case(fun, np.zeros(90), (answers, margins))


def dirichlet_counts(rng):
    def fun(p, features, counts):
        shapes = jnp.exp(features @ p.reshape(6, 8))
        each = special.gammaln(shapes + counts) - special.gammaln(shapes)
        whole = special.gammaln(shapes.sum(1) + counts.sum(1)) - special.gammaln(shapes.sum(1))
        return jnp.mean(whole - each.sum(1))

    features = np.column_stack([np.ones(800), correlated(rng, 800, 5, 0.5)])
    shares = [rng.dirichlet(row) for row in np.exp(1 + features @ rng.normal(size=(6, 8)) / 3)]
    return Case(fun, np.zeros(48), (features, 1.0 * rng.multinomial(60, shares)))


def optical_flow(rng):
    def fun(flow, across, down, change):
        u, v = flow.reshape(2, *change.shape)
        mismatch = jnp.sqrt((across * u + down * v + change) ** 2 + 1e-2)
        return jnp.sum(mismatch) + jnp.sum(slopes_squared(u) + slopes_squared(v))

    down, across = np.gradient(picture(rng, 96, 0.5))
    change = across * picture(rng, 96, 0) - down / 2 + rng.normal(size=(96, 96)) / 20
    return Case(fun, np.zeros(2 * 96**2), (across, down, change))


def metric_learning(rng):
    def fun(p, points, alike):
        mapped = points @ p.reshape(12, 12)
        lengths = jnp.sum(mapped**2, axis=1)
        distances = lengths[:, None] + lengths - 2 * mapped @ mapped.T
        return jnp.mean(jax.nn.softplus(alike * (distances - 4))) + 1e-3 * p @ p

    classes = rng.integers(5, size=250)
    points = rng.normal(size=(5, 12))[classes] + correlated(rng, 250, 12, 0.7)
    return Case(fun, np.eye(12).ravel() / 3, (points, 2.0 * (classes[:, None] == classes) - 1))


def gamma_regression(rng):
    def fun(w, features, costs):
        log_means = features @ w
        return jnp.mean(log_means + costs * jnp.exp(-log_means))

    levels = [np.eye(k)[rng.zipf(1.5, 12_000) % k][:, 1:] for k in (8, 15, 25)]
    features = np.column_stack([np.ones(12_000), rng.lognormal(3, 0.3, 12_000), *levels])
    means = np.exp(6 + features @ rng.normal(size=47) / 20)
    return Case(fun, np.zeros(47), (features, rng.gamma(2, means / 2)))


def graph_labels(rng):
    def fun(x, ends, known):
        steps = x[ends[0]] - x[ends[1]]
        return jnp.sum(jnp.sqrt(steps**2 + 0.01)) + jnp.sum(known**2 * (x - known) ** 2)

    first = rng.integers(15_000, size=60_000)
    ends = np.stack([first, (first + rng.zipf(1.5, 60_000)) % 15_000])
    known = np.sign(np.sin(np.arange(15_000) / 700)) * (rng.random(15_000) < 0.3)
    return Case(fun, np.zeros(15_000), (ends, known))


def zero_inflated(rng):
    def fun(p, features, counts):
        absence, log_rates = features @ p[:12], features @ p[12:]
        present = jax.nn.log_sigmoid(-absence) + counts * log_rates - jnp.exp(log_rates)
        either = jnp.logaddexp(jax.nn.log_sigmoid(absence), present)
        return -jnp.mean(jnp.where(counts == 0, either, present))

    features = np.column_stack([np.ones(6000), correlated(rng, 6000, 11, 0.6)])
    present = features @ rng.normal(size=12) / 3 < rng.logistic(size=6000)
    counts = present * rng.poisson(np.exp(1 + features @ rng.normal(size=12) / 6))
    return Case(fun, np.zeros(24), (features, 1.0 * counts))


def travel_choice(rng):
    def fun(w, attributes, chosen):
        return -jnp.mean(jnp.sum(chosen * jax.nn.log_softmax(attributes @ w), axis=1))

    attributes = correlated(rng, 3000 * 6, 25, 0.7).reshape(3000, 6, 25) * rng.lognormal(size=25)
    utilities = attributes @ rng.normal(size=25) / 5 + rng.gumbel(size=(3000, 6))
    return Case(fun, np.zeros(25), (attributes, np.eye(6)[utilities.argmax(1)]))


def inpainting(rng):
    def fun(x, known, seen):
        u = x.reshape(seen.shape)
        bends = u[2:, 1:-1] + u[:-2, 1:-1] + u[1:-1, 2:] + u[1:-1, :-2] - 4 * u[1:-1, 1:-1]
        smooth = jnp.sum(jnp.sqrt(1 + bends**2)) + jnp.sum(slopes_squared(u)) / 10
        return 5 * jnp.sum(known * (u - seen) ** 2) + smooth

    return Case(fun, np.zeros(150**2), (1.0 * (rng.random((150, 150)) < 0.2), picture(rng, 150, 0)))


HELD_OUT = {
    build.__name__: build
    for build in (
        probit_regression,
        weibull_survival,
        quantile_regression,
        latent_intensity,
        sensor_positions,
        dose_response,
        count_embedding,
        group_effects,
        volume_denoising,
        spatial_prior,
        survey_weights,
        dirichlet_counts,
        optical_flow,
        metric_learning,
        gamma_regression,
        graph_labels,
        zero_inflated,
        travel_choice,
        inpainting,
    )
}
