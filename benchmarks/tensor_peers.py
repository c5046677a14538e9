"""Orders 3 and 4 against OPTAMI's matching methods, to 1e-9 of the initial gap. It needs PyTorch.

OPTAMI takes a Lipschitz constant L, and gets the best of a grid of them. Our methods get nothing.
"""

import time
from functools import partial

import numpy as np
import OPTAMI
import torch

import jax_accel as ja
from benchmarks.orders import race, target_of
from benchmarks.problems import cases
from benchmarks.timing import command_line, figure, header, row

# A peer is given up on once it has taken this many times as long as ours.
PATIENCE = 30
GRID = 10.0 ** np.arange(-7, 8)
PAIRS = {
    "descent(3)": ("CubicRegularizedNewton", ja.methods.descent(3), {}),
    "descent(4)": ("BasicTensorMethod", ja.methods.descent(4), {"verbose": False}),
    "accelerated(3)": ("NATA", ja.methods.accelerated(3), {"order": 2}),
    "accelerated(4)": ("NATA", ja.methods.accelerated(4), {"order": 3}),
}


def seconds_to(target, case, build, patience):
    """How long the optimizer that `build` makes needs: infinity if too long, NaN if it diverges."""
    features, labels, ridge = (torch.tensor(np.asarray(array)) for array in case.args)
    weights = torch.zeros(case.x0.size, dtype=torch.float64, requires_grad=True)
    optimizer = build([weights])

    def loss():
        optimizer.zero_grad()
        fit = torch.nn.functional.softplus(-labels * (features @ weights)).mean()
        return fit + ridge / 2 * weights @ weights

    spent = 0.0
    while spent < patience:
        began = time.perf_counter()
        try:
            optimizer.step(loss)
        except TypeError:  # how its inner line search fails when L is too small
            return np.nan
        spent += time.perf_counter() - began
        value = loss().item()
        if not target < value < 100:
            return spent if value <= target else np.nan
    return np.inf


def tuned(target, case, build, patience):
    """The best constant and its seconds. Once they slow down, larger ones only slow more."""
    best = np.nan, np.inf
    for constant in GRID:
        seconds = seconds_to(target, case, partial(build, L=constant), min(patience, best[1]))
        if seconds < best[1]:
            best = constant, seconds
        elif best[1] < np.inf:
            break
    return best


def main():
    options = command_line(__doc__)
    header("problem", "method", "steps", "ms", "OPTAMI", "its L", "its ms", "ratio")
    usual = ["german_numer", "mushrooms", "a9a"] if options.data else ["cancer_unscaled"]
    for name, case in cases(options.data, options.only or usual):
        target = target_of(case)
        for label, (peer, method, settings) in PAIRS.items():
            if peer == "NATA" and case.x0.size > 100:
                continue  # its whole grid would take an hour
            steps, ours = race(case, method, target, patience=20)
            build = partial(getattr(OPTAMI, peer), **settings)
            constant, seconds = tuned(target, case, build, max(PATIENCE * ours / 1000, 1))
            cells = f"{constant:.0e}", figure(1000 * seconds), figure(1000 * seconds / ours)
            cells = cells if seconds < np.inf else ("", "none", f"over {PATIENCE}")
            row(name, label, steps, figure(ours), peer, *cells)


if __name__ == "__main__":
    main()
