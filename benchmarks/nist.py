"""NIST's Statistical Reference Datasets for nonlinear regression, as plain sums of squares."""

import re
from collections.abc import Iterator
from functools import partial
from pathlib import Path

import jax.numpy as jnp
import numpy as np
from jax.numpy import exp, pi


def saturation(b, x):
    return b[0] * (1 - exp(-b[1] * x))


def chwirut(b, x):
    return exp(-b[0] * x) / (b[1] + b[2] * x)


def enso(b, x):
    cycles = (12, b[1], b[2]), (b[3], b[4], b[5]), (b[6], b[7], b[8])
    angle = 2 * pi * x
    return b[0] + sum(c * jnp.cos(angle / t) + s * jnp.sin(angle / t) for t, c, s in cycles)


def gauss(b, x):
    peaks = sum(b[i] * exp(-(((x - b[i + 1]) / b[i + 2]) ** 2)) for i in (2, 5))
    return b[0] * exp(-b[1] * x) + peaks


def rational(b, x):
    degree = len(b) // 2
    top = sum(b[i] * x**i for i in range(degree + 1))
    return top / (1 + sum(b[degree + i] * x**i for i in range(1, degree + 1)))


def lanczos(b, x):
    return sum(b[i] * exp(-b[i + 1] * x) for i in (0, 2, 4))


MODELS = {
    "Bennett5": lambda b, x: b[0] * (b[1] + x) ** (-1 / b[2]),
    "BoxBOD": saturation,
    "Chwirut1": chwirut,
    "Chwirut2": chwirut,
    "DanWood": lambda b, x: b[0] * x ** b[1],
    "ENSO": enso,
    "Eckerle4": lambda b, x: b[0] / b[1] * exp(-(((x - b[2]) / b[1]) ** 2) / 2),
    "Gauss1": gauss,
    "Gauss2": gauss,
    "Gauss3": gauss,
    "Hahn1": rational,
    "Kirby2": rational,
    "Lanczos1": lanczos,
    "Lanczos2": lanczos,
    "Lanczos3": lanczos,
    "MGH09": lambda b, x: b[0] * (x**2 + x * b[1]) / (x**2 + x * b[2] + b[3]),
    "MGH10": lambda b, x: b[0] * exp(b[1] / (x + b[2])),
    "MGH17": lambda b, x: b[0] + b[1] * exp(-x * b[3]) + b[2] * exp(-x * b[4]),
    "Misra1a": saturation,
    "Misra1b": lambda b, x: b[0] * (1 - (1 + b[1] * x / 2) ** -2),
    "Misra1c": lambda b, x: b[0] * (1 - (1 + 2 * b[1] * x) ** -0.5),
    "Misra1d": lambda b, x: b[0] * b[1] * x / (1 + b[1] * x),
    "Nelson": lambda b, x, z: b[0] - b[1] * x * exp(-b[2] * z),
    "Rat42": lambda b, x: b[0] / (1 + exp(b[1] - b[2] * x)),
    "Rat43": lambda b, x: b[0] / (1 + exp(b[1] - b[2] * x)) ** (1 / b[3]),
    "Roszman1": lambda b, x: b[0] - b[1] * x - jnp.arctan(b[2] / (x - b[3])) / pi,
    "Thurber": rational,
}


def sum_of_squares(model, b, y, *predictors):
    return jnp.sum((model(b, *predictors) - y) ** 2)


def fits(folder: Path) -> Iterator[tuple]:
    """Each fit's name, objective, arguments, two starts and certified parameters."""
    for name, model in MODELS.items():
        lines = (folder / f"{name}.dat").read_text().splitlines()
        table = np.loadtxt([x.split("=")[1] for x in lines if re.match(r"\s*b\d+ =", x)])
        y, *predictors = np.loadtxt(lines[60:]).T
        y = np.log(y) if name == "Nelson" else y
        yield name, partial(sum_of_squares, model), (y, *predictors), table.T[:2], table.T[2]
