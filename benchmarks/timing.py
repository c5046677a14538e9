"""Timing on a machine whose speed drifts."""

import argparse
import platform
import time
from pathlib import Path

import jax
import numpy as np


def command_line(description: str, **extra: dict) -> argparse.Namespace:
    """Parse the shared options and `extra`, choose the precision, and print the platform."""
    parser = argparse.ArgumentParser(description=description)
    parser.add_argument("--data", type=Path, help="a folder with a9a.npz and the like, and nist/")
    parser.add_argument("only", nargs="*", help="the problems or tables to run (default: all)")
    for name, settings in extra.items():
        parser.add_argument(f"--{name}", **settings)
    options = parser.parse_args()
    jax.config.update("jax_enable_x64", not getattr(options, "float32", False))
    print(f"jax {jax.__version__}, {jax.devices()[0].device_kind}, {platform.machine()}\n")
    return options


def row(*cells: object) -> None:
    print("| " + " | ".join(map(str, cells)) + " |", flush=True)


def header(*cells: str) -> None:
    row(*cells)
    row(*["---"] * len(cells))


def once(run) -> float:
    """Milliseconds for one call."""
    began = time.perf_counter()
    jax.block_until_ready(run())
    return 1000 * (time.perf_counter() - began)


def side_by_side(runs: dict, rounds: int = 5, slot_ms: float = 100) -> dict:
    """Each warm function's median time in milliseconds, over rounds in which they take turns."""
    samples = {name: [] for name in runs}
    for _ in range(rounds):
        for name, run in runs.items():
            # Let the previous solver's threads stop spinning, and bring this one's data back.
            time.sleep(0.05)
            once(run)
            times = [once(run)]
            while sum(times) < slot_ms:
                times.append(once(run))
            samples[name].append(np.median(times))
    return {name: float(np.median(times)) for name, times in samples.items()}


def figure(value: float) -> str:
    return np.format_float_positional(value, 3, fractional=False, trim="-")
