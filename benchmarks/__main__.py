"""Every benchmark whose peers are installed, on JAX's default device. Options are passed on."""

import subprocess
import sys
from importlib.util import find_spec

# A child process asks, so that this one holds none of the device's memory.
ASK = "import jax; print(jax.default_backend())"
BASE = "matplotlib", "optimistix", "sklearn"


def main():
    backend = subprocess.check_output([sys.executable, "-c", ASK], text=True).strip()
    scale, options = "10" if backend == "cpu" else "1000", sys.argv[1:]
    for command, needs in [
        (["speed", *options], BASE),
        (["speed", "--float32", *options], BASE),
        (["speed", "--scale", scale], BASE),
        (["reliability", *options], BASE),
        (["interfaces", *options], BASE),
        (["orders"], BASE),
        (["tensor_peers", *options], (*BASE, "OPTAMI")),
        (["constrained", *options], (*BASE, "accbpg", "jaxopt")),
        (["flows"], BASE),
        (["training"], ("flax", "sklearn")),
    ]:
        print("\n#", *command, flush=True)
        if missing := [name for name in needs if not find_spec(name)]:
            print("Skipped: it needs", ", ".join(missing))
        else:
            module, *arguments = command
            subprocess.run([sys.executable, "-m", f"benchmarks.{module}", *arguments], check=True)


if __name__ == "__main__":
    main()
