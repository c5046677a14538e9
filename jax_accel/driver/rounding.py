"""The rounding error of an objective and its gradient, measured at one point."""

from typing import NamedTuple

import jax.numpy as jnp
from jax import Array, lax

from jax_accel.branching import select
from jax_accel.driver.chart import Chart
from jax_accel.numerics import epsilon, nonzero, scatter, tiny
from jax_accel.reductions import total, typical
from jax_accel.types import Point, VectorMap

NOISE_PROBES = 5


class Rounding(NamedTuple):
    value: Array
    grad: Array  # the error of evaluating the gradient
    stiffness: Array  # |H| |x|: how the gradient responds to relative errors in x
    unmodelled: Array  # the variables whose curvature predicted next to nothing
    faded: Array  # those among them where the rounding of other variables is not to blame
    underflowed: Array  # those whose curvature is too near underflow to measure
    interior: Array  # whether the objective is finite all around
    vanished: Array  # the variables that are next to nothing beside their start
    trifle: Array  # a change in value that the remains of vanished variables can cause


class Noise(NamedTuple):
    """Rounding errors: of the value, and of each partial derivative.

    `scale` is the balance's, and `trifle` is as in `Rounding`.
    """

    value: Array
    grad: Array
    scale: Array
    trifle: Array


class _Probes(NamedTuple):
    most: list[Array]  # the errors of value and gradient, the latter's odd part, and the stiffness
    previous: Array
    felt: Array
    unmodelled: Array


def measure_rounding(
    chart: Chart, product: VectorMap, scale: Array, start: Point, tol: Array
) -> Rounding:
    """Nudge the point, and take as rounding whatever the quadratic model fails to predict."""
    here, size, eps = chart.point, chart.size, epsilon(scale)
    # A variable near zero still needs a nudge that registers beside the data it is added to.
    natural = jnp.sqrt(value_scale(here, start)) / nonzero(scale)
    needed = (64 * jnp.abs(here.grad) / nonzero(scale) + eps**0.75 * typical(scale * size)) / scale
    needed = jnp.where(scale > 0, needed, jnp.inf)
    needed = jnp.where((scale > 0) & (size > jnp.maximum(jnp.abs(start.x), 1) / 16), 0, needed)
    # It stays within tolerance, or the curvature of a degenerate minimum would pass for noise.
    unit = jnp.where(jnp.abs(start.x) > eps**0.5, jnp.abs(start.x), 1)

    def probe(index: Array, carry: _Probes) -> _Probes:
        mirrored = index == 3
        signs = jnp.where(mirrored, -1, 1) * scatter(size.size, 100 + index - mirrored, size)
        wide = (index == 0) | ((index > 1) & ~carry.felt)
        reach = jnp.maximum(eps**0.75, (index == 0) * jnp.minimum(tol, 1e-3))
        extra = wide * jnp.minimum(reach * jnp.minimum(natural, unit), needed)
        nudge = reach * size + extra
        value, grad = chart.mismatch(signs * nudge)
        errors = (
            jnp.where(index > 0, value, 0),
            jnp.where(index > 0, grad, 0),
            mirrored * (grad - carry.previous),
            product(signs * size),
        )
        share = jnp.abs(grad) / (scale * (scale * nudge))
        # An inflection at zero shows only in the one wide probe, and at the edge of it.
        allowed = jnp.where((index == 0) & (extra > reach * size), 0.05, 0.2)
        return _Probes(
            [jnp.maximum(a, jnp.abs(b)) for a, b in zip(carry.most, errors, strict=True)],
            grad,
            jnp.where(index == 1, share < 0.3, carry.felt),
            carry.unmodelled | (wide & (share > allowed)),
        )

    # The first probe tests the model as far as the tolerance. The second shows which small
    # variables are felt without widening, which would turn their curvature into noise. The next two
    # are opposites.
    zeros, none = jnp.zeros_like(size), jnp.zeros(size.shape, bool)
    least = [eps * jnp.abs(here.value), zeros, zeros, zeros]
    found = lax.fori_loop(0, NOISE_PROBES, probe, _Probes(least, zeros, none, none))
    interior = jnp.isfinite(found.most[0] + total(sum(found.most[1:], zeros)))
    value, grad, uneven, stiffness = select(interior, found.most, least)
    # Underflow spoils the scales too, so the products are asked as well.
    underflowed = (scale < tiny(scale) ** 0.35) | (found.most[3] < tiny(scale) ** 0.7 * size)
    stiffness, failed = jnp.maximum(stiffness, scale * (scale * size)), interior & found.unmodelled
    faded = failed & (stiffness <= 4 * scale * (scale * size))
    # What opposite nudges agree on comes from the third derivative, not from rounding.
    grad = jnp.minimum(grad, 1000 * uneven) + chart.own_error()
    # The bias of a unit whose weights have decayed to nothing acts only through their remains.
    vanished = size < eps**0.5 * jnp.minimum(jnp.abs(start.x), 1)
    remains = total(jnp.where(vanished, scale * size, 0) ** 2)
    unseen = eps * jnp.clip(start.value - here.value, 0, jnp.abs(here.value))
    trifle = jnp.minimum(1e4 * remains, unseen)
    failed, faded = failed | underflowed, faded | underflowed
    return Rounding(value, grad, stiffness, failed, faded, underflowed, interior, vanished, trifle)


def value_scale(here: Point, start: Point) -> Array:
    """How large the objective is, even where its minimum is 0."""
    return jnp.abs(here.value) + jnp.abs(start.value)


def default_tolerance(x: Array) -> float:
    """The accuracy that most solves reach at the rounding floor."""
    return epsilon(x) ** (2 / 3)


def collapse_ratio(x: Array) -> float:
    """How far the variables must have shrunk to count as heading for the origin."""
    return 8 * epsilon(x) ** 0.5
