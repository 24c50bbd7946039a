PYTHON ?= python3
BIN := .venv/bin

.PHONY: demo test wheel lint bench

# Installs everything into .venv the first time, and again when pyproject.toml changes.
.venv/installed: pyproject.toml
	$(PYTHON) -m venv .venv
	$(BIN)/python -m pip install --quiet --editable ".[tf,dev]"
	touch $@

demo: .venv/installed
	$(BIN)/tfinspect demo

test: .venv/installed
	$(BIN)/pytest --numprocesses=2 --dist=loadfile

wheel: .venv/installed
	$(BIN)/pytest -m installed tests/test_installed.py

lint: .venv/installed
	$(BIN)/ruff check .
	$(BIN)/ruff format --check .
	$(BIN)/mypy
	$(BIN)/mypy --platform win32

bench: .venv/installed
	$(BIN)/python -m benchmarks.matching --first 8000 --count 720
	$(BIN)/python -m benchmarks.matching --keras --first 8000 --count 756
	$(BIN)/python -m benchmarks.speed
