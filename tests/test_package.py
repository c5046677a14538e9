import ast
import subprocess
import sys
from pathlib import Path

import jax_accel

LAYERS = [
    ["types", "validation", "theory", "hardware", "branching", "reductions", "numerics", "trees"],
    ["spectral", "layout", "inputs", "sharding", "compiling"],
    ["penalties", "geometry", "models", "subproblems"],
    ["protocols", "policies"],
    ["steps", "loops"],
    ["pairing", "methods", "flow"],
    ["driver", "transformations"],
    ["interop"],
    ["plot"],
]


def test_no_module_imports_from_a_later_layer():
    depth = {name: index for index, layer in enumerate(LAYERS) for name in layer}
    root = Path(jax_accel.__file__).parent

    for path in set(root.rglob("*.py")) - {root / "__init__.py"}:
        own = depth[path.relative_to(root).parts[0].removesuffix(".py")]
        for node in ast.walk(ast.parse(path.read_text(encoding="utf-8"))):
            if isinstance(node, ast.ImportFrom) and node.module.startswith("jax_accel."):
                assert depth[node.module.split(".")[1]] <= own, (path, node.module)


def test_every_public_name_loads_on_first_use():
    program = """
import sys, jax_accel
assert "equinox" not in sys.modules
from jax_accel import *
assert minimize is jax_accel.minimize and geometry.Box and Status.CONVERGED == 0
methods.symplectic(2, 0.1)
assert not {"diffrax", "matplotlib"} & set(sys.modules)
assert jax_accel.flow.solve and "matplotlib" not in sys.modules
assert all(hasattr(jax_accel, name) for name in dir(jax_accel))
assert not hasattr(jax_accel, "maximize")
"""
    subprocess.run([sys.executable, "-c", program], check=True)
