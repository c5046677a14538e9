"""Time to 1e-9 of the initial gap, in float64: the default method against the fastest peer."""

from functools import partial

import jax
import jax.numpy as jnp
import numpy as np

import jax_accel as ja
from benchmarks.peers import peers, scipy_solver
from benchmarks.problems import HELD_OUT, cases
from benchmarks.timing import command_line, figure, header, once, row, side_by_side

GAP = 1e-9


def contenders(case, target):
    """The peers that reach `target` and are within 1.5 times the fastest's time."""
    runs, times = {}, {}
    for name, peer in peers(case).items():
        # SciPy takes a Python number; a JAX peer is spared converting one at every call.
        runs[name] = partial(peer, target if "scipy" in name else jnp.asarray(target))
        if runs[name]()[0] <= target:
            times[name] = once(runs[name])
            if times[name] < 100:
                times[name] = min(once(runs[name]) for _ in range(3))
    return {name: runs[name] for name in times if times[name] <= 1.5 * min(times.values())}


def measure(name, case):
    default = partial(ja.minimize, case.fun, case.x0, case.args, trace=True)
    first_call = once(default)
    result = default()
    values = np.asarray(result.trace.fun)
    # The optimum is the better of ours and an independent solver's.
    optimum = min(float(result.fun), float(scipy_solver(case, "L-BFGS-B", ftol=0)(-np.inf)[0]))
    target = optimum + GAP * (values[0] - optimum)
    if not (result.success and result.fun <= target):
        row(name, case.x0.size, f"failed: {result.message}")
        return 0.0

    steps = int(np.argmax(values <= target))
    stopped = jax.jit(lambda x0, args: ja.minimize(case.fun, x0, args, tol=0.0, max_steps=steps))
    assert stopped(case.x0, case.args).fun <= target
    times = side_by_side(
        {"ours": partial(stopped, case.x0, case.args)} | contenders(case, target), 3
    )
    ours, fastest = times.pop("ours"), min(times, key=times.get)
    ratio = times[fastest] / ours
    whole = min(once(default), once(default))
    cells = figure(ours), fastest, figure(times[fastest]), f"{ratio:.2f}", figure(whole)
    row(name, f"{case.x0.size:,}", *cells, f"{first_call / 1000:.1f}")
    return ratio


def main():
    options = command_line(__doc__)
    header("problem", "variables", "ms", "fastest peer", "its ms", "ratio", "whole ms", "first s")
    ratios = {name: measure(name, case) for name, case in cases(options.data, options.only)}
    groups = {
        "all": list(ratios.values()),
        "held out": [ratio for name, ratio in ratios.items() if name in HELD_OUT],
    }
    for label, group in groups.items():
        if group:
            mean = np.prod(group) ** (1 / len(group))
            print(f"\n{label} ({len(group)}): geometric mean {mean:.2f}, lowest {min(group):.2f}")


if __name__ == "__main__":
    main()
