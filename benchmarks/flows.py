"""`flow.solve` against a hand-written diffrax solve of the second-order equation.

Both are compiled and return the positions at 101 times. The peer tries two solvers, each at the
loosest tolerance at which it is as accurate as `solve` is with its defaults, and keeps the faster.
"""

from collections.abc import Callable
from functools import partial
from typing import NamedTuple

import diffrax
import jax
import jax.numpy as jnp
import numpy as np
import scipy.integrate

import jax_accel as ja
from benchmarks.timing import command_line, figure, header, row, side_by_side

TOLERANCES = 10.0 ** -np.arange(4, 13.1, 0.25)


class Case(NamedTuple):
    fun: Callable
    x0: np.ndarray
    p: float
    end: float
    geometry: ja.geometry.Geometry = ja.geometry.Euclidean()
    precondition: Callable = lambda z, slope: slope  # the inverse Hessian of h at z, times slope


def cases():
    rng = np.random.default_rng(0)
    rows, labels = rng.normal(size=(400, 200)) / 20, rng.choice([-1.0, 1.0], 400)
    target = rows @ rng.dirichlet(np.ones(200))
    power, uniform = ja.geometry.Power(4), np.full(200, 1 / 200)

    def bowl(x):
        return (x[0] ** 2 + 10 * x[1] ** 2) / 2

    def logistic(x):
        return jnp.sum(jnp.logaddexp(0, -labels * (rows @ x)))

    def residual(x):
        return 100 * jnp.sum((rows @ x - target) ** 2)

    def separable(x):
        return 100 * jnp.sum(np.linspace(1, 10, 200) * (x - 1) ** 2)

    def by_hessian(potential):
        return lambda z, slope: jnp.linalg.solve(jax.hessian(potential)(z), slope)

    def on_simplex(z, slope):
        return z * (slope - z @ slope)

    start = 2 + rng.uniform(size=200)
    return {
        "quadratic, 2, p = 2": Case(bowl, np.ones(2), 2, 20),
        "quadratic, 2, p = 4": Case(bowl, np.ones(2), 4, 5),
        "logistic, 200, p = 3": Case(logistic, np.zeros(200), 3, 6),
        "Power(4), 200, Hessian by autodiff": Case(
            separable, start, 2, 10, power, by_hessian(lambda x: jnp.sum(x**2) ** 2)
        ),
        "Simplex, 200, inverse Hessian in closed form": Case(
            residual, uniform, 2, 10, ja.geometry.Simplex(), on_simplex
        ),
    }


def second_order(case):
    """The equation of motion for C = 1, and its series at a time just after the singular start."""
    p, gradient = case.p, jax.grad(case.fun)

    def field(t, y, args=None):
        x, v = y
        force = p**2 * t ** (p - 2) * case.precondition(x + t / p * v, gradient(x))
        return jnp.stack([v, -(p + 1) / t * v - force])

    def start(x0, clock):
        t0, slope = clock ** (1 / p), case.precondition(x0, gradient(x0))
        return t0, jnp.stack([x0 - clock / 2 * slope, -p * clock / (2 * t0) * slope])

    return field, start


def reference(case, ts):
    """SciPy's solution, which shares no integrator with either side."""
    field, start = second_order(case)
    t0, y0 = start(case.x0, 1e-10)
    flat = jax.jit(lambda t, y: field(t, y.reshape(2, -1)).ravel())
    solution = scipy.integrate.solve_ivp(
        flat, (t0, case.end), y0.ravel(), "DOP853", ts[1:], rtol=1e-13, atol=1e-14
    )
    return solution.y.T[:, : case.x0.size]


def peer(case, solver):
    field, start = second_order(case)

    @jax.jit
    def solve(x0, ts, tolerance):
        # The series errs by the square of the clock, so a looser solve may start later.
        t0, y0 = start(x0, jnp.minimum(tolerance**0.5 / 10, ts[1] ** case.p))
        solution = diffrax.diffeqsolve(
            diffrax.ODETerm(field),
            solver,
            jnp.minimum(t0, ts[1]),
            ts[-1],
            None,
            y0,
            saveat=diffrax.SaveAt(ts=ts[1:], fn=lambda t, y, args: y[0]),
            stepsize_controller=diffrax.PIDController(tolerance, tolerance),
            max_steps=100_000,
            throw=False,
        )
        return solution.ys, solution.stats["num_steps"]

    return solve


def ours(case):
    @jax.jit
    def solve(x0, ts):
        flow = ja.flow.solve(case.fun, x0, ja.flow.polynomial(case.p), ts, geometry=case.geometry)
        return flow.x[1:], flow.num_steps

    return solve


def compare(name, case):
    ts = np.linspace(0, case.end, 101)
    truth, inputs = reference(case, ts), jax.device_put((case.x0, ts))

    def error(run):
        return np.abs(run()[0] - truth).max()

    runs = {"ours": partial(ours(case), *inputs)}
    target = error(runs["ours"])
    for solver in diffrax.Dopri8(), diffrax.Tsit5():
        solve = peer(case, solver)
        candidates = (partial(solve, *inputs, jnp.asarray(tolerance)) for tolerance in TOLERANCES)
        if run := next((run for run in candidates if error(run) <= target), None):
            runs[type(solver).__name__] = run
    times = side_by_side(runs, slot_ms=40)
    own = times.pop("ours")
    best = min(times, key=times.get)
    cells = f"{target:.0e}", runs["ours"]()[1], figure(own), best, runs[best]()[1]
    row(name, *cells, figure(times[best]), f"{times[best] / own:.2f}")


def main():
    options = command_line(__doc__)
    header("problem, variables", "error", "steps", "ms", "peer", "its steps", "its ms", "ratio")
    for name, case in cases().items():
        if not options.only or any(word in name for word in options.only):
            compare(name, case)


if __name__ == "__main__":
    main()
