"""The 35 least-squares problems of Moré, Garbow and Hillstrom (ACM TOMS 7, 1981).

`PROBLEMS` maps each name to its residuals, standard start, and published minima (local ones too).
"""

import jax.numpy as jnp
import numpy as np
from jax.numpy import cos, exp, sin

PROBLEMS = {}


def problem(x0, *minima):
    def register(residuals):
        PROBLEMS[residuals.__name__] = residuals, np.array(x0, float), minima or (0.0,)
        return residuals

    return register


def count(n):
    return np.arange(1.0, n + 1)


def join(*parts):
    return jnp.concatenate([jnp.atleast_1d(part) for part in parts])


def numbers(text, scale):
    return np.array(text.split(), float) * scale


@problem([-1.2, 1])
def rosenbrock(x):
    return join(10 * (x[1::2] - x[::2] ** 2), 1 - x[::2])


@problem([0.5, -2], 0, 48.9842)
def freudenstein_roth(x):
    a, b = x
    return join(a - 13 + ((5 - b) * b - 2) * b, a - 29 + ((b + 1) * b - 14) * b)


@problem([0, 1])
def powell_badly_scaled(x):
    return join(1e4 * x[0] * x[1] - 1, exp(-x[0]) + exp(-x[1]) - 1.0001)


@problem([1, 1])
def brown_badly_scaled(x):
    return join(x[0] - 1e6, x[1] - 2e-6, x[0] * x[1] - 2)


@problem([1, 1])
def beale(x):
    return join(*(y - x[0] * (1 - x[1] ** i) for i, y in enumerate([1.5, 2.25, 2.625], 1)))


@problem([0.3, 0.4], 124.362)
def jennrich_sampson(x):
    i = count(10)
    return 2 + 2 * i - exp(i * x[0]) - exp(i * x[1])


@problem([-1, 0, 0])
def helical_valley(x):
    turn = jnp.arctan(x[1] / x[0]) / (2 * np.pi) + 0.5 * (x[0] < 0)
    return join(10 * (x[2] - 10 * turn), 10 * (jnp.hypot(x[0], x[1]) - 1), x[2])


@problem([1, 1, 1], 8.21487e-3)
def bard(x):
    y, u = numbers("14 18 22 25 29 32 35 39 37 58 73 96 134 210 439", 1e-2), count(15)
    return y - x[0] - u / ((16 - u) * x[1] + np.minimum(u, 16 - u) * x[2])


@problem([0.4, 1, 0], 1.12793e-8)
def gaussian(x):
    y = numbers("9 44 175 540 1295 2420 3521 3989 3521 2420 1295 540 175 44 9", 1e-4)
    return x[0] * exp(-x[1] * ((8 - count(15)) / 2 - x[2]) ** 2 / 2) - y


@problem([0.02, 4000, 250], 87.9458)
def meyer(x):
    y = "34780 28610 23650 19630 16370 13720 11540 9744 8261 7030 6005 5147 4427 3820 3307 2872"
    return x[0] * exp(x[1] / (45 + 5 * count(16) + x[2])) - numbers(y, 1)


@problem([5, 2.5, 0.15])
def gulf(x):
    t = count(99) / 100
    return exp(-(jnp.abs(25 + (-50 * np.log(t)) ** (2 / 3) - x[1]) ** x[2]) / x[0]) - t


@problem([0, 10, 20])
def box(x):
    t = count(10) / 10
    return exp(-t * x[0]) - exp(-t * x[1]) - x[2] * (np.exp(-t) - np.exp(-10 * t))


@problem([3, -1, 0, 1])
def powell_singular(x):
    a, b, c, d = x.reshape(-1, 4).T
    return join(a + 10 * b, 5**0.5 * (c - d), (b - 2 * c) ** 2, 10**0.5 * (a - d) ** 2)


@problem([-3, -1, -3, -1])
def wood(x):
    a, b, c, d = x
    valleys = 10 * (b - a**2), 1 - a, 90**0.5 * (d - c**2), 1 - c
    return join(*valleys, 10**0.5 * (b + d - 2), (b - d) / 10**0.5)


@problem([0.25, 0.39, 0.415, 0.39], 3.07505e-4)
def kowalik_osborne(x):
    y = numbers("1957 1947 1735 1600 844 627 456 342 323 235 246", 1e-4)
    u = numbers("40000 20000 10000 5000 2500 1670 1250 1000 833 714 625", 1e-4)
    return y - x[0] * (u**2 + u * x[1]) / (u**2 + u * x[2] + x[3])


@problem([25, 5, -5, -1], 85822.2)
def brown_dennis(x):
    t = count(20) / 5
    return (x[0] + t * x[1] - np.exp(t)) ** 2 + (x[2] + x[3] * np.sin(t) - np.cos(t)) ** 2


@problem([0.5, 1.5, -1, 0.01, 0.02], 5.46489e-5)
def osborne_1(x):
    y = """844 908 932 936 925 908 881 850 818 784 751 718 685 658 628 603 580 558 538 522 506 490
    478 467 457 448 438 431 424 420 414 411 406"""
    t = 10 * (count(33) - 1)
    return numbers(y, 1e-3) - x[0] - x[1] * exp(-t * x[3]) - x[2] * exp(-t * x[4])


@problem([1, 2, 1, 1, 1, 1], 0, 5.65565e-3)
def biggs(x):
    t = count(13) / 10
    y = np.exp(-t) - 5 * np.exp(-10 * t) + 3 * np.exp(-4 * t)
    return x[2] * exp(-t * x[0]) - x[3] * exp(-t * x[1]) + x[5] * exp(-t * x[4]) - y


@problem([1.3, 0.65, 0.65, 0.7, 0.6, 3, 5, 7, 2, 4.5, 5.5], 4.01377e-2)
def osborne_2(x):
    y = """1366 1191 1112 1013 991 885 831 847 786 725 746 679 608 655 616 606 602 626 651 724 649
    649 694 644 624 661 612 558 533 495 500 423 395 375 372 391 396 405 428 429 523 562 607 653 672
    708 633 668 645 632 591 559 597 625 739 710 729 720 636 581 428 292 162 98 54"""
    t = (count(65) - 1) / 10
    peaks = exp(-((t[:, None] - x[8:]) ** 2) * x[5:8]) @ x[1:4]
    return numbers(y, 1e-3) - x[0] * exp(-t * x[4]) - peaks


@problem(np.zeros(9), 1.39976e-6)
def watson(x):
    powers = np.vander(count(29) / 29, 9, increasing=True)
    fit = powers[:, :-1] @ (count(8) * x[1:]) - (powers @ x) ** 2 - 1
    return join(fit, x[0], x[1] - x[0] ** 2 - 1)


@problem(np.tile([-1.2, 1], 5))
def extended_rosenbrock(x):
    return rosenbrock(x)


@problem(np.tile([3, -1, 0, 1], 3))
def extended_powell(x):
    return powell_singular(x)


@problem(count(10), 7.08765e-5)
def penalty_1(x):
    return join(1e-5**0.5 * (x - 1), x @ x - 0.25)


@problem(np.full(10, 0.5), 2.93660e-4)
def penalty_2(x):
    e, y = exp(x / 10), np.exp(count(10) / 10)
    small = join(e[1:] + e[:-1] - y[1:] - y[:-1], e[1:] - np.exp(-0.1))
    return join(x[0] - 0.2, 1e-5**0.5 * small, count(10)[::-1] @ x**2 - 1)


@problem(1 - count(10) / 10)
def variably_dimensioned(x):
    total = count(10) @ (x - 1)
    return join(x - 1, total, total**2)


@problem(np.full(10, 0.1), 0, 2.79506e-5)
def trigonometric(x):
    return 10 - jnp.sum(cos(x)) + count(10) * (1 - cos(x)) - sin(x)


@problem(np.full(10, 0.5), 0, 1)
def brown_almost_linear(x):
    return join(x[:-1] + jnp.sum(x) - 11, jnp.prod(x) - 1)


GRID = count(10) / 11


@problem(GRID * (GRID - 1))
def discrete_boundary_value(x):
    return -jnp.diff(jnp.pad(x, 1), 2) + (x + GRID + 1) ** 3 / (2 * 11**2)


@problem(GRID * (GRID - 1))
def discrete_integral_equation(x):
    kernel = np.minimum.outer(GRID, GRID) * (1 - np.maximum.outer(GRID, GRID))
    return x + kernel @ (x + GRID + 1) ** 3 / 22


@problem(-np.ones(10))
def broyden_tridiagonal(x):
    padded = jnp.pad(x, 1)
    return (3 - 2 * x) * x - padded[:-2] - 2 * padded[2:] + 1


@problem(-np.ones(10))
def broyden_banded(x):
    band = np.tri(10, k=1) - np.tri(10, k=-6) - np.eye(10)
    return x * (2 + 5 * x**2) + 1 - band @ (x * (1 + x))


@problem(np.ones(10), 10)
def linear_full_rank(x):
    return jnp.pad(x, (0, 10)) - jnp.sum(x) / 10 - 1


@problem(np.ones(10), 20 * 19 / (2 * 41))
def linear_rank_1(x):
    return count(20) * (count(10) @ x) - 1


@problem(np.ones(10), (20**2 + 3 * 20 - 6) / (2 * 37))
def linear_rank_1_with_zeros(x):
    return jnp.pad(count(18) * (count(10)[1:-1] @ x[1:-1]), 1) - 1


@problem(count(8) / 9, 3.51687e-3)
def chebyquad(x):
    terms = [jnp.ones_like(x), 2 * x - 1]
    for _ in range(7):
        terms.append(2 * terms[1] * terms[-1] - terms[-2])
    integrals = [0 if i % 2 else -1 / (i**2 - 1) for i in range(1, 9)]
    return jnp.stack(terms[1:]).mean(axis=1) - np.array(integrals)
