PYTHON ?= python3
BIN := .venv/bin
PYTEST := $(BIN)/python -m pytest --numprocesses=logical --maxprocesses=8

.PHONY: demo test test-slow test-windows test-arm test-conda test-lowest lint format docs site benchmark gpu

demo: .venv/has-core
	$(BIN)/python examples/digits.py

test: .venv/has-test .venv/has-test-torch
	$(PYTEST) -m "not slow"

test-slow: .venv/has-test .venv/has-test-torch
	$(PYTEST) -m slow

# Other platforms, which are built in .platforms/. TESTS="tests/ops/test_ops.py -k matmul" chooses tests.
test-windows: TESTS ?= @tests/platforms/portable.txt
test-windows:
	tests/platforms/windows.sh $(TESTS)

test-arm: TESTS ?= tests/test_main_job.py -k "not dask and not server and not process"
test-arm:
	tests/platforms/arm.sh $(TESTS)

test-conda: TESTS ?= tests/test_main_job.py
test-conda:
	tests/platforms/conda.sh $(TESTS)

test-lowest: TESTS ?= tests/test_main_job.py
test-lowest:
	tests/platforms/lowest.sh $(TESTS)

lint: .venv/has-lint .venv/has-test
	$(BIN)/ruff check .
	$(BIN)/ruff format --check .
	$(BIN)/mypy --strict
	$(BIN)/lint-imports

format: .venv/has-lint
	$(BIN)/ruff check --fix-only .
	$(BIN)/ruff format .

docs: .venv/has-core
	$(BIN)/python docs/reference/generate.py

site: .venv/has-docs
	$(BIN)/mkdocs build --strict

benchmark: .venv/has-benchmark
	$(BIN)/python -m benchmarks.training

# In the environment that is active, since a machine with a GPU has its own PyTorch.
gpu: export PYTHONPATH := $(CURDIR)/src:$(PYTHONPATH)
gpu:
	$(PYTHON) -m pytest -m gpu tests/backends/test_cuda_*.py
	$(PYTHON) -m benchmarks.gpu

$(BIN)/python:
	$(PYTHON) -m venv .venv

.venv/has-core: pyproject.toml | $(BIN)/python
	$(BIN)/python -m pip install --quiet --editable .
	@touch $@

.venv/has-%: pyproject.toml | $(BIN)/python
	$(BIN)/python -m pip install --quiet --editable '.[$*]'
	@touch $@
