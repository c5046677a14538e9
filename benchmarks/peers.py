"""Other libraries' minimisers, each stopped at its first iterate at or below a target value.

A peer takes a case and returns `run(target)`, which gives the value reached and the steps taken
(and, for a JAX peer, the point).
"""

import time
from functools import partial

import equinox as eqx
import jax
import jax.numpy as jnp
import numpy as np
import optax
import optimistix
import scipy.optimize

from jax_accel.hardware import on_cpu

MAX_STEPS = 3000
PATIENCE_SECONDS = 3
MAX_DENSE_SIZE = 1000


def optax_lbfgs(case, memory, max_steps=MAX_STEPS):
    solver = optax.lbfgs(memory_size=memory)

    @jax.jit
    def solve(x0, args, target):
        def fun(x):
            return case.fun(x, *args)

        def step(carry):
            x, state, steps = carry
            value, grad = optax.value_and_grad_from_state(fun)(x, state=state)
            updates, state = solver.update(grad, state, x, value=value, grad=grad, value_fn=fun)
            return optax.apply_updates(x, updates), state, steps + 1

        def unfinished(carry):
            return (optax.tree.get(carry[1], "value") > target) & (carry[2] < max_steps)

        x, state, steps = jax.lax.while_loop(unfinished, step, (x0, solver.init(x0), 0))
        return optax.tree.get(state, "value"), steps, x

    return partial(solve, case.x0, case.args)


def optimistix_solver(case, solver, max_steps=MAX_STEPS):
    @jax.jit
    def solve(x0, args, target):
        def fun(x, _):
            return case.fun(x, *args), None

        scalar = jax.ShapeDtypeStruct((), x0.dtype)
        state = solver.init(fun, x0, None, {}, scalar, None, frozenset())
        state, static = eqx.partition(state, eqx.is_array)

        def step(carry):
            x, state, steps = carry
            x, state, _ = solver.step(fun, x, None, {}, eqx.combine(state, static), frozenset())
            return x, eqx.filter(state, eqx.is_array), steps + 1

        def unfinished(carry):
            _, state, steps = carry
            # Each step is one trial of the line search, hence the higher limit.
            return ((steps == 0) | (state.f_info.f > target)) & (steps < 2 * max_steps)

        x, state, steps = jax.lax.while_loop(unfinished, step, (x0, state, 0))
        return state.f_info.f, steps, x

    return partial(solve, case.x0, case.args)


def scipy_solver(case, method, patience=PATIENCE_SECONDS, **options):
    def on_host(fun):
        compiled = jax.jit(lambda arrays, args: fun(*arrays, *args))
        return lambda *arrays: jax.tree.map(np.float64, compiled(arrays, case.args))

    def product(x, v, *args):
        return jax.jvp(lambda x: jax.grad(case.fun)(x, *args), (x,), (v,))[1]

    def hessian(x, *args):
        _, linear = jax.linearize(lambda x: jax.grad(case.fun)(x, *args), x)
        return jax.vmap(linear)(jnp.eye(x.size))

    value_and_grad = on_host(jax.value_and_grad(case.fun))
    curvature = {
        "L-BFGS-B": {},
        "trust-ncg": {"hessp": on_host(product)},
        "trust-exact": {"hess": on_host(hessian)},
    }[method]

    def run(target):
        deadline = time.perf_counter() + patience

        def stop(intermediate_result):
            if intermediate_result.fun <= target or time.perf_counter() > deadline:
                raise StopIteration

        result = scipy.optimize.minimize(
            value_and_grad,
            np.asarray(case.x0, float),
            jac=True,
            method=method,
            callback=stop,
            options={"gtol": 0, "maxiter": MAX_STEPS, **options},
            **curvature,
        )
        return result.fun, result.nit

    return run


def peers(case, patience):
    """Every peer that suits the size of `case`, with each limited memory at two lengths.

    On an accelerator only JAX's count, since SciPy would go to the host for every gradient.
    """
    found = {"scipy trust-ncg": scipy_solver(case, "trust-ncg", patience)}
    for memory in (10, 30):
        found[f"optax.lbfgs({memory})"] = optax_lbfgs(case, memory)
        found[f"optimistix LBFGS({memory})"] = optimistix_solver(
            case, optimistix.LBFGS(rtol=0, atol=0, history_length=memory)
        )
        found[f"scipy L-BFGS-B({memory})"] = scipy_solver(
            case, "L-BFGS-B", patience, ftol=0, maxcor=memory
        )
    if case.x0.size <= MAX_DENSE_SIZE:
        found["optimistix BFGS"] = optimistix_solver(case, optimistix.BFGS(rtol=0, atol=0))
        found["scipy trust-exact"] = scipy_solver(case, "trust-exact", patience)
    return {name: peer for name, peer in found.items() if on_cpu() or "scipy" not in name}


def lowest_value(case, patience):
    """An optimum that owes nothing to this library."""
    return scipy_solver(case, "L-BFGS-B", patience, ftol=0)(-np.inf)[0]
