# Each target does its own set-up, and needs only Python 3.11 or later.
PYTHON ?= python3
BIN := .venv/bin
INSTALLED := .venv/.installed
# Four processes keep two cores busy, as many tests wait for a server or the simulator.
PYTEST := $(BIN)/pytest -n 4 --dist loadgroup -o tmp_path_retention_count=1

.PHONY: demo test test-extended lint bench reference install

demo: $(INSTALLED)
	$(BIN)/planwave demo $(ARGS)

test: $(INSTALLED)
	$(PYTEST) -m "not extended" $(ARGS)

test-extended: $(INSTALLED)
	$(PYTEST) -m extended $(ARGS)

lint: $(INSTALLED)
	$(BIN)/ruff check .
	$(BIN)/ruff format --check .
	$(BIN)/mypy --strict
	$(BIN)/lint-imports

bench: $(INSTALLED)
	$(BIN)/python -m benchmarks $(ARGS)

reference: $(INSTALLED)
	$(BIN)/python -m tests.docs.reference

install: $(INSTALLED)

# Without bytecode each command starts seconds later. pip would compile on one core, and skip faulty files as this does.
$(INSTALLED): requirements.txt pyproject.toml | $(BIN)/pip
	@echo "Installing into .venv; the first time takes a minute or two."
	$(BIN)/python -m pip install --quiet --no-compile --disable-pip-version-check --requirement requirements.txt --editable .
	$(BIN)/python -m compileall -qq -j 0 .venv/lib || true
	$(BIN)/python -m compileall -q -j 0 benchmarks blocks flows planwave tasks
	@touch $@

$(BIN)/pip:
	@$(PYTHON) -c 'import sys; sys.version_info >= (3, 11) or sys.exit("planwave needs Python 3.11 or later. Name one: make PYTHON=python3.12")'
	$(PYTHON) -m venv .venv
