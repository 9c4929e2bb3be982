# Each target sets up what it needs in .venv. To choose the interpreter: make test PYTHON=python3.15
PYTHON ?= python3
BIN := .venv/bin

.PHONY: demo test lint bench docs

demo: .venv/with-server
	@$(BIN)/thinghistory demo

test: .venv/with-test
	$(BIN)/pytest -q -rs -n auto --dist loadfile

lint: .venv/with-test .venv/with-lint
	$(BIN)/ruff check .
	$(BIN)/ruff format --check .
	$(BIN)/mypy
	$(BIN)/lint-imports

bench: .venv/with-bench .venv-bytewax
	$(BIN)/pytest -q -rs benchmarks --timeout=1800 --benchmark-quiet

docs: .venv/with-server
	$(BIN)/python -m thinghistory.cli.reference > docs/commands.md

$(BIN)/python:
	$(PYTHON) -m venv .venv

.venv/with-%: pyproject.toml | $(BIN)/python
	$(BIN)/python -m pip install --quiet --disable-pip-version-check --editable '.[$*]'
	@touch $@

# Bytewax has no build past Python 3.12. Without an older interpreter, its benchmarks skip.
.venv-bytewax:
	@for python in python3.12 python3.11; do \
	    $$python -m venv $@ 2>/dev/null && $@/bin/python -m pip install --quiet --disable-pip-version-check bytewax && break; \
	    rm -rf $@; \
	done
