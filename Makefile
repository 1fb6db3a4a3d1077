PYTHON ?= python3
VENV ?= .venv
BIN := $(VENV)/bin
PACKAGING := setup.cfg setup.py $(wildcard drivers/*/__init__.py)

.PHONY: run soak soak-simulation soak-real test test-lab test-slow test-programs test-etcd test-kubernetes test-openstack test-qemu \
	lane-of-large-labs lane-of-the-rest bench bench-speed bench-tenants bench-placement bench-jobs bench-images \
	bench-runners bench-usage bench-warm-pools bench-vms bench-web docs lint format compiled

# Lease a node on this machine, run a command on it, and release it.
run: $(VENV)/.installed
	$(BIN)/nodeyard run -c etc/nodeyard.yaml small -- \
	    sh -c 'echo "Hello from node $$NODEYARD_NODE, with $$(nproc) core, in $$PWD"'

test: compiled
	$(BIN)/pytest -q -rfEs -n 3 --dist loadscope -m "not slow" --ignore tests/lab

# Tests that install packages or need other programs. Each run of pytest starts and stops its own
# labs. The tests mostly wait, so they go in two lanes; the two large labs never run together.
test-lab: compiled
	$(MAKE) -j2 --output-sync -o compiled lane-of-large-labs lane-of-the-rest

lane-of-large-labs:
	$(MAKE) -o compiled test-kubernetes
	$(MAKE) -o compiled test-openstack
	$(MAKE) -o compiled test-etcd
	$(MAKE) -o compiled test-qemu

lane-of-the-rest:
	$(MAKE) -o compiled test-slow
	$(MAKE) -o compiled test-programs

# They need neither root nor a lab. Most start the command, hundreds of times.
test-slow: compiled
	$(BIN)/pytest -q -n 2 --dist loadscope -m slow --ignore tests/lab

test-programs: compiled
	$(BIN)/pytest -q tests/lab --ignore tests/lab/etcd --ignore tests/lab/kubernetes --ignore tests/lab/openstack \
	    --ignore tests/lab/qemu

test-etcd test-kubernetes test-openstack test-qemu: test-%: compiled
	$(BIN)/pytest -q tests/lab/$*

soak: soak-simulation soak-real

FIRST_SEED ?= 0
SEEDS ?= 10000
PROCESSES ?= 1

soak-simulation: compiled
	$(BIN)/python -m tests.simulation --first $(FIRST_SEED) --seeds $(SEEDS) --processes $(PROCESSES)

soak-real: compiled
	KILLS=200 LOAD_SECONDS=240 FUZZ_EXAMPLES=200 $(BIN)/pytest -qs tests/lab/faults/test_*.py tests/lab/faults/soak_days.py

# One at a time, since each wants the machine to itself.
bench:
	$(MAKE) bench-speed
	$(MAKE) bench-tenants
	$(MAKE) bench-placement
	$(MAKE) bench-jobs
	$(MAKE) bench-runners
	$(MAKE) bench-warm-pools
	$(MAKE) bench-usage
	$(MAKE) bench-images
	$(MAKE) bench-vms
	$(MAKE) bench-web

bench-speed: compiled
	$(BIN)/pip install -q matplotlib
	$(BIN)/python -m benchmarks.speed $(if $(PEER),--peer $(PEER)) --plot docs/operating/growth.svg

bench-tenants: compiled
	$(BIN)/python -m benchmarks.tenants

bench-placement: compiled
	$(BIN)/python -m benchmarks.placement $(INSTANCES)

bench-jobs: compiled
	$(BIN)/python -m benchmarks.jobs

bench-runners: compiled
	$(BIN)/python -m benchmarks.runners

bench-warm-pools: compiled
	$(BIN)/python -m benchmarks.warm_pools $(WORKLOAD)

bench-usage: compiled
	$(BIN)/python -m benchmarks.usage

bench-images: compiled
	$(BIN)/python -m benchmarks.image_upload

bench-vms: compiled
	$(BIN)/python -m benchmarks.vm_start

bench-web: compiled
	$(BIN)/python -m benchmarks.web_page

# Rewrite the generated tables in docs/reference/ from the code.
docs: $(VENV)/.dev-installed
	$(BIN)/python -m tools.docs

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
