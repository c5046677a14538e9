"""Time to 1e-9 of the initial gap by each order, with momentum and without."""

import time
from functools import partial

import jax
import jax.numpy as jnp
import numpy as np

import jax_accel as ja
from benchmarks.cases import Case
from benchmarks.problems import cases
from benchmarks.speed import GAP
from benchmarks.timing import command_line, figure, header, once, row

METHODS = {
    "default()": ja.methods.default(),
    **{
        f"{name}({order})": getattr(ja.methods, name)(order)
        for order in (2, 3, 4)
        for name in ("descent", "accelerated")
    },
    "monteiro_svaiter()": ja.methods.monteiro_svaiter(),
}


def worst_case(order, size):
    """Nesterov's hardest function for methods of this order: each step reveals one variable."""

    def fun(x):
        return jnp.sum(jnp.abs(jnp.diff(x, append=0)) ** order) / order - x[0]

    return Case(fun, jnp.zeros(size))


def target_of(case):
    result = ja.minimize(*case)
    assert result.success
    return float(result.fun + GAP * (case.fun(case.x0, *case.args) - result.fun))


def race(case, method, target, patience=2):
    """The steps to `target` and their milliseconds, or None after `patience` seconds."""
    stepper = ja.Stepper(case.fun, case.args, method=method, tol=0.0)

    def run(steps):
        return stepper.step(stepper.init(case.x0), steps)

    state = jax.block_until_ready(run(0))
    deadline = time.perf_counter() + patience
    while state.fun > target:
        if state.done or time.perf_counter() > deadline:
            return None
        state = stepper.step(state, 1 + int(state.num_steps) // 50)
    steps = int(state.num_steps)
    return steps, np.median([once(partial(run, steps)) for _ in range(3)])


def main():
    command_line(__doc__)
    problems = dict(cases(None, ["poisson", "cancer_unscaled", "minimal_surface"]))
    problems |= {f"worst case {order}": worst_case(order, 100) for order in (2, 3, 4)}
    targets = {name: target_of(case) for name, case in problems.items()}
    header("ms (steps)", *problems)
    for label, method in METHODS.items():
        races = [race(case, method, targets[name]) for name, case in problems.items()]
        row(label, *("none" if r is None else f"{figure(r[1])} ({r[0]:,})" for r in races))


if __name__ == "__main__":
    main()
