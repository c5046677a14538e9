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


@pytest.mark.parametrize("script", sorted(ROOT.glob("examples/*.py")), ids=lambda path: path.name)
def test_example_runs(script, tmp_path, monkeypatch):
    monkeypatch.setattr(sys, "argv", [str(script), str(tmp_path)])

    runpy.run_path(str(script), run_name="__main__")


@pytest.mark.parametrize("page", [page for page, blocks in BLOCKS.items() if blocks])
def test_page_runs_from_top_to_bottom(page, tmp_path, monkeypatch):
    monkeypatch.chdir(tmp_path)
    namespace = {"__name__": "page"}

    # Readers start with JAX's default precision.
    with jax.enable_x64(False):
        for block in BLOCKS[page]:
            exec(compile(block, page, "exec"), namespace)
