"""Steps that `adaptive_mirror_descent` takes to reach the final loss of tuned optax optimizers."""

import argparse
from functools import cache, partial, reduce

import jax
import numpy as np
import optax

from benchmarks.timing import figure, header, row, side_by_side
from benchmarks.training_optimizers import OURS, PEERS, RATES
from benchmarks.training_tasks import TASKS

TUNING_SEEDS, SEEDS = (0, 1), (2, 3, 4)
CHECKPOINTS = 40
# The default metric once more, with its rate searched for a run half as long.
HALF = "kronecker, half"
# The training loss is measured on at most this many examples.
PROBE_SIZE = 4000


class Trainer:
    """One optimizer on one task, compiled once for all rates, settings and seeds."""

    def __init__(self, task, contender):
        self.task, self.contender = task, contender
        make = partial(contender.make, task.steps)

        def advance(settings, carry, batches, data):
            optimizer = make(**settings)

            def step(carry, rows):
                params, state = carry
                grads = jax.grad(task.loss)(params, *(array[rows] for array in data))
                updates, state = optimizer.update(grads, state, params)
                return (optax.apply_updates(params, updates), state), None

            return jax.lax.scan(step, carry, batches)[0]

        self._init = jax.jit(lambda settings, params: make(**settings).init(params))
        self._advance = jax.jit(advance)
        self._result = jax.jit(lambda params, state: contender.result(state, params))

    def _start(self, settings, seed):
        """A function that trains up to the next checkpoint, the start, and the batches."""
        task, rng = self.task, np.random.default_rng(seed)
        settings = {name: np.float32(value) for name, value in settings.items()}
        size, needed = len(task.train[0]), task.steps * task.batch_size
        epochs = np.concatenate([rng.permutation(size) for _ in range(needed // size + 1)])
        params = task.init(jax.random.key(seed))
        return (
            partial(self._advance, settings, data=task.train),
            (params, self._init(settings, params)),
            epochs[:needed].reshape(CHECKPOINTS, -1, task.batch_size),
        )

    def results(self, settings, seed, checkpoints=CHECKPOINTS):
        """The parameters to evaluate at each checkpoint."""
        advance, carry, stretches = self._start(settings, seed)
        return [self._result(*(carry := advance(carry, part))) for part in stretches[:checkpoints]]

    def training_loss(self, params):
        return float(self.task.loss(params, *(array[:PROBE_SIZE] for array in self.task.train)))

    def losses(self, params):
        return self.training_loss(params), float(self.task.loss(params, *self.task.held_out))

    def first_settings(self):
        candidates = {"rate": RATES, **self.contender.settings}
        return {name: values[(len(values) - 1) // 2] for name, values in candidates.items()}

    def first_half(self):
        """A run to time. It holds the first steps, where the Kronecker metric does extra work."""
        advance, carry, stretches = self._start({**self.first_settings(), "rate": 1e-3}, 0)
        return partial(reduce, advance, stretches[: CHECKPOINTS // 2], carry)


def tune(trainer, checkpoints):
    """Search the rate and each other setting in turn, until no single change helps."""

    @cache
    def score(**settings):
        ends = [trainer.results(settings, seed, checkpoints)[-1] for seed in TUNING_SEEDS]
        return np.nan_to_num(np.mean(list(map(trainer.training_loss, ends))), nan=np.inf)

    def descend(settings, name, values):
        """Walk along `values` to one that beats both its neighbours."""
        index = values.index(settings[name])
        neighbours = [{**settings, name: v} for v in values[max(index - 1, 0) : index + 2]]
        best = min(settings, *neighbours, key=lambda candidate: score(**candidate))
        return settings if best == settings else descend(best, name, values)

    settings, previous = descend(trainer.first_settings(), "rate", RATES[::2]), None
    while settings != previous:
        previous = settings
        for name, values in *trainer.contender.settings.items(), ("rate", RATES):
            settings = descend(settings, name, values)
    return settings


def step_times(trainers):
    """Milliseconds for a gradient and an update."""
    runs = {name: trainer.first_half() for name, trainer in trainers.items()}
    steps = next(iter(trainers.values())).task.steps // 2
    return {name: ms / steps for name, ms in side_by_side(runs, rounds=3, slot_ms=50).items()}


def compare(trainers, steps):
    times, curves = step_times(trainers), {}
    trainers[HALF], times[HALF] = trainers["kronecker"], times["kronecker"]
    header("optimizer", "settings", "training loss", "held-out loss", "ms per step")
    for name, trainer in trainers.items():
        settings = tune(trainer, CHECKPOINTS // 2 if name == HALF else CHECKPOINTS)
        # Only the end of a peer's run is a target.
        kept = slice(-1, None) if name in PEERS else slice(None)
        curves[name] = np.array(
            [[trainer.losses(p) for p in trainer.results(settings, seed)[kept]] for seed in SEEDS]
        )
        ends = [f"{end.mean():.4g} ± {end.std(ddof=1):.1g}" for end in curves[name][:, -1].T]
        chosen = ", ".join(
            f"{key} {value:.{2 if 'rate' in key else 4}g}" for key, value in settings.items()
        )
        row(name, chosen, *ends, figure(times[name]))

    def share(curve, target):
        """The share of the peer's steps after which `curve` is first at `target` or below."""
        reached = np.flatnonzero(curve <= target)
        return (reached[0] + 1) / CHECKPOINTS if reached.size else np.inf

    def cell(value):
        return f"{value:.3g}" if np.isfinite(value) else "never"

    print(f"\nShare of the peer's {steps} steps, and of its time, to reach its final loss:\n")
    header("metric", "peer", "steps", "seed by seed", "steps, held out", "time")
    for name in HALF, *OURS:
        for peer in PEERS:
            ours, theirs = curves[name], curves[peer][:, -1]
            train, held_out = map(share, ours.mean(axis=0).T, theirs.mean(axis=0))
            by_seed = ", ".join(map(cell, map(share, ours[..., 0], theirs[:, 0])))
            time = train * times[name] / times[peer]
            row(name, peer, cell(train), by_seed, cell(held_out), cell(time))


def main():
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("--times", action="store_true", help="only measure the time per step")
    parser.add_argument("only", nargs="*", help=f"some of {', '.join(TASKS)} (default: all)")
    options = parser.parse_args()
    if unknown := set(options.only) - set(TASKS):
        parser.error(f"unknown tasks: {', '.join(sorted(unknown))}")
    if options.times:
        header("ms per step", *PEERS, *OURS)
    for name in options.only or TASKS:
        task = TASKS[name]()
        trainers = {key: Trainer(task, contender) for key, contender in (PEERS | OURS).items()}
        if options.times:
            row(name, *map(figure, step_times(trainers).values()))
        else:
            print(f"{name}: {TASKS[name].__doc__}\n")
            compare(trainers, task.steps)
            print()


if __name__ == "__main__":
    main()
