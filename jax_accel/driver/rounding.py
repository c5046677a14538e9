"""The rounding error of an objective and its gradient, measured at one point."""

from typing import NamedTuple

import jax.numpy as jnp
from jax import Array, lax

from jax_accel.driver.chart import Chart
from jax_accel.numerics import epsilon, nonzero, scatter, select, tiny, typical
from jax_accel.types import Point, VectorMap

NOISE_PROBES = 4


class Rounding(NamedTuple):
    value: Array
    grad: Array  # the error of evaluating the gradient
    stiffness: Array  # |H| |x|: how the gradient responds to relative errors in x
    unmodelled: Array  # the variables whose curvature predicted next to nothing
    interior: Array  # whether the objective is finite all around


def measure_rounding(chart: Chart, product: VectorMap, scale: Array, start: Point) -> Rounding:
    """Nudge the point, and take as rounding whatever the quadratic model fails to predict."""
    here, size, eps = chart.point, chart.size, epsilon(scale)
    # A variable near zero still needs a nudge that registers beside the data it is added to.
    natural = jnp.sqrt(jnp.abs(here.value) + jnp.abs(start.value)) / nonzero(scale)
    needed = (64 * jnp.abs(here.grad) / nonzero(scale) + eps**0.75 * typical(scale * size)) / scale
    needed = jnp.where(scale > 0, needed, jnp.inf)
    needed = jnp.where((scale > 0) & (size > jnp.maximum(jnp.abs(start.x), 1) / 16), 0, needed)
    # It stays within tolerance, or the curvature of a degenerate minimum would pass for noise.
    unit = jnp.where(jnp.abs(start.x) > eps**0.5, jnp.abs(start.x), 1)
    nudge = eps**0.75 * size + jnp.minimum(eps**0.75 * jnp.minimum(natural, unit), needed)

    def probe(index: Array, most: list[Array]) -> list[Array]:
        signs = scatter(size.size, 100 + index // 2, size)
        signs = jnp.where(index % 2 == 0, signs, -signs)
        errors = *chart.mismatch(signs * nudge), product(signs * size)
        return [jnp.maximum(a, jnp.abs(b)) for a, b in zip(most, errors, strict=True)]

    least = [eps * jnp.abs(here.value), jnp.zeros_like(size), scale * (scale * size)]
    most = lax.fori_loop(0, NOISE_PROBES, probe, least)
    interior = jnp.isfinite(sum(map(jnp.sum, most)))
    value, grad, stiffness = select(interior, most, least)
    unmodelled = (grad > 0.2 * scale * (scale * nudge)) | (scale < tiny(scale) ** 0.35)
    return Rounding(value, grad, stiffness, unmodelled, interior)


def collapse_ratio(x: Array) -> float:
    """How far the variables must have shrunk to count as heading for the origin."""
    return 8 * epsilon(x) ** 0.5
