BIN := $(CURDIR)/.venv/bin
VENV := .venv/installed
PIP := $(BIN)/python -m pip
SANDBOX := $(BIN)/python -m sandbox
ETCD ?=
RELEASE ?=
NODES ?= 0
BUILT ?=
IMAGE ?=
# Only the command line can name a cluster of your own for the demo.
export CONTEXT =
export BUCKET =
export ENDPOINT =
export REGION =
SEEDS ?= 1-20
JOBS ?= 1
BENCH ?=
ROUNDS ?= 3
SIDE_BY_SIDE := --no-print-directory --jobs 2
REQUIREMENTS := --quiet --requirement requirements-dev.txt --editable .

# The tests start hundreds of Python processes, and each would compile what it imports.
unexport PYTHONDONTWRITEBYTECODE

.PHONY: test test-cgroup2 test-lower test-alone test-features test-workers test-long test-nodes test-moves test-neighbours test-ipv6 lint sim demo bench chaos chaos-guards fuzz image up down generate

# The tests that run alone mostly wait, so the lower tiers run beside them. So do those that wait for a dead node.
# The sandbox starts with a release, which the first of them upgrades to this checkout.
test: $(VENV)
	@if $(SANDBOX) check; then \
		trap '$(SANDBOX) down' EXIT; trap 'exit 130' INT TERM; \
		$(BIN)/python -m tests.support.wheelhouse && \
		$(BIN)/python -m tests.chaos.history && \
		release=$$($(BIN)/python -m tests.support.releases) && \
		$(SANDBOX) down && \
		$(MAKE) $(SIDE_BY_SIDE) lint up RELEASE=$$release ETCD="v3.5.12 $(ETCD)" && \
		$(MAKE) $(SIDE_BY_SIDE) --output-sync test-lower test-alone && \
		$(MAKE) $(SIDE_BY_SIDE) --output-sync test-features test-workers; \
	else \
		$(MAKE) lint test-lower && echo "The tests on a full node were skipped." && [ "$$CI" != true ]; \
	fi

test-lower: $(VENV)
	$(BIN)/pytest -ra tests/unit tests/contract tests/integration

test-alone:
	sandbox/run pytest -ra tests/e2e -m "alone and not long"

test-features:
	sandbox/run pytest tests/e2e -m "not alone and not long and not nodes" --numprocesses 5 --maxschedchunk 1

test-workers:
	sandbox/run pytest tests/e2e -m "nodes and not long"

test-long: $(VENV)
	$(BIN)/python -m tests.support.patroni
	$(MAKE) up ETCD=v3.5.12
	sandbox/run pytest -ra tests/e2e -m "long and not nodes and not alone" --numprocesses 4 --maxschedchunk 1

test-moves:
	$(MAKE) up ETCD=v3.5.12
	sandbox/run pytest -ra tests/e2e/test_moves.py -m "not alone" --numprocesses 4 --maxschedchunk 1
	sandbox/run pytest -ra tests/e2e/test_moves.py -m alone

test-neighbours: up
	$(BIN)/python -m tests.support.neighbours
	sandbox/run pytest -ra tests/e2e/test_neighbours.py

test-ipv6:
	$(MAKE) up IPV6=1
	IPV6=1 sandbox/run pytest -ra tests/e2e/test_production.py tests/e2e/test_healing.py --numprocesses 2
	$(MAKE) down

test-cgroup2: $(VENV)
	$(BIN)/python -m tests.vm

test-nodes: up
	sandbox/run pytest -ra tests/e2e -m "nodes and not alone" --numprocesses 3 --maxschedchunk 1
	sandbox/run pytest -ra tests/e2e -m "nodes and alone"

lint: $(VENV)
	$(BIN)/ruff check
	$(BIN)/ruff format --check
	$(BIN)/python -m sandbox.stubs .venv/stubs
	$(BIN)/mypy
	$(BIN)/lint-imports
	$(BIN)/mkdocs build --strict

sim: $(VENV)
	@$(BIN)/python -m tests.sim $(SEED:%=--seed %) $(FIRST:%=--first %) $(FAULTS:%=--faults %) $(PLANT:%=--plant %) \
		$(SWEEP:%=--sweep %) $(KILL:%=--kill %) $(if $(filter-out 0,$(VERBOSE)),--verbose)

ifeq ($(CONTEXT)$(BUCKET),)
demo: up
	sandbox/run python -m sandbox.demo
else
demo: $(VENV)
	$(BIN)/python -m sandbox.demo --context="$$CONTEXT" --bucket="$$BUCKET" --endpoint="$$ENDPOINT" --region="$$REGION"
endif

bench:
	$(MAKE) up ETCD=v3.5.12
	sandbox/run python -m benchmarks $(BENCH) --rounds $(ROUNDS)

chaos: up
	$(BIN)/python -m tests.chaos.history
	sandbox/run python -m tests.chaos --seeds $(SEEDS) --faults $(or $(FAULTS),25) --jobs $(JOBS)

chaos-guards: up
	$(BIN)/python -m tests.chaos.history
	$(BIN)/python -m tests.chaos.guards

fuzz: $(VENV)
	$(BIN)/python -m tests.fuzz

image: $(VENV)
	@$(BIN)/python -m sandbox.build "$(IMAGE)"

up: $(VENV)
	@$(SANDBOX) up --nodes=$(NODES) --release="$(RELEASE)" $(if $(filter-out 0,$(BUILT)),--built) --etcd $(ETCD)

down: $(VENV)
	@$(SANDBOX) down

generate: $(VENV)
	$(BIN)/python -m grpc_tools.protoc --proto_path=. --python_out=. --pyi_out=. common/etcd/messages.proto
	mkdir -p crds
	$(BIN)/etcd-operator crd > crds/etcdclusters.yaml.new
	mv crds/etcdclusters.yaml.new crds/etcdclusters.yaml
	$(BIN)/python -m sandbox.manifests
	$(BIN)/python -m sandbox.reference

# Debian's python3 comes without ensurepip. Its pip is then unpacked into the cache, like every other tool.
# uv is several times as fast as pip, but would ignore an index that is set for pip.
$(VENV): requirements.txt requirements-dev.txt pyproject.toml
	@python3 -c 'import sys; sys.exit(sys.version_info < (3, 11) and "Python 3.11 or newer is needed.")'
	test -x $(BIN)/python || python3 -m venv --without-pip .venv
	$(BIN)/python -m ensurepip >/dev/null 2>&1 || $(BIN)/python -c 'from sandbox.tools import pip; pip()'
	! $(PIP) config list | grep index >/dev/null && $(PIP) install --quiet uv==0.13.15 && \
		$(BIN)/uv pip install --python $(BIN)/python $(REQUIREMENTS) || $(PIP) install $(REQUIREMENTS)
	touch $@
