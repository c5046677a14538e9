import gc
import os

import jax
import pytest
from hypothesis import settings

# Nearly all of the suite's time goes into compiling, which these settings cut to a quarter.
jax.config.update("jax_disable_most_optimizations", True)
jax.config.update("jax_traceback_in_locations_limit", 0)
if jax.__version_info__ < (0, 11):
    os.environ["XLA_FLAGS"] = (
        "--xla_cpu_use_fusion_emitters=false --xla_cpu_parallel_codegen_split_count=1 "
        "--xla_disable_hlo_passes=while-loop-invariant-code-motion,simplify-while-loops,"
        "tree_reduction_rewriter"
    )
# Tracing leaves millions of live objects, which each full collection would walk.
gc.set_threshold(100_000)

# Several processes share a GPU.
os.environ["XLA_PYTHON_CLIENT_PREALLOCATE"] = "false"

jax.config.update("jax_enable_x64", True)
jax.config.update("jax_num_cpu_devices", 2)

settings.register_profile("seeded", derandomize=True, deadline=None, database=None, max_examples=25)
settings.load_profile("seeded")


@pytest.fixture
def backend(request, monkeypatch):
    """Plan for a named device. Traces keep their plans, so a test needs functions of its own."""
    monkeypatch.setattr(jax, "default_backend", lambda: request.param)
