PYTHON ?= python3
BIN := .venv/bin
INSTALLED := .venv/installed
TOOLS := .tools/installed
# Tests mostly wait for leases to run out. Each worker has an API server of its own.
SIDE_BY_SIDE := --numprocesses 3 --dist loadfile

.PHONY: help demo test test-interop test-package test-image lint bench simulate generate pins clean

help: ## List the targets
	@sed -n 's/^\([a-z-]*\):.*## /\1\t/p' Makefile | expand -t 14

demo: $(TOOLS) ## Play a crash and a partition on a private API server
	@exec $(BIN)/python -m sandbox.demo

test: $(TOOLS) ## Run the tests, on a private API server
	$(BIN)/pytest $(SIDE_BY_SIDE) --ignore tests/image --ignore tests/interop --ignore tests/packaging

test-interop: $(TOOLS) ## Test with real clients, Eureka, Prometheus and a browser (Java, Maven, Node, Go, Chromium)
	$(BIN)/pytest --numprocesses 2 --dist loadfile tests/interop

test-package: $(TOOLS) ## Install from a wheel and from git, and upgrade from the first release (git)
	$(BIN)/pytest tests/packaging

test-image: $(TOOLS) ## Build the image and run the operator from it (root, buildah, mmdebstrap)
	$(BIN)/pytest tests/image

lint: $(INSTALLED) ## Check style, types and layers
	$(BIN)/ruff check
	$(BIN)/ruff format --check
	$(BIN)/mypy
	$(BIN)/lint-imports

bench: $(TOOLS) ## Measure all that docs/benchmarks.md reports (wrk, Java, Maven)
	$(BIN)/python -m benchmarks.fleet
	$(BIN)/python -m benchmarks.large_fleet
	$(BIN)/python -m benchmarks.soak
	$(BIN)/python -m benchmarks.shapes
	$(BIN)/python -m benchmarks.control_plane
	$(BIN)/python -m benchmarks.client
	$(BIN)/python -m benchmarks.replicas
	$(BIN)/python -m benchmarks.accidents
	$(BIN)/python -m benchmarks.pods
	$(BIN)/python -m benchmarks.eureka
	$(BIN)/python -m benchmarks.nacos

simulate: $(INSTALLED) ## Play 100,000 seeded histories of three replicas under faults
	$(BIN)/python -m tests.replicas.histories 100000

generate: $(INSTALLED) ## Write the CRDs and the OpenAPI document from the models
	$(BIN)/python -m sandbox.generate

pins: ## Pin the newest versions that pyproject.toml allows
	$(PYTHON) -m venv --clear .venv
	$(BIN)/pip install --quiet --editable '.[dev]'
	$(BIN)/pip freeze --exclude-editable > constraints.txt

clean: ## Remove all that make has installed
	rm -rf .venv .tools

$(INSTALLED): pyproject.toml constraints.txt
	$(PYTHON) -m venv .venv
	$(BIN)/pip install --quiet --constraint constraints.txt --editable '.[dev]'
	@touch $@

$(TOOLS): sandbox/tools.py $(INSTALLED)
	$(BIN)/python -m sandbox.tools
	@touch $@
