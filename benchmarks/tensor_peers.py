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

PATIENCE_SECONDS = 30
GRID = 10.0 ** np.arange(-8, 1, 2)
PAIRS = {
    "descent(3)": ("CubicRegularizedNewton", ja.methods.descent(3), {}),
    "descent(4)": ("BasicTensorMethod", ja.methods.descent(4), {"verbose": False}),
    "accelerated(3)": ("NATA", ja.methods.accelerated(3), {"order": 2}),
    "accelerated(4)": ("NATA", ja.methods.accelerated(4), {"order": 3}),
}


def seconds_to(target, case, build, patience):
    """How long the optimizer that `build` makes needs on a ridge logistic regression."""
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
        optimizer.step(loss)
        spent += time.perf_counter() - began
        value = loss().item()
        if not target < value < 1e3:
            return spent if value <= target else np.inf
    return np.inf


def main():
    options = command_line(__doc__)
    header("problem", "method", "steps", "ms", "OPTAMI", "its L", "its ms", "ratio")
    for name, case in cases(options.data, options.only or ["german_numer", "a9a"]):
        target = target_of(case)
        for label, (peer, method, settings) in PAIRS.items():
            times = {}
            for constant in GRID:
                build = partial(getattr(OPTAMI, peer), L=constant, **settings)
                patience = min([PATIENCE_SECONDS, *times.values()])
                times[constant] = seconds_to(target, case, build, patience)
            best, (steps, ours) = min(times, key=times.get), race(case, method, target)
            theirs = 1000 * times[best]
            cells = peer, f"{best:.0e}", figure(theirs), figure(theirs / ours)
            row(name, label, steps, figure(ours), *cells)


if __name__ == "__main__":
    main()
