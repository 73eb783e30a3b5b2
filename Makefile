PYTHON ?= python3
VENV ?= .venv
EXTRAS ?= test,lint
PIP ?= $(VENV)/bin/python -m pip

.PHONY: demo test lint benchmark

demo: $(VENV)/.installed
	$(VENV)/bin/python -m pipelines.fit --demo

# In their own order, the files that are slowest for their number of tests do not come last.
test: $(VENV)/.installed-tools
	$(VENV)/bin/python -m tests.compile_kernels
	$(VENV)/bin/python -m pytest -q -n 2 --dist loadfile --no-loadscope-reorder

lint: $(VENV)/.installed-tools
	$(VENV)/bin/ruff check .
	$(VENV)/bin/ruff format --check .
	$(VENV)/bin/mypy
	$(VENV)/bin/lint-imports

benchmark: $(VENV)/.installed
	$(PIP) install -q -e ".[bench]"
	$(VENV)/bin/python -m benchmarks.iteration

$(VENV)/bin/python:
	$(PYTHON) -m venv $(VENV)

$(VENV)/.installed: pyproject.toml | $(VENV)/bin/python
	$(PIP) install -q -e .
	touch $@

$(VENV)/.installed-tools: pyproject.toml | $(VENV)/bin/python
	$(PIP) install -q --no-compile -e ".[$(EXTRAS)]"
	touch $@ $(VENV)/.installed
