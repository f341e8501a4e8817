PYTHON ?= python3
BIN := .venv/bin
READY := .venv/.ready
JARS := .venv/.jars
LIVE_TOOLS ?= .live-tools
LIVE_TESTS ?= $(wildcard tests/live/test_*.py) $(dir $(wildcard tests/live/*/conftest.py))
INSTALL := $(BIN)/uv pip install --quiet --python $(BIN)/python --compile-bytecode --constraint requirements.lock

.PHONY: setup demo test test-quick test-live bench lint lock

setup: $(READY)

$(READY): pyproject.toml requirements.lock
	@$(PYTHON) -c 'import sys; sys.exit(sys.version_info < (3, 11))' || \
		{ echo "cdclog needs Python 3.11 or newer: run make PYTHON=/path/to/python3.11" >&2; exit 1; }
	@echo "Installing into .venv (about a minute, once)" >&2
	@$(PYTHON) -m venv .venv
	@$(BIN)/python -m pip install --quiet --disable-pip-version-check "$$(grep -o '^uv==[0-9.]*' requirements.lock)"
	@$(INSTALL) -e ".[dev,postgres,scylla]"
	@touch $@

demo: setup
	@$(BIN)/cdclog demo

# Two JVMs that fetch the same jars at once can spoil each other's download.
$(JARS): $(READY)
	@$(BIN)/python -m tests.support.fetch_jars
	@touch $@

# In their folders' order, so that the slow files come first and neither worker idles at the end.
test: $(JARS)
	$(BIN)/pytest -n 2 --dist loadfile --no-loadscope-reorder

test-quick: setup
	$(BIN)/pytest -n 2 --dist loadfile -m "not spark"

# Each file or folder has a process to itself, as a JVM keeps the jars that its first test chose.
# pytest exits with 5 where ARGS leaves it no test.
test-live: setup
	@tests/support/live/install-tools $(LIVE_TOOLS)
	@$(INSTALL) -e ".[compose]" --group live
	printf '%s\n' $(LIVE_TESTS) | PATH="$(abspath $(LIVE_TOOLS))/bin:$$PATH" \
		xargs -P 2 -I {} sh -c '$(BIN)/pytest -q "$$@" || [ $$? = 5 ]' sh {} $(ARGS)

bench: setup
	$(BIN)/python -m benchmarks $(ARGS)

lint: setup
	$(BIN)/ruff check .
	$(BIN)/ruff format --check .
	$(BIN)/mypy
	$(BIN)/lint-imports

lock:
	$(BIN)/uv pip compile --quiet --universal --python-version 3.11 --all-extras --no-header --no-annotate \
		pyproject.toml -o requirements.lock
