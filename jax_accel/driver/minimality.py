"""Whether there is a way down that Newton's model does not show: the second half of the audit."""

from typing import NamedTuple

import jax.numpy as jnp
from jax import Array

from jax_accel.branching import select, when
from jax_accel.driver.flatness import has_outrun, is_scale_invariant, is_wedged
from jax_accel.driver.lines import choose_lines
from jax_accel.driver.local import Local
from jax_accel.driver.resolution import is_drowned, is_plunging
from jax_accel.driver.rounding import Noise, value_scale
from jax_accel.driver.stationarity import Stationarity
from jax_accel.driver.survey import Survey, survey_around
from jax_accel.driver.trail import History
from jax_accel.driver.valley import Valley, follow_valley
from jax_accel.numerics import epsilon, nonzero, tiny, value_noise
from jax_accel.reductions import every, largest, some, total
from jax_accel.types import Counts, Point


class Surroundings(NamedTuple):
    """What lies where the curvature is negative, zero or fleeting.

    Attributes:
        lower: `best` is a lower point, and worth going to.
        sagging: the floor of a curved valley is lower nearby.
        asymptote: the objective levels off without a minimum.
        drowned: rounding hides where some variable belongs.
        refuted: for these reasons or another, the point cannot count as a minimiser.
    """

    lower: Array
    best: Point
    sagging: Array
    asymptote: Array
    drowned: Array
    refuted: Array
    counts: Counts


def look_around(
    local: Local, newton: Stationarity, history: History, active: Array
) -> Surroundings:
    start, trail, steps, _, sagged = history
    chart, product, balance, *_ = local
    here, size, stationary, rounding = chart.point, chart.size, newton.holds, newton.rounding
    lines = choose_lines(local, newton, start, jnp.where(active & stationary, steps, -1))
    doubt, first, second, *_ = lines
    noise = Noise(
        newton.noise + stationary * newton.decrement,
        newton.grad_error + stationary * jnp.abs(here.grad),
        balance.scale,
        rounding.trifle,
    )
    surveyed = active & some(first != 0) & (stationary | ~newton.helps | newton.concave)
    line = when(
        surveyed,
        lambda _: survey_around(chart, lines, noise, surveyed),
        Survey.skipped(here),
    )

    crept = stationary & ~line.level & trail.creeps_along(first, here, start)
    # Variables that lose their curvature, as at the minimum of x⁴, also arrive late for no gain.
    creeping = crept & (some(doubt.direction != 0) | every(second == 0))
    suspect = line.asymptote | creeping
    radial = surveyed & newton.radial
    tested = suspect | radial
    invariant = when(
        tested, lambda _: is_scale_invariant(chart, first, start, noise, radial), tested
    )
    tail = suspect & ~invariant
    # Along the ray of such an objective, any slope is rounding.
    radial &= invariant
    line = line._replace(
        lower=line.lower & ~(radial & (line.best.value > here.value - noise.value))
    )

    last_digits = total((epsilon(size) * balance.scale * size) ** 2)
    error = 4 * rounding.value + value_noise(here.value) + last_digits
    valley = Valley.skipped(here)
    if balance.factor is not None:
        winding = surveyed & stationary & ~(line.lower | line.level | tail)
        course, scale = lines.valley(balance.scale)
        valley = when(
            winding, lambda _: follow_valley(chart, product, scale, course, error, winding), valley
        )
    floor = valley.best
    # Rounding grows with the variables, which a stride from near the origin can multiply.
    ratio = largest(balance.scale * floor.x) / (largest(balance.scale * size) + tiny(size))
    fall, error = valley.beneath - floor.value, error * jnp.clip(ratio, 1, 1000)
    # A slight fall only refutes the point: to follow it would lead on to where rounding hides it.
    # The method may drift there too, so after an earlier fall or a creep, less evidence will do.
    sagging, steep = fall > error / jnp.where(sagged | crept, 4, 1), fall > 256 * error

    growth, flat = size / (jnp.abs(start.x) + 1), doubt.direction * nonzero(balance.scale)
    asymptote = tail | has_outrun(rounding, here.value, growth, flat, line.level, stationary)
    asymptote |= stationary & is_wedged(noise.value / value_scale(here, start), growth, flat)
    asymptote &= ~radial
    drowned = is_drowned(local, newton, start)
    refuted = line.lower | sagging | asymptote | drowned | is_plunging(local, newton)
    refuted |= doubt.negative & (line.cramped | ~rounding.interior)
    # With no slope and no curvature in any variable, nothing tells a minimum from a plateau.
    refuted |= line.level & every(balance.scale == 0)
    counts = Counts(line.evaluations + tested + valley.evaluations, products=doubt.products + 2)
    best = select(steep, floor, line.best)
    return Surroundings(line.lower | steep, best, sagging, asymptote, drowned, refuted, counts)
