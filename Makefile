PYTHON ?= python3
VENV ?= .venv
BIN := $(VENV)/bin
CONSTRAINTS ?= constraints.txt
OTHER_PYTHONS ?= 3.13 3.14
INSTALL := $(BIN)/uv pip install --quiet --python $(BIN)/python --constraints $(CONSTRAINTS)
PYTEST := $(BIN)/pytest --quiet --numprocesses 3 --dist worksteal
CORE_TESTS := tests/acp tests/promises $(addprefix tests/tracebus/,bus concurrency recorder sinks/test_files.py web)
BENCHMARKS := recording sharing sessions model_calls programs bus replay analysis flows ecp_server viewer index forwarding_otlp forwarding_fleet

# The tests start many processes, and each would otherwise compile all that it imports.
export PYTHONDONTWRITEBYTECODE :=

.PHONY: demo test test-core test-frameworks test-pythons test-floors soak lint bench peers frameworks

demo: $(VENV)/.core
	$(BIN)/python examples/quote_agent.py
	$(BIN)/tracebus show

test: peers
	$(PYTEST) -m "not frameworks"

# The checks run inside the frameworks' environment. The marked tests start programs in it.
test-frameworks: frameworks
	.cache/env-frameworks/bin/pytest --quiet --confcutdir tests tests/ecp/frameworks & checks=$$!; \
		$(PYTEST) -m frameworks --dist loadfile --numprocesses 2 && wait $$checks

frameworks: $(VENV)/.dev
	$(BIN)/python tests/support/environments.py runtime frameworks agents

test-core: $(VENV)/.dev
	$(PYTEST) --numprocesses 2 $(CORE_TESTS)

# uv finds each interpreter on PATH, or else downloads it.
test-pythons: $(VENV)/.core
	for version in $(OTHER_PYTHONS); do \
		test -d .cache/python-$$version || \
			$(BIN)/uv venv --quiet --seed --python $$version .cache/python-$$version; \
		$(MAKE) test-core VENV=.cache/python-$$version || exit; \
	done

# The core tests on 3.12, with each dependency at the oldest version that pyproject.toml allows.
test-floors: $(VENV)/.core
	$(BIN)/python tests/support/floors.py resolve
	test -d .cache/floors || $(BIN)/uv venv --quiet --seed --python 3.12 .cache/floors
	$(BIN)/python tests/support/floors.py pins .cache/floors.txt
	$(MAKE) test-core VENV=.cache/floors CONSTRAINTS=.cache/floors.txt

# One test at a time, since some of them go by the clock.
soak: peers
	SOAK=1 $(BIN)/pytest --quiet --timeout 900 tests/faults tests/tracebus/runs/test_any_bytes.py \
		tests/ecp/test_any_message.py tests/agent_runtime/test_resuming.py \
		tests/tracebus/many/test_comparing.py

lint: $(VENV)/.dev
	$(BIN)/ruff check .
	$(BIN)/ruff format --check .
	$(BIN)/mypy

bench: peers
	for name in $(BENCHMARKS); do echo; $(BIN)/python benchmarks/$$name.py || exit; done

peers: $(VENV)/.dev
	$(BIN)/python tests/support/go_binary.py
	$(BIN)/python tests/support/environments.py runtime sdk

$(BIN)/uv:
	test -d $(VENV) || $(PYTHON) -m venv $(VENV)
	$(BIN)/python -m pip install --quiet --constraint constraints.txt uv

$(VENV)/.core: pyproject.toml constraints.txt | $(BIN)/uv
	$(INSTALL) --editable .
	touch $@

$(VENV)/.dev: $(VENV)/.core
	$(INSTALL) --group dev
	touch $@
