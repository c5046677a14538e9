"""`flow.solve` against a hand-written diffrax solve of the second-order equation.

Both are compiled and return the positions at 101 times. The peer tries two solvers, each at the
loosest tolerance at which it is as accurate as `solve` is with its defaults, and keeps the faster.
It applies the inverse Hessian of the potential in closed form, unless its row says otherwise.
"""

import bisect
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

TOLERANCES = 10.0 ** -np.arange(6, 15.1, 0.25)


class Case(NamedTuple):
    fun: Callable
    x0: np.ndarray
    p: float
    end: float
    geometry: ja.geometry.Geometry = ja.geometry.Euclidean()
    precondition: Callable = lambda z, slope: slope  # the inverse Hessian of h at z, times slope
    potential: Callable | None = None  # if given, a further peer solves with its Hessian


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

    def on_power(z, slope):
        return (slope - 2 / 3 * z * (z @ slope) / (z @ z)) / (4 * z @ z)

    def on_simplex(z, slope):
        return z * (slope - z @ slope)

    return {
        "quadratic, 2, p = 2": Case(bowl, np.ones(2), 2, 20),
        "quadratic, 2, p = 4": Case(bowl, np.ones(2), 4, 5),
        "logistic, 200, p = 3": Case(logistic, np.zeros(200), 3, 6),
        "Power(4), 200, p = 2": Case(
            separable, 2 + rng.uniform(size=200), 2, 4, power, on_power, lambda x: (x @ x) ** 2
        ),
        "Simplex, 200, p = 2": Case(residual, uniform, 2, 4, ja.geometry.Simplex(), on_simplex),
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
            max_steps=10_000,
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
        return np.abs(np.asarray(run()[0]) - truth).max()

    own = partial(ours(case), *inputs)
    target = error(own)

    def tuned(solver):
        solve = peer(case, solver)
        runs = [partial(solve, *inputs, jnp.asarray(tolerance)) for tolerance in TOLERANCES]
        return runs[bisect.bisect(runs[:-1], False, key=lambda run: error(run) <= target)]

    def report(label, run):
        times = side_by_side({"own": own, "peer": run}, rounds=7, slot_ms=40)
        cells = f"{target:.0e}", own()[1], figure(times["own"]), label, run()[1]
        row(name, *cells, figure(times["peer"]), figure(times["peer"] / times["own"]))

    def by_hessian(z, slope):
        return jax.scipy.linalg.solve(jax.hessian(case.potential)(z), slope, assume_a="pos")

    peers = {solver: tuned(solver()) for solver in (diffrax.Dopri8, diffrax.Tsit5)}
    peers = {solver: run for solver, run in peers.items() if error(run) <= target}
    times = side_by_side(peers, rounds=3, slot_ms=40)
    best = min(times, key=times.get)
    report(best.__name__, peers[best])
    if case.potential:
        # Gradients are now dear, so the solver that needs the fewest is the fastest.
        stages = {diffrax.Dopri8: 13, diffrax.Tsit5: 6}
        best = min(peers, key=lambda solver: stages[solver] * peers[solver]()[1])
        solve = peer(case._replace(precondition=by_hessian), best())
        report(f"{best.__name__}, Hessian by autodiff", partial(solve, *peers[best].args))


def main():
    options = command_line(__doc__)
    header("problem, variables", "error", "steps", "ms", "peer", "its steps", "its ms", "ratio")
    for name, case in cases().items():
        if not options.only or any(word in name for word in options.only):
            compare(name, case)


if __name__ == "__main__":
    main()
