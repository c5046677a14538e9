"""Time to 1e-9 of the initial gap (1e-5 for Poisson problems), under constraints and penalties."""

from functools import partial

import jax
import numpy as np

import jax_accel as ja
from benchmarks import constrained_peers as others
from benchmarks.constrained_problems import HELD_OUT, cases
from benchmarks.timing import command_line, figure, header, once, row, side_by_side


def fastest(peers, reached):
    """The name and the run of the quickest peer. Each gets only as long as it needs to lose."""
    best, best_ms = None, np.inf
    for name, solve in peers.items():
        steps = others.steps_to_target(solve, reached, min(best_ms / 1000, others.PATIENCE_SECONDS))
        if steps is not None:
            run = partial(solve, steps)
            ms = min(once(run), once(run))
            if ms < best_ms:
                best, best_ms = (name, run), ms
    return best


def measure(name, case):
    """Print the problem's row, and return the ratio to the fastest peer if there is one."""
    options = case.options
    total = jax.jit(lambda x, args: case.fun(x, *args) + others.penalty(case, x))
    default = partial(ja.minimize, case.fun, case.x0, case.args, trace=True, **options)
    result = default()
    values = np.asarray(result.trace.fun)
    target = result.fun + case.gap * (values[0] - result.fun)
    assert result.success, (name, result.message)

    steps = int(np.argmax(values <= target))
    stopped = jax.jit(partial(ja.minimize, case.fun, tol=0.0, max_steps=steps, **options))
    runs = {"ours": partial(stopped, case.x0, case.args)}

    def reached(x):
        # A peer's weights can sum to a little over 1, which would lower its objective.
        value = total(x / x.sum() if case.kind == "simplex" else x, case.args)
        assert not value < 2 * result.fun - target, f"A peer found a lower point on {name}."
        return value <= target

    assert reached(runs["ours"]().x)
    groups = {"peer": others.peers, "accbpg": others.accbpg_peers, "lasso": others.lasso_peers}
    offered = {group: peers(case) for group, peers in groups.items()}
    found = {group: fastest(peers, reached) for group, peers in offered.items()}
    times = side_by_side(runs | {group: best[1] for group, best in found.items() if best}, 3)

    def against(group):
        if not found[group]:
            return f"none in {others.PATIENCE_SECONDS} s", "", ""
        return found[group][0], figure(times[group]), f"{times[group] / times['ours']:.2f}"

    size, whole = f"{case.x0.size:,}", figure(once(default))
    row(name, case.kind, size, figure(times["ours"]), *against("peer"), whole)
    for group in "accbpg", "lasso":
        if offered[group]:
            row("", "", "", "", *against(group), "")
    return times["peer"] / times["ours"] if found["peer"] else None


def main():
    options = command_line(__doc__)
    header("problem", "kind", "variables", "ms", "fastest peer", "its ms", "ratio", "whole ms")
    ratios = {name: measure(name, case) for name, case in cases(options.data, options.only)}
    for label, names in {"all": ratios, "held out": HELD_OUT}.items():
        group = [ratios[name] for name in names if ratios.get(name)]
        if group:
            mean = np.prod(group) ** (1 / len(group))
            print(f"\n{label} ({len(group)}): geometric mean {mean:.2f}, lowest {min(group):.2f}")


if __name__ == "__main__":
    main()
