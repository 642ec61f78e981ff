# Every target sets up what it needs. PYTHON must be 3.11 or newer.
PYTHON ?= python3
BIN := .venv/bin
EXTRAS := sb3,data,ray,llm,llm-train,parquet,dev
TORCH ?= torch==2.13.0

.PHONY: demo test lint bench clean

demo: .venv/.base
	$(BIN)/pfl demo $(ARGS)

test: .venv/.all
	$(BIN)/pytest -q -n auto $(ARGS)

lint: .venv/.all
	$(BIN)/ruff check .
	$(BIN)/ruff format --check .
	$(BIN)/mypy

bench: .venv/.all .bench/.peers
	$(BIN)/python -m benchmarks.run $(ARGS)

clean:
	rm -rf .venv .bench build dist *.egg-info

$(BIN)/python:
	$(PYTHON) -m venv .venv

.venv/.base: pyproject.toml | $(BIN)/python
	$(BIN)/pip install -q -e .
	touch $@

# PyTorch comes first, so that the extras accept this release instead of picking another.
.venv/.all: pyproject.toml | $(BIN)/python
	$(BIN)/pip install -q "$(TORCH)"
	$(BIN)/pip install -q -e ".[$(EXTRAS)]"
	touch $@ .venv/.base

# The peers get their own environment: they pin other versions of our dependencies.
.bench/.peers:
	$(PYTHON) -m venv .bench
	.bench/bin/pip install -q envpool gymnax
	.bench/bin/pip install -q --upgrade --no-deps --ignore-requires-python \
		--target .bench/procedural procedural-frozenlake==1.0.0
	touch $@
