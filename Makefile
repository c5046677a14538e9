PYTHON ?= python3
# Without bytecode, each process of a test would compile JAX from source.
unexport PYTHONDONTWRITEBYTECODE

.PHONY: demo test test-all lint bench

demo: .venv-demo/installed
	.venv-demo/bin/python examples/demo.py

test: .venv-test/installed
	.venv-test/bin/python -m pytest -n 2 --dist loadfile -m "not thorough" tests

test-all: .venv-test/installed
	.venv-test/bin/python -m pytest -n 2 --dist loadfile

lint: .venv-test/installed
	.venv-test/bin/ruff check .
	.venv-test/bin/ruff format --check .
	.venv-test/bin/mypy

bench: .venv-benchmarks/installed
	.venv-benchmarks/bin/python -m benchmarks.speed $(if $(DATA),--data $(DATA))

# One environment for each extra in pyproject.toml.
.venv-%/installed: pyproject.toml
	$(PYTHON) -m venv .venv-$*
	.venv-$*/bin/python -m pip install --quiet uv
	.venv-$*/bin/uv pip install --quiet --system-certs --python .venv-$* --editable ".[$*]"
	touch $@
