PYTHON ?= python3
# tea-tasting, the peer in the benchmarks, needs Python 3.12 or newer. Under pyenv, it must be named.
BENCH_PYTHON ?= PYENV_VERSION=3.12 python3.12
VENV ?= .venv
BENCH_VENV ?= .venv-bench

.PHONY: demo test test-all lint bench calibrate

demo: $(VENV)/.with-base
	@$(VENV)/bin/finetti demo

test: $(VENV)/.with-dev
	OPENBLAS_NUM_THREADS=1 $(VENV)/bin/pytest -n auto

# The tests that `make test` leaves out. They need Java 17, PostgreSQL, MariaDB and Chromium.
test-all: test $(VENV)/.with-services
	$(VENV)/bin/pytest -m 'engine or browser' tests

lint: $(VENV)/.with-dev
	$(VENV)/bin/ruff check .
	$(VENV)/bin/ruff format --check .
	$(VENV)/bin/mypy
	$(VENV)/bin/lint-imports

bench: $(BENCH_VENV)/.with-peers
	$(BENCH_VENV)/bin/python -m benchmarks.speed $(TOPICS)

calibrate: $(BENCH_VENV)/.with-peers
	$(BENCH_VENV)/bin/python -m benchmarks.calibration $(TOPICS)

extras-base := .
extras-dev := .[dev]
extras-services := .[dev,browser,duckdb,spark,postgres,sqlite,mysql,chdb]

$(VENV)/.with-%: pyproject.toml | $(VENV)/bin/python
	$(VENV)/bin/python -m pip install --quiet --editable '$(extras-$*)'
	@touch $@

$(VENV)/bin/python:
	$(PYTHON) -m venv $(VENV)

$(BENCH_VENV)/.with-peers: pyproject.toml benchmarks/requirements.txt
	$(BENCH_PYTHON) -m venv $(BENCH_VENV)
	$(BENCH_VENV)/bin/python -m pip install --quiet --editable '.[duckdb,spark,postgres]' -r benchmarks/requirements.txt
	@touch $@
