PYTHON ?= python3
VENV ?= .venv
EXTRAS ?= test,lint

.PHONY: demo test lint benchmark

demo: $(VENV)/.installed
	$(VENV)/bin/python -m pipelines.fit --demo

test: $(VENV)/.installed-tools
	$(VENV)/bin/python -m pytest -q -n 2 --dist loadfile

lint: $(VENV)/.installed-tools
	$(VENV)/bin/ruff check .
	$(VENV)/bin/ruff format --check .
	$(VENV)/bin/mypy
	$(VENV)/bin/lint-imports

benchmark: $(VENV)/.installed
	$(VENV)/bin/python -m pip install -q -e ".[bench]"
	$(VENV)/bin/python -m benchmarks.iteration

$(VENV)/bin/python:
	$(PYTHON) -m venv $(VENV)

$(VENV)/.installed: pyproject.toml | $(VENV)/bin/python
	$(VENV)/bin/python -m pip install -q -e .
	touch $@

$(VENV)/.installed-tools: pyproject.toml | $(VENV)/bin/python
	$(VENV)/bin/python -m pip install -q --no-compile -e ".[$(EXTRAS)]"
	touch $@ $(VENV)/.installed
