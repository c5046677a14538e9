"""Other libraries' constrained minimisers.

A peer is `solve(steps)`, which takes that many steps and returns the point. So none pays for
a stopping test, and `steps_to_target` finds the fewest steps that it needs.
"""

import contextlib
import io
import time
import warnings
from functools import partial

import jax
import jax.numpy as jnp
import numpy as np
import optax
import scipy.optimize
from sklearn.exceptions import ConvergenceWarning
from sklearn.linear_model import Lasso

from benchmarks import constrained_problems as problems

with warnings.catch_warnings(action="ignore"):  # jaxopt announces that it is unmaintained
    import accbpg
    import jaxopt

PATIENCE_SECONDS = 2
MAX_STEPS = 2**16
MAX_SLSQP_SIZE = 500
# Poisson objectives are infinite at 0, so peers get a bound just above it.
FLOOR = 1e-12


def penalty(case, x):
    sizes = {
        "l1": lambda: jnp.abs(x),
        "group": lambda: jnp.linalg.norm(x, axis=-1),
        "nuclear": lambda: jnp.linalg.svdvals(x),
    }
    return case.setting * jnp.sum(sizes[case.kind]()) if case.kind in sizes else 0.0


def _bounds(case):
    pair = {"box": case.setting, "positive": (FLOOR, np.inf), "simplex": (0.0, 1.0)}[case.kind]
    return tuple(np.broadcast_to(bound, case.x0.shape) for bound in pair)


def _prox(case, x, _, step=1.0):
    if case.kind in ("box", "positive"):
        return jnp.clip(x, *_bounds(case))
    if case.kind == "simplex":
        return jaxopt.projection.projection_simplex(x)
    if case.kind == "ball":
        return optax.projections.projection_l2_ball(x, case.setting)
    if case.kind == "l1":
        return jaxopt.prox.prox_lasso(x, case.setting, step)
    if case.kind == "group":
        return jax.vmap(lambda row: jaxopt.prox.prox_group_lasso(row, case.setting, step))(x)
    if case.kind == "nuclear":
        left, values, right = jnp.linalg.svd(x, full_matrices=False)
        return left * jnp.maximum(values - step * case.setting, 0) @ right
    values, basis = jnp.linalg.eigh(x)
    return basis * jaxopt.projection.projection_simplex(values) @ basis.T


def _compiled(case, solver, setting):
    @jax.jit
    def solve(x0, args, steps):
        start = jaxopt.OptStep(x0, solver.init_state(x0, setting, *args))
        return jax.lax.fori_loop(0, steps, lambda _, s: solver.update(*s, setting, *args), start)[0]

    return partial(solve, case.x0, case.args)


def _scipy(case, method, **options):
    shape, split = case.x0.shape, case.kind == "l1"
    gradient = jax.jit(jax.value_and_grad(lambda x, args: case.fun(x.reshape(shape), *args)))

    def fun(x):
        value, grad = map(np.asarray, gradient(join(x), case.args))
        if split:
            return value + case.setting * x.sum(), np.concatenate([grad, -grad]) + case.setting
        return value, grad

    def join(x):
        # An l1 penalty is linear in the positive and negative parts.
        return np.subtract(*np.split(x, 2)) if split else x

    x0 = np.zeros(2 * case.x0.size) if split else np.ravel(case.x0)
    bounds = (
        scipy.optimize.Bounds(0) if split else scipy.optimize.Bounds(*map(np.ravel, _bounds(case)))
    )
    total = {"type": "eq", "fun": lambda x: x.sum() - 1, "jac": np.ones_like}

    def solve(steps):
        x = scipy.optimize.minimize(
            fun,
            x0,
            jac=True,
            method=method,
            bounds=bounds,
            constraints=[total] if case.kind == "simplex" else (),
            options={"maxiter": steps, "ftol": 1e-30, **options},
        ).x
        return join(x).reshape(shape)

    return solve


def peers(case):
    """The peers that the speed target names, wherever they apply."""
    found, kind = {}, case.kind
    for name, accelerate in ("accelerated", True), ("plain", False):
        solver = jaxopt.ProximalGradient(
            case.fun, partial(_prox, case), acceleration=accelerate, maxls=40
        )
        label = "Proximal" if kind in ("l1", "group", "nuclear") else "Projected"
        found[f"jaxopt {label}Gradient, {name}"] = _compiled(case, solver, None)
    if kind == "simplex":
        step = jaxopt.MirrorDescent.make_projection_grad(lambda w, _: jax.nn.softmax(w), jnp.log)
        for size in 0.03, 1.0, 30.0, 1000.0:
            solver = jaxopt.MirrorDescent(case.fun, step, size)
            found[f"jaxopt MirrorDescent({size:g})"] = _compiled(case, solver, None)
    if kind in ("box", "positive"):
        bounds = tuple(map(jnp.asarray, _bounds(case)))
        found["jaxopt LBFGSB"] = _compiled(case, jaxopt.LBFGSB(case.fun), bounds)
    if kind in ("box", "positive", "l1"):
        for memory in 10, 30:
            found[f"scipy L-BFGS-B({memory})"] = _scipy(
                case, "L-BFGS-B", gtol=0, maxcor=memory, maxfun=10**6
            )
    if kind in ("box", "positive", "l1", "simplex") and case.x0.size <= MAX_SLSQP_SIZE:
        found["scipy SLSQP"] = _scipy(case, "SLSQP")
    # The likeliest winners go first, so that the search for the others' steps ends early.
    return dict(sorted(found.items(), key=lambda peer: "L-BFGS-B" not in peer[0]))


def accbpg_peers(case):
    """accbpg's solvers, on the two kinds of problem that it ships."""
    x0, data = np.asarray(case.x0), [np.asarray(array) for array in case.args]
    if case.fun is problems.negative_log_det:
        problem = accbpg.DOptimalObj(data[0].T), accbpg.BurgEntropySimplex(), 1.0, x0
    elif case.fun is problems.poisson_loss:
        problem = accbpg.PoissonRegression(*data), accbpg.BurgEntropy(), data[1].sum(), x0
    else:
        return {}
    solvers = {
        "accbpg ABPG_gain": lambda k: accbpg.ABPG_gain(*problem, 2, k, G0=0.1, verbose=False),
        "accbpg BPG": lambda k: accbpg.BPG(*problem, k, verbose=False),
    }
    if case.kind == "simplex":
        solvers["accbpg D_opt_FW_away"] = lambda k: accbpg.D_opt_FW_away(
            data[0].T, x0, 0, k, verbose=False
        )

    def quietly(solve, steps):
        with contextlib.redirect_stdout(io.StringIO()), np.errstate(all="ignore"):
            try:
                return solve(steps)[0]
            except AssertionError:  # its line search left the domain
                return x0

    return {name: partial(quietly, solve) for name, solve in solvers.items()}


def lasso_peers(case):
    if case.kind != "l1" or case.fun is not problems.squares:
        return {}
    matrix, target = np.asfortranarray(case.args[0]), np.asarray(case.args[1])

    def solve(gram, steps):
        model = Lasso(case.setting, fit_intercept=False, precompute=gram, tol=0, max_iter=steps)
        with warnings.catch_warnings(action="ignore", category=ConvergenceWarning):
            return model.fit(matrix, target).coef_

    return {
        "scikit-learn Lasso": partial(solve, False),
        "scikit-learn Lasso, Gram": partial(solve, True),
    }


def steps_to_target(solve, reached, patience=PATIENCE_SECONDS):
    """The fewest steps, to within 4%, after which `reached(x)`. None if they take too long."""
    jax.block_until_ready(solve(1))
    high = 1
    while True:
        began = time.perf_counter()
        if reached(solve(high)):
            break
        if time.perf_counter() - began > patience or high >= MAX_STEPS:
            return None
        high *= 2
    low = high // 2
    while high - low > max(1, high // 25):
        middle = (low + high) // 2
        low, high = (low, middle) if reached(solve(middle)) else (middle, high)
    return high
