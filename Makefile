PYTHON ?= python3
BIN := .venv/bin

.PHONY: run test clients lint bench tasks

# In a terminal it opens the official UI. Elsewhere, or with LISTEN, it only serves.
run: .venv/.installed
	@if [ -t 0 ] && [ -t 1 ] && [ -z '$(LISTEN)' ]; then exec $(BIN)/turngate ui $(ARGS); fi; \
	exec $(BIN)/turngate app-server --listen '$(or $(LISTEN),unix://)' $(ARGS)

# Many tests mostly wait, so it takes four workers to fill two cores.
test: .venv/.installed
	$(BIN)/pytest -n 4 --dist worksteal $(ARGS)

# The clients from npm. Without them, their tests skip.
clients: .venv/.installed
	install -D -m 644 -t .venv/clients tests/clients/package.json
	npm install --prefix .venv/clients --no-package-lock --ignore-scripts --no-audit --no-fund

bench: .venv/.installed
	$(BIN)/python -m bench $(ARGS)

# Needs a real model: see docs/benchmarks.md.
tasks: .venv/.installed
	$(BIN)/python -m bench.tasks $(ARGS)

lint: .venv/.installed
	$(BIN)/ruff check
	$(BIN)/ruff format --check
	$(BIN)/mypy
	$(BIN)/lint-imports

.venv/.installed: pyproject.toml constraints.txt
	@$(PYTHON) -c 'import sys; sys.version_info >= (3, 11) or sys.exit("turngate needs Python 3.11 or later: run make PYTHON=python3.11")'
	test -x $(BIN)/pip || $(PYTHON) -m venv .venv
	$(BIN)/python -m pip install --quiet --disable-pip-version-check -c constraints.txt -e '.[dev]'
	touch $@
