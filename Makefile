PYTHON ?= python3
BIN := .venv/bin
INSTALL := $(BIN)/uv pip install --quiet --python $(BIN)/python --constraints constraints.txt

.PHONY: demo test lint bench

demo: .venv/.core
	$(BIN)/python examples/quote_agent.py
	$(BIN)/tracebus show

test: .venv/.dev
	$(BIN)/python tests/support/go_binary.py
	$(BIN)/python tests/support/ecp_environments.py
	$(BIN)/pytest --numprocesses 2 --quiet

lint: .venv/.dev
	$(BIN)/ruff check .
	$(BIN)/ruff format --check .
	$(BIN)/mypy
	$(BIN)/lint-imports

bench: .venv/.dev
	$(BIN)/python benchmarks/recording.py
	$(BIN)/python benchmarks/bus.py

$(BIN)/uv:
	$(PYTHON) -m venv .venv
	$(BIN)/python -m pip install --quiet --constraint constraints.txt uv

.venv/.core: pyproject.toml constraints.txt | $(BIN)/uv
	$(INSTALL) --editable .
	touch $@

.venv/.dev: .venv/.core
	$(INSTALL) --group dev
	touch $@
