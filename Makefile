PYTHON ?= python3
BIN := .venv/bin

.PHONY: setup run test lint journeys large-test install-test

setup: .venv/installed

# Python compiles a module when it is first imported, and most of those in the libraries never are.
.venv/installed: requirements.txt pyproject.toml
	test -x $(BIN)/python || $(PYTHON) -m venv .venv
	$(BIN)/python -m pip install --quiet --no-compile -e ".[dev]"
	touch $@

run: setup
	$(BIN)/camboard

# One thread each: torch's idle threads spin, and would starve the other worker.
test: setup
	OMP_NUM_THREADS=1 $(BIN)/python -m pytest -q -n 2 --dist worksteal

lint: setup
	$(BIN)/ruff check .
	$(BIN)/ruff format --check .
	$(BIN)/mypy
	$(BIN)/lint-imports

journeys: setup
	OMP_NUM_THREADS=1 $(BIN)/python -m pytest -q -n 2 -m browser

large-test: setup
	$(BIN)/python -m pytest -q -s -m large
	OMP_NUM_THREADS=1 $(BIN)/python benchmarks/yolo.py

install-test: setup
	$(BIN)/python -m pytest -q -m install
