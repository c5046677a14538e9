"""Every example and every Python block of the manual runs. They hold their own assertions."""

import re
import runpy
import sys
from pathlib import Path

import jax
import matplotlib
import pytest

ROOT = Path(__file__).parent.parent
BLOCKS = {
    page.name: re.findall(r"^```python\n(.*?)^```", page.read_text(encoding="utf-8"), re.M | re.S)
    for page in [ROOT / "README.md", *sorted(ROOT.glob("docs/*.md"))]
}

matplotlib.use("agg")


def thorough_except(quick, names):
    return [
        pytest.param(n, marks=() if n in quick else pytest.mark.thorough) for n in sorted(names)
    ]


@pytest.mark.parametrize(
    "name", thorough_except(["demo.py"], [path.name for path in ROOT.glob("examples/*.py")])
)
def test_example_runs(name, tmp_path, monkeypatch):
    script = ROOT / "examples" / name
    monkeypatch.setattr(sys, "argv", [str(script), str(tmp_path)])

    runpy.run_path(str(script), run_name="__main__")


@pytest.mark.parametrize(
    "page", thorough_except(["README.md", "optax.md"], filter(BLOCKS.get, BLOCKS))
)
def test_page_runs_from_top_to_bottom(page, tmp_path, monkeypatch):
    monkeypatch.chdir(tmp_path)
    namespace = {"__name__": "page"}

    # Readers start with JAX's default precision.
    with jax.enable_x64(False):
        for block in BLOCKS[page]:
            exec(compile(block, page, "exec"), namespace)
