PYTHON ?= python3
SEEDS ?= 1 2 3 4 5 6 7 8
BIN := .venv/bin
INSTALL := $(BIN)/python -m pip install --quiet --constraint constraints.txt --editable
PYTEST := $(BIN)/pytest --numprocesses 4 --dist loadfile --no-loadscope-reorder

.PHONY: demo test test-fast test-long lint chaos integration bench notebook reproduce generate check-install

demo: .venv/.runtime  ## the whole pipeline, with a live view
	$(BIN)/iblds demo $(ARGS)

test: .venv/.dev  ## on real Kafka where it can be had
	$(PYTEST) -m "not long" $(ARGS)

test-fast: .venv/.dev  ## about two minutes, with no broker
	$(PYTEST) -m "not (broker or slow or long)" $(ARGS)

test-long: .venv/.dev  ## the rest, one at a time, since the faults and the demo each fill two cores
	$(BIN)/pytest -m long $(ARGS)

lint: .venv/.dev
	$(BIN)/ruff check .
	$(BIN)/ruff format --check .
	$(BIN)/mypy
	$(BIN)/lint-imports

chaos: .venv/.dev  ## on three brokers, a job through 170 faults for each of SEEDS
	for seed in $(SEEDS); do \
		$(BIN)/pytest tests/chaos --chaos-faults 170 --chaos-seed $$seed --capture=no $(ARGS) || exit; \
	done

integration: .venv/.dev  ## a real schema registry and Debezium; needs a JDK, Maven and PostgreSQL
	$(BIN)/pytest tests/kafka/test_integration.py --integration $(ARGS)

bench: .venv/.dev  ## needs a JDK for MOA; ARGS="library workers" picks sections
	$(INSTALL) '.[peers]'
	$(BIN)/python -m benchmarks $(ARGS)

notebook: .venv/.dev  ## runs docs/notebook.ipynb, and keeps the result under build
	$(INSTALL) '.[notebook]'
	mkdir -p build && cp docs/notebook.ipynb build
	PATH="$(CURDIR)/$(BIN):$$PATH" jupyter execute --inplace build/notebook.ipynb

reproduce: .venv/.runtime  ## both papers; ARGS="--data-dir DIR --full"
	$(BIN)/iblds reproduce $(ARGS)

generate: .venv/.dev  ## the dashboards and the reference pages
	$(BIN)/python -m deploy.dashboards
	$(BIN)/python -m harness.references

check-install: .venv/.dev  ## a wheel, a git install, the lowest versions and the newest Python
	.ci/check-install

$(BIN)/python:
	$(PYTHON) -m venv .venv

.venv/.runtime: pyproject.toml constraints.txt | $(BIN)/python
	$(INSTALL) .
	@touch $@

.venv/.dev: pyproject.toml constraints.txt | $(BIN)/python
	$(INSTALL) '.[dev]'
	@touch $@ .venv/.runtime
