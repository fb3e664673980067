PYTHON ?= python3
BIN := .venv/bin

.PHONY: demo test test-slow lint

demo: .venv/.runtime
	$(BIN)/gridbeat demo

test: .venv/.development
	$(BIN)/pytest -n 2

test-slow: .venv/.development
	$(BIN)/pytest -m slow

lint: .venv/.development
	$(BIN)/ruff check .
	$(BIN)/ruff format --check .
	$(BIN)/mypy
	$(BIN)/lint-imports

.venv/.runtime: pyproject.toml constraints.txt
	$(PYTHON) -m venv .venv
	$(BIN)/pip install --quiet -c constraints.txt -e .
	touch $@

.venv/.development: .venv/.runtime
	$(BIN)/pip install --quiet --no-compile -c constraints.txt -e '.[dev,synth,soc,cluster,torch,language]'
	touch $@
