"""The cost of each way to call the library: memory, derivatives, batches and optax."""

from functools import partial

import jax
import jax.numpy as jnp
import numpy as np
import optax
import optimistix

import jax_accel as ja
from benchmarks.peers import optax_lbfgs
from benchmarks.problems import cases, logistic_loss, robust_smoothing
from benchmarks.timing import command_line, figure, header, row, side_by_side


def memory(_):
    """The compiler's count of scratch memory, in vectors of the problem's size."""
    sizes = 10**5, 10**6, 10**7
    header("scratch vectors", *(f"{size:,} variables" for size in sizes))
    case = robust_smoothing(2, np.random.default_rng(0))

    def ours(method):
        return lambda x, signal: ja.minimize(case.fun, x, signal, method=method).x

    solvers = {
        "default": ours(None),
        "accelerated(3)": ours(ja.methods.accelerated(3)),
        "accelerated(4)": ours(ja.methods.accelerated(4)),
        "optax.lbfgs": lambda x, signal: optax_lbfgs(case, 10).func(x, (signal,), 0.0),
    }
    for name, solve in solvers.items():
        vectors = [jax.ShapeDtypeStruct((size,), float) for size in sizes]
        programs = [jax.jit(solve).lower(x, x).compile() for x in vectors]
        used = [program.memory_analysis().temp_size_in_bytes for program in programs]
        row(name, *(round(count / 8 / size) for count, size in zip(used, sizes, strict=True)))


def calls(data):
    """A whole default solve: eager, under `jit`, and with a gradient in the ridge weight."""
    header("problem", "eager ms", "jit ms", "grad ms", "grad / jit")
    for name, case in cases(data, ["cancer_unscaled", *(["a9a"] if data else [])]):

        def solve(*args, case=case):
            return ja.minimize(case.fun, case.x0, args).x

        def loss(*args, solve=solve):
            return jnp.sum(solve(*args) ** 2)

        ways = {"eager": solve, "jit": jax.jit(solve), "grad": jax.jit(jax.grad(loss, 2))}
        runs = {way: partial(run, *case.args) for way, run in ways.items()}
        jax.block_until_ready([run() for run in runs.values()])
        times = side_by_side(runs, rounds=9)
        row(name, *map(figure, times.values()), f"{times['grad'] / times['jit']:.2f}")


BATCHES = (100_000, 16, 2), (4096, 64, 4), (2048, 200, 10), (256, 500, 32), (256, 500, 64)


def batch_runs(lanes, rows, size):
    """Our run and the peer's, on lanes that differ in noise and in the spread of their scales."""
    rng = np.random.default_rng(0)
    noise, spread = rng.uniform(0.1, 2, (lanes, 1)), rng.uniform(0, 1, (lanes, 1, 1))
    features = rng.normal(size=(lanes, rows, size))
    labels = np.sign(features[..., 0] + noise * rng.normal(size=(lanes, rows)))
    features *= np.exp(spread * rng.normal(size=(lanes, 1, size)))
    x0, arrays = jnp.zeros(size), jax.device_put((features, labels))

    def ours(*args):
        result = ja.minimize(logistic_loss, x0, (*args, 0.01))
        return jnp.where(result.success, result.x, jnp.nan)

    def peer(*args):
        solver = optimistix.BFGS(rtol=1e-8, atol=1e-8)
        return optimistix.minimise(
            lambda w, a: logistic_loss(w, *a, 0.01), solver, x0, args, max_steps=2000
        ).value

    return {solve.__name__: partial(jax.jit(jax.vmap(solve)), *arrays) for solve in (ours, peer)}


def batches(_):
    """`jit(vmap(...))` of ridge logistic regressions, each solver with its own stopping."""
    header("lanes × rows × variables", "ms", "optimistix BFGS ms", "ratio", "its largest error")
    for shape in BATCHES:
        runs = batch_runs(*shape)
        error = jnp.max(jnp.abs(runs["ours"]() - runs["peer"]()))
        times = side_by_side(runs, rounds=3)
        ratio = f"{times['peer'] / times['ours']:.2f}"
        row(" × ".join(map(str, shape)), *map(figure, times.values()), ratio, f"{error:.0e}")


def updates(_):
    """One donated update of 16 million float32 parameters."""
    header("optimizer", "ms")
    grads, runs = jnp.ones(16_000_000, jnp.float32), {}
    for name, optimizer in {
        "accelerated_mirror_descent": ja.accelerated_mirror_descent(1e-3),
        "optax.sgd, Nesterov": optax.sgd(1e-3, 0.9, nesterov=True),
        "adaptive_mirror_descent, diagonal": ja.adaptive_mirror_descent(1e-3, metric="diagonal"),
        "optax.adam": optax.adam(1e-3),
    }.items():

        @partial(jax.jit, donate_argnums=(0, 1))
        def step(params, state, grads, optimizer=optimizer):
            change, state = optimizer.update(grads, state, params)
            return optax.apply_updates(params, change), state

        def run(step=step, carry=[0 * grads, optimizer.init(grads)]):  # noqa: B006, B008
            carry[:] = step(*carry, grads)
            return carry

        run()
        runs[name] = run
    for name, time in side_by_side(runs, rounds=15).items():
        row(name, figure(time))


def main():
    options = command_line(__doc__)
    for table in memory, calls, batches, updates:
        if not options.only or table.__name__ in options.only:
            print(f"{table.__name__}: {table.__doc__}\n")
            table(options.data)
            print()


if __name__ == "__main__":
    main()
