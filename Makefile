# TensorFlow and h5py have no build for a later Python yet.
PYTHON ?= python$(shell cat .python-version)
BIN := .venv/bin
BACKENDS := .venv-backends/bin
ON_ANY_BACKEND := tests/frameworks/test_sweeps.py tests/frameworks/test_custom_layers.py tests/tracing/test_two_models.py

.PHONY: demo test backends wheel lint bench

# Installs everything into .venv the first time, and again when pyproject.toml changes.
.venv/installed: pyproject.toml
	$(PYTHON) -m venv .venv
	$(BIN)/python -m pip install --quiet --editable ".[tf,dev]"
	touch $@

# Keras on JAX and on PyTorch, with no TensorFlow. keras-hub would bring TensorFlow among its dependencies.
.venv-backends/installed: pyproject.toml
	$(PYTHON) -m venv .venv-backends
	$(BACKENDS)/python -m pip install --quiet --editable ".[backends]"
	$(BACKENDS)/python -m pip install --quiet --no-deps "keras-hub==0.32.0"
	touch $@

demo: .venv/installed
	$(BIN)/tfinspect demo

test: .venv/installed
	$(BIN)/pytest --numprocesses=2 --dist=loadfile

backends: .venv-backends/installed
	KERAS_BACKEND=jax $(BACKENDS)/pytest --numprocesses=2 $(ON_ANY_BACKEND)
	KERAS_BACKEND=torch $(BACKENDS)/pytest --numprocesses=2 $(ON_ANY_BACKEND)

wheel: .venv/installed
	$(BIN)/pytest -m installed tests/test_installed.py

lint: .venv/installed
	$(BIN)/ruff check .
	$(BIN)/ruff format --check .
	$(BIN)/mypy
	$(BIN)/mypy --platform win32

bench: .venv/installed .venv-backends/installed
	$(BIN)/python -m benchmarks.promises layers optimizers applications
	$(BIN)/python -m benchmarks.promises --keras-2 layers optimizers applications
	KERAS_BACKEND=jax $(BACKENDS)/python -m benchmarks.promises layers optimizers backbones
	KERAS_BACKEND=torch $(BACKENDS)/python -m benchmarks.promises layers optimizers backbones
	$(BIN)/python -m benchmarks.matching graphs --first 10000 --count 741
	$(BIN)/python -m benchmarks.matching keras --first 10000 --count 1188
	$(BIN)/python -m benchmarks.matching architectures --first 10000 --count 120
	$(BIN)/python -m benchmarks.ports --first 6600 --count 330
	$(BIN)/python -m benchmarks.speed
