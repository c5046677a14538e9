"""Whether a point is stationary: the first half of the audit.

It is if the Newton step is within tolerance in every variable, or if both the gradient and the
decrease that it promises are within their measured rounding errors.
"""

from typing import NamedTuple

import jax.numpy as jnp
from jax import Array, lax

from jax_accel.branching import select, when
from jax_accel.driver.chart import Chart, FaceChart
from jax_accel.driver.clearing import Cleared, Clearing
from jax_accel.driver.flatness import radial_axis
from jax_accel.driver.local import Local
from jax_accel.driver.rounding import (
    NOISE_PROBES,
    Rounding,
    collapse_ratio,
    default_tolerance,
    measure_rounding,
    value_scale,
)
from jax_accel.numerics import change, epsilon, nonzero, tiny, value_noise
from jax_accel.reductions import dot, every, largest, some, total, typical
from jax_accel.types import Counts, Point

# Curvature that overstates a change in slope by this factor belongs to a barrier.
_MISJUDGED = 1e3
# About the largest that float32 resolves, or conjugate gradients within their limit.
_WORST_CONDITION = 1e6
# Up to this, they also hold the variables to `tol`. Each tenfold more can double their work.
_USUAL_CONDITION = 1e4


class Stationarity(NamedTuple):
    """What Newton's model says of a point.

    Attributes:
        holds: the point is stationary.
        within_tol: that needed no allowance for rounding.
        step: the Newton step, cut to `unit`.
        long: the entries of the step that change more than half of their variable's digits.
        unit: each variable's size, or that of its start, or 1 if those are smaller.
        helps: `better`, which the step leads to, is worth going to.
        final: the step to `better` is so short and exact that another would only follow rounding.
        cleared: the point with some variables at exactly 0.
        radial: the point lies near an axis, and the objective may depend on its direction alone.
        concave: the step met negative curvature, so its length means nothing.
        warped: curvature along the step is slight, or changes within the distance that rounding
            leaves open.
        decrement: the decrease that the model promises, doubled.
        noise: the rounding error of the value.
        grad_error: that of each partial derivative.
    """

    holds: Array
    within_tol: Array
    step: Array
    long: Array
    unit: Array
    helps: Array
    better: Point
    final: Array
    cleared: Cleared
    radial: Array
    concave: Array
    warped: Array
    decrement: Array
    noise: Array
    grad_error: Array
    rounding: Rounding
    counts: Counts


def stationarity(
    local: Local,
    start: Point,
    tol: Array,
    limit: Array,
    strikes: Array,
) -> Stationarity:
    """Judge the chart's point, with at most `limit` products for the Newton step.

    Each of the `strikes`, an audit in a row that saw no progress, is evidence that the gradient's
    rounding error is larger than measured, and quadruples the allowance for it.
    """
    chart, product, balance, damping, _ = local
    here, size, eps = chart.point, chart.size, epsilon(chart.size)
    live, scale = balance.scale > 0, nonzero(balance.scale)
    unit = jnp.maximum(jnp.maximum(size, jnp.abs(start.x)), 1)
    rounding = measure_rounding(chart, product, balance.scale, start, tol)

    # A variable whose optimum is 0 has no size of its own. It borrows one from the others, through
    # the curvature, or from the start if all are 0.
    collapsed = largest(size) < collapse_ratio(size) * largest(start.x)
    collapsed &= typical(scale * size) < collapse_ratio(size) * typical(scale * start.x)
    collapsed &= every(~live | (start.x == 0) | (size < jnp.abs(start.x) / 16))
    inherited = collapsed * eps * typical(balance.scale * start.x)
    usual = typical(balance.scale * size) + inherited
    blurred = 8 * typical(jnp.where(live, rounding.grad / scale, 0))
    own = jnp.where(start.x == 0, unit, jnp.maximum(size, jnp.abs(start.x)))

    def borrowed(tol: Array) -> Array:
        share = jnp.maximum(tol**2, 4 * eps)
        return jnp.minimum((share * usual + blurred) / scale + chart.slack, tol * own / 8)

    # A loose `tol` lends more to the step, but must not pass for rounding.
    slack = borrowed(jnp.minimum(tol, default_tolerance(size)))
    allowed = tol * size + borrowed(tol)
    evaluation_error = 4 * rounding.grad + balance.scale * (balance.scale * slack)
    # Float64 has digits to spare. Float32 needs a step that is exact below the gradient's noise.
    spare, margin = (16, 2) if eps < 1e-10 else (1, 8)
    # A boundary cuts steps short, which leaves part of their error behind.
    ulps = 16 if isinstance(chart, FaceChart) else 4
    grad_error = spare * ulps * eps * rounding.stiffness + evaluation_error

    # The residual must be far below tol, or a flat direction could hide behind a stiff one.
    fine = jnp.maximum(tol * eps**0.5, 4 * eps)
    target = (spare * fine * rounding.stiffness + evaluation_error) / scale
    visible = tol * jnp.abs(here.value) + total((eps * balance.scale * size) ** 2) / 16
    # The smallest variable, too, must come within a loose `tol`.
    finest = jnp.clip(default_tolerance(size), tol / size.size, tol)
    finest *= largest(scale * size) + usual

    def enough(step: Array, residual: Array) -> Array:
        small = every(jnp.abs(residual) <= target / margin) & some(step != 0)
        if balance.factor is None:
            # Under stiff coupling, the last digits of x make a gradient that hides a far larger,
            # smooth error. A factor finds that at once, but products must dig for it.
            small &= _WORST_CONDITION * total(residual**2) <= visible
            small &= _USUAL_CONDITION * largest(residual) <= finest
        return small

    # Without damping, rounding along a flat direction would throw off the step in all the others.
    # Along a ray, the Newton step of an objective of the direction alone would only double x.
    axis = radial_axis(here, start, balance.scale)
    damping += axis
    newton = balance.solve(
        lambda v: product(v) + damping * scale * (scale * v),
        -here.grad / scale,
        enough,
        limit,
    )
    solved = every(jnp.abs(newton.residual) <= target)
    balanced_grad = jnp.where(live, here.grad / scale, 0)
    descent = -balance.precondition(balanced_grad)
    decrement = jnp.maximum(dot(-balanced_grad, newton.x), dot(-balanced_grad, descent))
    step = jnp.where(some(newton.x != 0), newton.x, descent) / scale
    quiet = jnp.abs(here.grad) <= grad_error * 4 ** strikes.astype(size.dtype)
    step = jnp.clip(jnp.where(live | quiet, step, -jnp.sign(here.grad) * unit), -unit, unit)

    # Beside a barrier the Newton step is tiny though the minimiser is far. So the slope must also
    # have turned upwards by the edge of the tolerance.
    used = largest(step / nonzero(allowed))
    # Likewise for each variable that has sunk far towards a barrier at zero, and is pulled back.
    pulled = -here.grad * jnp.sign(here.x) > scale * (scale * size) / _MISJUDGED
    lift = jnp.where(pulled & (size < tol * unit / 8), jnp.sign(here.x) * tol * unit / 8, 0)
    # Rounding leaves a stretch along the step in doubt, and the curvature must last over it.
    promised, blur = -dot(here.grad, step), dot(grad_error, jnp.abs(step))
    reach = jnp.minimum(8 * blur / nonzero(promised), 1 / nonzero(8 * largest(step / unit)))
    lifting = some(lift != 0)
    clearing = Clearing.plan(here, balance.scale, rounding)
    moves = [step, step / nonzero(used), jnp.where(lifting, lift, reach * step), clearing.move]
    probed = lax.map(chart.evaluate, jnp.stack(moves))
    better, at_edge, beyond, cleared = map(Point._make, zip(*probed, strict=True))
    surprise = jnp.abs(dot(beyond.grad, step) - (reach - 1) * promised)
    warped = ~lifting & (surprise > reach * promised / 4 + blur)
    flat = promised < eps**0.75 * total((balance.scale * step) ** 2)
    warped |= flat | (largest(step / unit) > 1 / 100)
    pull = -beyond.grad * jnp.sign(lift)
    stranded = (pull > 0) & (scale * (scale * jnp.abs(lift)) > _MISJUDGED * pull)
    # At a degenerate minimum the step covers only part of the error: a third, for a quartic.
    within_tol = solved & every(live | quiet) & (used <= 1 / 4) & ~(dot(at_edge.grad, step) < 0)
    # In that sum, the others can hide a variable on a tail, whose slope only fades.
    left = at_edge.grad / here.grad
    within_tol &= ~some((jnp.abs(step) > used * allowed / 2) & (left >= 0) & (left < 1) & ~quiet)
    # Beside the edge of the objective's domain, a step of any length can still matter to the value.
    within_tol &= rounding.interior | (decrement <= tol * value_scale(here, start))

    noise = rounding.value + dot(grad_error, 4 * eps * size + slack)
    spent = decrement <= 16 * noise
    # Whatever the noise seems to be, a long step that lowers the value as predicted disproves it.
    drop = here.value - better.value
    descending = (drop > decrement / 4) & (drop > 4 * value_noise(here.value)) & ~collapsed
    # So does one beyond the last digits, if the values are precise enough to show it.
    least = jnp.where(drop > 2 * rounding.value, 64 * eps, 1 / 100)
    descending &= some((jnp.abs(step) > least * size) & (size > tol * own))
    # Nudges that reach a singularity pass for noise. Away from it, the fall outlasts the model.
    fading = (dot(better.grad, step) < -promised / 4) & (drop > promised / 2) & (drop < promised)
    descending |= fading & (jnp.fmin(at_edge.value, beyond.value) < here.value - promised)
    # Near a degenerate minimum at the origin the value is exact, so its noise sets no floor.
    at_floor = rounding.interior & every(quiet) & (spent | collapsed) & ~descending
    long = jnp.abs(step) > eps**0.5 * size
    idle = live & ((scale * unit) ** 2 < rounding.trifle)
    course, watched = jnp.where(idle, 0, step), long & ~idle
    suspect = (limit > 0) & at_floor & ~within_tol & some(watched)
    at_floor = when(
        suspect,
        lambda _: ~some(watched & _bends(chart, course, balance.scale, grad_error)),
        at_floor,
    )
    underflows = rounding.interior & _has_underflowed(here, start, decrement)
    holds = (within_tol | at_floor | underflows) & ~some(stranded)

    noise = jnp.where(descending, jnp.minimum(noise, drop / 16), noise)
    noise = 8 * noise + value_noise(here.value)
    helps = (~holds | (used > 1 / 4)) & (change(here, better, noise) < 0)
    final = holds & solved & every(jnp.abs(step) <= eps**0.5 * size + slack)
    if isinstance(chart, FaceChart):
        # What rounding adds along a flat direction can carry the step over a boundary.
        astray = (limit > 0) & flat & ~holds & ~(helps & (drop > noise))
        plain = _plain_step(local, grad_error / scale / 4, astray * limit)
        nearer = when(astray, lambda _: chart.evaluate(plain), here)
        calmer = change(here, nearer, noise) < 0
        better, helps, final = select(calmer, nearer, better), helps | calmer, final | calmer
        # This chart evaluates a point afresh before a solve goes there.
        better = better._replace(x=better.x + jnp.where(stranded, lift, 0))
        helps |= some(stranded)
    counts = Counts(NOISE_PROBES + len(moves), products=2 * NOISE_PROBES + newton.products)
    counts = counts.plus(Counts(suspect, products=suspect))
    return Stationarity(
        holds,
        within_tol,
        step,
        long,
        unit,
        helps,
        better,
        final,
        clearing.judge(start, here, cleared, noise),
        some(axis),
        newton.blocked,
        warped,
        decrement,
        noise,
        grad_error,
        rounding,
        counts,
    )


def _has_underflowed(here: Point, start: Point, decrement: Array) -> Array:
    """Whether the value has all but underflowed on the way in, as x⁴ does long before its slope."""
    eps = epsilon(decrement)
    least = tiny(decrement) / eps
    gone = (decrement < least) & (jnp.abs(here.value) < least) & (eps**2 * start.value > least)
    return gone & (largest(here.x) <= largest(start.x))


def _plain_step(local: Local, target: Array, limit: Array) -> Array:
    """A Newton step from products alone, which reach the `target` before any flat direction."""
    scale = nonzero(local.balance.scale)
    found = local.balance._replace(factor=None).solve(
        local.product,
        -local.chart.point.grad / scale,
        lambda _, residual: every(jnp.abs(residual) <= target),
        limit,
    )
    return found.x / scale


def _bends(chart: Chart, step: Array, scale: Array, grad_error: Array) -> Array:
    """The variables for which the model fails a little way along `step`.

    A step that rounding leaves long is harmless on a valley floor, straight or gently curved.
    But a ravine so narrow that the last digits of one variable hide another's slope bends at once.
    """
    size, eps = chart.size, epsilon(step)
    share = largest(scale * step) / nonzero(eps ** (1 / 3) * largest(scale * size))
    stretch = jnp.clip(step / jnp.maximum(share, eps**0.5), -size, size)
    surprise = jnp.abs(chart.mismatch(stretch)[1])
    return surprise > scale * largest(scale * stretch) / 4 + 4 * grad_error
