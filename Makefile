PYTHON ?= python3
VENV ?= .venv
BIN := $(VENV)/bin
PACKAGING := setup.cfg setup.py $(wildcard drivers/*/__init__.py)

.PHONY: run test test-lab bench lint format compiled

# Lease a node on this machine, run a command on it, and release it.
run: $(VENV)/.installed
	$(BIN)/nodeyard run -c etc/nodeyard.yaml small -- \
	    sh -c 'echo "Hello from node $$NODEYARD_NODE, with $$(nproc) core, in $$PWD"'

test: compiled
	$(BIN)/pytest -q -rfEs -n 2 --dist loadscope --ignore tests/lab

# Tests that install packages or need other programs. Each run of pytest stops its own labs.
test-lab: compiled
	$(BIN)/pytest -q -n 2 --dist loadfile tests/lab --ignore tests/lab/kubernetes --ignore tests/lab/openstack
	$(BIN)/pytest -q tests/lab/kubernetes
	$(BIN)/pytest -q tests/lab/openstack

bench: compiled
	$(BIN)/python -m benchmarks.image_upload

lint: $(VENV)/.dev-installed
	$(BIN)/ruff check .
	$(BIN)/ruff format --check .
	$(BIN)/mypy
	$(BIN)/lint-imports --no-logo

format: $(VENV)/.dev-installed
	$(BIN)/ruff format .
	$(BIN)/ruff check --fix .

# Tests start the command hundreds of times, and Python may have been told to keep no bytecode.
compiled: $(VENV)/.dev-installed
	$(BIN)/python -m compileall -q framework drivers

$(BIN)/pip:
	$(PYTHON) -m venv $(VENV)

$(VENV)/.installed: $(PACKAGING) | $(BIN)/pip
	$(BIN)/pip install -q -e .
	touch $@

$(VENV)/.dev-installed: $(PACKAGING) | $(BIN)/pip
	$(BIN)/pip install -q -e '.[dev]'
	touch $@ $(VENV)/.installed
