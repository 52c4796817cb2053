PYTHON ?= python3
BIN := .venv/bin

.PHONY: setup run test lint journeys install-test

setup: .venv/installed

.venv/installed: requirements.txt pyproject.toml
	test -x $(BIN)/python || $(PYTHON) -m venv .venv
	$(BIN)/python -m pip install --quiet -e ".[dev]"
	touch $@

run: setup
	$(BIN)/camboard

test: setup
	$(BIN)/python -m pytest -q

lint: setup
	$(BIN)/ruff check .
	$(BIN)/ruff format --check .
	$(BIN)/mypy

journeys: setup
	$(BIN)/python -m pytest -q -m browser

install-test: setup
	$(BIN)/python -m pytest -q -m install
