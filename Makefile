# Every target sets up what it needs. PYTHON must be 3.11 or newer.
PYTHON ?= python3
BIN := .venv/bin
EXTRAS := sb3,data,ray,llm,llm-train,parquet,jax,dev
TORCH ?= torch==2.13.0
FRAMEWORKS ?= .venv/frameworks
VERIFIERS ?= .venv/verifiers
CLIENTS ?= .venv/clients
JAX_PEERS ?= .venv/jax-peers
RELEASED := 3ebd5e9

.PHONY: demo test quick test-frameworks test-verifiers test-clients test-jax-peers lint bench bench-jax clean

demo: .venv/.base
	$(BIN)/pfl demo $(ARGS)

test: .venv/.all
	$(BIN)/pytest -q -n auto $(ARGS)

# About a minute, for everyday work.
quick: .venv/.all
	$(BIN)/pytest -q -n auto -m "not slow" $(ARGS)

# The plug-ins in the real AgentJet and Inspect AI, on NumPy 1. rLLM is not on PyPI: its tests
# run too if RLLM names a checkout.
test-frameworks: $(FRAMEWORKS)/.ready
	PYTHONPATH="$(if $(RLLM),$(RLLM):$(RLLM)/rllm-model-gateway/src)" PYTEST_DISABLE_PLUGIN_AUTOLOAD=1 \
		$(FRAMEWORKS)/bin/python -m pytest -q -rs $(ARGS) \
		$(addprefix tests/llm/test_,rllm_plugin.py agentjet_plugin.py inspect_example.py suite.py) \
		tests/core/test_generation.py

# The plug-in in the real verifiers, with no upload, no sandbox and a loopback model.
test-verifiers: $(VERIFIERS)/.ready
	PYTEST_DISABLE_PLUGIN_AUTOLOAD=1 $(VERIFIERS)/bin/python -m pytest -q -rs $(ARGS) \
		tests/llm/test_verifiers_plugin.py

# Tianshou, TorchRL and Minari's collector, whose tests `make test` skips.
test-clients: $(CLIENTS)/.ready
	PYTEST_DISABLE_PLUGIN_AUTOLOAD=1 $(CLIENTS)/bin/python -m pytest -q -rs $(ARGS) tests/test_clients.py

# gymnax's wrappers and the rejax example, whose tests `make test` skips.
test-jax-peers: $(JAX_PEERS)/.ready
	PYTEST_DISABLE_PLUGIN_AUTOLOAD=1 $(JAX_PEERS)/bin/python -m pytest -q -rs $(ARGS) tests/jax/test_peers.py

bench-jax: $(JAX_PEERS)/.ready
	$(JAX_PEERS)/bin/python -m benchmarks.jax_speed $(ARGS)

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

# These borrow from .venv what they do not pin, PyTorch above all.
SITE := -c "import site; print(site.getsitepackages()[0])"
define BORROWING_VENV
	$(BIN)/python -m venv $(@D)
	$(BIN)/python $(SITE) > "$$($(@D)/bin/python $(SITE))/borrowed.pth"
	$(@D)/bin/pip install -q --no-compile --no-warn-conflicts -r $<
endef

$(FRAMEWORKS)/.ready: tests/llm/frameworks.txt .venv/.all
	$(BORROWING_VENV)
	$(@D)/bin/pip install -q --no-compile --no-deps agentjet==0.0.1
	touch $@

$(VERIFIERS)/.ready: tests/llm/verifiers.txt .venv/.all
	$(BORROWING_VENV)
	touch $@

$(CLIENTS)/.ready: tests/clients.txt .venv/.all
	$(BORROWING_VENV)
	touch $@

$(JAX_PEERS)/.ready: benchmarks/jax_peers.txt .venv/.all
	$(BORROWING_VENV)
	touch $@

# The peers get their own environment: they pin other versions of our dependencies.
.bench/.peers: benchmarks/peers.py
	$(PYTHON) -m venv .bench
	.bench/bin/pip install -q envpool gymnax minigrid xminigrid
	.bench/bin/pip install -q --upgrade --no-warn-conflicts --target .bench/pogema pogema
	.bench/bin/pip install -q --upgrade --no-deps --ignore-requires-python \
		--target .bench/procedural procedural-frozenlake==1.0.0
	git archive --prefix=released/ $(RELEASED) pfl | tar -x -C .bench
	touch $@
