"""Time to 1e-9 of the initial gap, or 1e-4 in float32: the default against the fastest peer."""

from functools import partial

import jax
import jax.numpy as jnp
import matplotlib.pyplot as plt
import numpy as np

import jax_accel as ja
from benchmarks.held_out import HELD_OUT
from benchmarks.peers import PATIENCE_SECONDS, lowest_value, optax_lbfgs, peers
from benchmarks.problems import cases
from benchmarks.timing import command_line, figure, header, once, row, side_by_side

GAP, FLOAT32_GAP = 1e-9, 1e-4


def contenders(case, target, patience):
    """The peers that reach `target` and are within 1.5 times the fastest's time."""
    runs, times = {}, {}
    for name, peer in peers(case, patience).items():
        # SciPy takes a Python number; a JAX peer is spared converting one at every call.
        runs[name] = partial(peer, target if "scipy" in name else jnp.asarray(target))
        if runs[name]()[0] <= target:
            times[name] = once(runs[name])
            if times[name] < 100:
                times[name] = min(once(runs[name]) for _ in range(3))
    return {name: runs[name] for name in times if times[name] <= 1.5 * min(times.values())}


def measure(name, case, gap):
    default = partial(ja.minimize, case.fun, case.x0, case.args, trace=True)
    first_call = once(default)
    optax_first_call = once(partial(optax_lbfgs(case, 10), np.inf))
    result, whole = default(), min(once(default), once(default))
    patience = max(PATIENCE_SECONDS, 2 * whole / 1000)
    values = np.asarray(result.trace.fun)
    # The optimum is the better of ours and an independent solver's.
    optimum = min(float(result.fun), float(lowest_value(case, patience)))
    target = optimum + gap * (values[0] - optimum)
    if not (result.success and result.fun <= target):
        row(name, case.x0.size, f"failed: {result.message}")
        return 0.0

    steps = int(np.argmax(values <= target))

    @jax.jit
    def stopped(x0, args):
        # The three arrays that a JAX peer returns. Each one more adds microseconds.
        result = ja.minimize(case.fun, x0, args, tol=0.0, max_steps=steps)
        return result.fun, result.num_steps, result.x

    assert stopped(case.x0, case.args)[0] <= target
    times = side_by_side(
        {"ours": partial(stopped, case.x0, case.args)} | contenders(case, target, patience), 3
    )
    ours, fastest = times.pop("ours"), min(times, key=times.get)
    ratio = times[fastest] / ours
    cells = figure(ours), fastest, figure(times[fastest]), f"{ratio:.2f}", figure(whole)
    row(
        name,
        f"{case.x0.size:,}",
        *cells,
        f"{first_call / 1000:.1f} ({optax_first_call / 1000:.1f})",
    )
    return ratio


def draw(ratios, path):
    names = sorted(ratios, key=ratios.get)
    _, axes = plt.subplots(figsize=(7, 1 + len(names) / 5), layout="constrained")
    colours = ["C1" if name in HELD_OUT else "C0" for name in names]
    axes.barh(names, [ratios[name] - 1 for name in names], left=1, color=colours)
    axes.axvline(1, color="black", linewidth=0.8)
    axes.set(
        xscale="log", xlabel="the fastest peer's time over ours (orange: held out)", ymargin=0.01
    )
    axes.set_xticks([0.25, 0.5, 1, 2, 4, 8], ["1/4", "1/2", "1", "2", "4", "8"])
    axes.minorticks_off()
    plt.savefig(path, dpi=100)


def main():
    options = command_line(
        __doc__,
        float32={"action": "store_true"},
        scale={"type": int, "default": 1, "help": "how many times the usual data to solve on"},
        plot={"help": "a file for a chart of the ratios"},
    )
    header("problem", "variables", "ms", "fastest peer", "its ms", "ratio", "whole ms", "first s")
    gap = FLOAT32_GAP if options.float32 else GAP
    problems = cases(options.data, options.only, options.scale)
    ratios = {name: measure(name, case, gap) for name, case in problems}
    if options.plot:
        draw(ratios, options.plot)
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
