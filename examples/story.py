"""The story of Wibisono, Wilson and Jordan (2016) in figures: python examples/story.py FOLDER"""

import argparse
from pathlib import Path

import jax
import jax.numpy as jnp
import matplotlib.pyplot as plt
import numpy as np
import optax

import jax_accel as ja

jax.config.update("jax_enable_x64", True)

POWERS = 2, 3, 4
CURVATURE, START = np.array([1.0, 0.15]), np.array([1.0, 1.0])
DISTANCE = START @ START / 2  # D_h(x*, x0)


def bowl(x):
    return x @ (CURVATURE * x) / 2


def flow(p, ts):
    return ja.flow.solve(bowl, START, ja.flow.polynomial(p, 1.0), ts)


def rates(left, right):
    """Each flow stays under its bound 1/t^p, because its energy never rises."""
    ts = np.geomspace(0.3, 8, 1500)
    scalings = {f"p = {p}": ja.flow.polynomial(p, 1.0) for p in POWERS}
    flows = {f"p = {p}": flow(p, ts) for p in POWERS}
    bounds = {label: ja.plot.guarantee(scaling, DISTANCE) for label, scaling in scalings.items()}
    systems = {label: ja.flow.System(bowl, scaling) for label, scaling in scalings.items()}
    ja.plot.convergence(flows, minimum=0, bound=bounds, ax=left, linewidth=1)
    left.set(title="Any rate $1/t^p$", ylim=(1e-8, 30))
    ja.plot.energy(flows, systems, np.zeros(2), ax=right).set_title("The energy never rises")


def one_curve(left, right):
    """Every p travels the same curve, and a larger p only travels it faster."""
    flows = {p: flow(p, np.linspace(0, 150 ** (1 / p), 1500)) for p in POWERS}
    for index, (p, solution) in enumerate(flows.items()):
        style = {"linewidth": 6 - 2.4 * index, "color": f"C{index}"}
        ja.plot.paths({f"p = {p}": solution}, None if index else bowl, ax=left, **style)
        right.plot(solution.ts, solution.x[:, 1], label=f"p = {p}")
    left.set_title("One curve")
    right.set(title="at different speeds", xlabel="time", ylabel="$x_1$")
    right.legend(fontsize="small")


def iterates(method, steps):
    optimizer = ja.to_optax(method)

    def step(carry, _):
        params, state = carry
        updates, state = optimizer.update(jax.grad(bowl)(params), state, params, value_fn=bowl)
        return (optax.apply_updates(params, updates), state), ja.eval_params(state, params)

    rows = jax.lax.scan(step, (START, optimizer.init(START)), length=steps)[1]
    return np.vstack([START, rows])


def discretization(left, right):
    """With the same constants, the naive scheme diverges and the rate-matching one converges."""
    step_size, C = 0.25, ja.methods.sharp_constant(3, 2.0)
    matching = ja.methods.rate_matching(3, step_size, C=C)
    runs = {
        "rate-matching": iterates(matching, 300),
        "naive": iterates(ja.methods.naive(3, step_size, C), 120),
    }
    values = {label: (rows**2) @ CURVATURE / 2 for label, rows in runs.items()}
    distance = 2 / 3 * np.linalg.norm(START) ** 3  # under the scheme's cubic potential
    bound = {"rate-matching": ja.plot.guarantee(matching, distance)}
    ja.plot.convergence(values, minimum=0, bound=bound, ax=left, linewidth=1)
    left.set(title="Two discretisations of p = 3", ylim=(1e-14, 1e6))
    ja.plot.paths(runs, bowl, limits=((-1.2, 1.2), (-0.4, 1.2)), ax=right, linewidth=1)
    right.set_title("Their paths")


def simplex(left, right):
    """Under entropy, the symplectic integrator stays on the simplex and under the bound."""
    target, ts = np.array([0.5, 0.3, 0.2]), np.linspace(0, 20, 1000)
    geometry, scaling = ja.geometry.Simplex(), ja.flow.polynomial(2, 1.0)

    def fun(x):
        return jnp.sum(np.array([1.0, 6.0, 2.0]) * (x - target) ** 2) / 2

    starts = {f"from corner {i}": 0.05 + 0.85 * corner for i, corner in enumerate(np.eye(3))}
    runs, bounds = {}, {}
    for label, start in starts.items():
        runs[label] = ja.flow.leapfrog(fun, start, scaling, ts, geometry=geometry)
        bounds[label] = ja.plot.guarantee(scaling, target @ np.log(target / start))
    ja.plot.simplex(runs, fun, ax=left, linewidth=1.2).set_title("The flow of entropy")
    ja.plot.convergence(runs, minimum=0, bound=bounds, ax=right, linewidth=1)
    right.set(title="keeps the rate", xlim=(0.2, 20), ylim=(1e-7, 30))


def main():
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("folder", type=Path, help="where to write the figures")
    folder = parser.parse_args().folder
    folder.mkdir(parents=True, exist_ok=True)
    for chapter in rates, one_curve, discretization, simplex:
        figure, (left, right) = plt.subplots(1, 2, figsize=(9, 3.6), layout="constrained")
        chapter(left, right)
        path = folder / f"{chapter.__name__}.png"
        figure.savefig(path, dpi=90)
        plt.close(figure)
        print(f"{path}: {chapter.__doc__}")


if __name__ == "__main__":
    main()
