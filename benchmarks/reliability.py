"""How many NIST fits and Moré-Garbow-Hillstrom problems each solver gets right, in float64."""

import warnings
from collections import defaultdict

import jax
import jax.numpy as jnp
import numpy as np
import optimistix
import scipy.optimize

import jax_accel as ja
from benchmarks import mgh, nist
from benchmarks.cases import Case
from benchmarks.peers import optax_lbfgs, optimistix_solver
from benchmarks.timing import command_line, header, row

MAX_STEPS = 5000
SCIPY = {
    "BFGS": {"gtol": 1e-14},
    "L-BFGS-B": {"gtol": 0, "ftol": 0, "maxfun": 10**5},
    "trust-ncg": {"gtol": 1e-14},
    "trust-exact": {"gtol": 1e-14},
}


def solvers(fun, args):
    """Functions from a start to the point found. Peers run until they can go no further."""
    value_and_grad, hessian = jax.jit(jax.value_and_grad(fun)), jax.jit(jax.hessian(fun))

    def with_scipy(method):
        def solve(x0):
            latest = [x0]
            try:
                scipy.optimize.minimize(
                    lambda x: tuple(map(np.array, value_and_grad(x, *args))),
                    x0,
                    jac=True,
                    hess=(lambda x: np.array(hessian(x, *args))) if "trust" in method else None,
                    method=method,
                    callback=latest.append,
                    options={"maxiter": MAX_STEPS, **SCIPY[method]},
                )
            except ValueError:  # a non-finite Hessian
                return latest[-1]
            return latest[-1]

        return solve

    def compiled(peer):
        return lambda x0: peer.func(x0, args, -np.inf)[2]

    case = Case(fun, None, args)
    return {f"scipy {method}": with_scipy(method) for method in SCIPY} | {
        "optax.lbfgs": compiled(optax_lbfgs(case, 10, MAX_STEPS)),
        "optimistix BFGS": compiled(
            optimistix_solver(case, optimistix.BFGS(rtol=0, atol=0), MAX_STEPS)
        ),
    }


def nist_runs(data):
    for name, fun, args, starts, certified in nist.fits(data / "nist"):

        def right(x, certified=certified):
            return np.all(np.abs(x / certified - 1) < 1e-4)

        yield fun, args, {f"{name} from start {i}": x0 for i, x0 in enumerate(starts, 1)}, right


def mgh_runs():
    for name, (residuals, x0, minima) in mgh.PROBLEMS.items():

        def fun(x, residuals=residuals):
            return jnp.sum(residuals(x) ** 2)

        def right(x, fun=fun, minima=minima):
            return any(abs(fun(x) - minimum) <= 1e-5 * minimum + 1e-14 for minimum in minima)

        yield fun, (), {name: x0}, right


def table(title, runs):
    solved, total, notes = defaultdict(int), 0, []
    for fun, args, starts, right in runs:
        peers = solvers(fun, args)
        for name, x0 in starts.items():
            result = ja.minimize(fun, x0, args)
            total += 1
            solved["jax_accel"] += bool(right(result.x))
            if not (right(result.x) and result.success):
                notes.append(f"{name}: f = {result.fun:.10g}, x = {result.x}. {result.message}")
            for peer, solve in peers.items():
                solved[peer] += bool(right(solve(x0)))
    header("solver", f"{title}, of {total}")
    for solver, count in solved.items():
        row(solver, count)
    print("", *notes, sep="\n")


def main():
    options = command_line(__doc__)
    warnings.simplefilter("ignore")
    if options.data and options.only in ([], ["nist"]):
        table("NIST", nist_runs(options.data))
    if options.only in ([], ["mgh"]):
        table("Moré-Garbow-Hillstrom", mgh_runs())


if __name__ == "__main__":
    main()
