BIN := $(CURDIR)/.venv/bin
VENV := .venv/installed
# The distribution's Python is built with optimizations, and runs the tests a sixth faster than one from pyenv.
PYTHON ?= $(firstword $(wildcard /usr/bin/python3.1[1-9]) python3)
CACHE := $(or $(XDG_CACHE_HOME),$(HOME)/.cache)/etcd-operator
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
SEEDS ?=
JOBS ?= 1
BENCH ?=
ROUNDS ?= 3
PARTS := quick sim sweep plants lower long alone neighbours ipv6 guards nodes cgroup2
ONLY ?= $(PARTS)
REQUIREMENTS := --quiet --requirement requirements-dev.txt --editable .

SUBMAKE := $(MAKE) --no-print-directory
SIDE_BY_SIDE := $(SUBMAKE) --jobs 3 --output-sync
WHEN_IDLE := $(if $(wildcard /usr/bin/chrt),chrt --idle 0,nice -n 19)
BY_FILE := --numprocesses 3 --dist loadfile
FOUR_AT_A_TIME := --numprocesses 4 --maxschedchunk 1
THEN_DOWN := trap '$(SANDBOX) down' EXIT; trap 'exit 130' INT TERM
NEW_SANDBOX := $(SANDBOX) down && $(SANDBOX) up --etcd v3.5.12
IN_A_NEW_SANDBOX := $(THEN_DOWN); $(NEW_SANDBOX) && sandbox/run
ABOUT_WORKERS := This starts sandbox workers, so run it only on a machine that you can afford to restart (docs/sandbox.md).

# The tests start hundreds of Python processes, and each would compile what it imports.
unexport PYTHONDONTWRITEBYTECODE

.PHONY: test test-all lint sim demo bench chaos fuzz image up down generate
.PHONY: step-on-processes step-release step-in-process step-servers step-alone step-features $(PARTS:%=part-%)

# The tests that do not depend on time use the processor whenever the others leave it, from the start to the end.
test: lint
	@if $(SANDBOX) check; then \
		$(THEN_DOWN); \
		$(SIDE_BY_SIDE) step-in-process step-on-processes; \
	else \
		$(SIDE_BY_SIDE) step-in-process step-servers && \
		echo "The end-to-end tests were skipped, since the sandbox cannot run here." && \
		[ "$$CI" != true ]; \
	fi

step-on-processes:
	+@$(SUBMAKE) step-release
	+@$(SUBMAKE) step-servers step-alone
	+@$(SUBMAKE) step-features

# The sandbox starts with a release, which the first end-to-end test upgrades to this checkout.
# With a DNS cache, each restore and healing would take up to half a minute longer.
step-on-processes: export DNS_CACHE = 0
step-release:
	$(BIN)/python -m tests.support.wheelhouse
	$(SANDBOX) down
	release=$$($(BIN)/python -m tests.support.releases) && $(SANDBOX) up --release="$$release" --etcd v3.5.12

step-in-process:
	$(WHEN_IDLE) $(BIN)/pytest tests/unit tests/sim -m "not long" --numprocesses 2 --dist worksteal

step-servers:
	$(BIN)/pytest tests/contract tests/integration -m "not long" $(BY_FILE)

step-alone:
	sandbox/run pytest tests/e2e -m "alone and not long and not nodes"

step-features:
	sandbox/run pytest tests/e2e -m "not alone and not long and not nodes" $(FOUR_AT_A_TIME)

test-all: $(VENV)
	$(if $(filter-out $(PARTS),$(ONLY)),$(error ONLY takes some of these parts: $(PARTS)))
	$(if $(filter nodes cgroup2,$(ONLY)),@echo "$(ABOUT_WORKERS)")
	@failed=; \
	for part in $(ONLY); do \
		echo "== $$part"; \
		$(SUBMAKE) part-$$part || failed="$$failed $$part"; \
	done; \
	if [ "$$failed" ]; then echo "These parts failed:$$failed"; exit 1; fi; \
	echo "These parts passed: $(ONLY)"

# Here, a machine that cannot run the sandbox is a failure.
part-quick:
	CI=true $(SUBMAKE) test

part-sim:
	$(BIN)/python -m tests.sim --faults 20000
	$(BIN)/python -m tests.sim --faults 5000 --sites

part-sweep:
	$(BIN)/python -m tests.sim --sweep all

# A crash also ends with the code 1, so the seed must have been named too.
part-plants:
	@plants=$$($(BIN)/python -c 'from tests.sim.plants import PLANTS; print(*PLANTS)') || exit; \
	missed=; \
	for plant in $$plants; do \
		report=$$($(BIN)/python -m tests.sim --plant $$plant --faults 50000); \
		code=$$?; \
		echo "$$report"; \
		[ $$code = 1 ] && echo "$$report" | grep -q '^Seed .* breaks' || missed="$$missed $$plant"; \
	done; \
	if [ "$$missed" ]; then echo "The simulation did not find:$$missed"; exit 1; fi

part-lower:
	$(BIN)/pytest tests --ignore tests/e2e -m long $(BY_FILE)

part-long:
	$(BIN)/python -m tests.support.patroni
	$(BIN)/python -m tests.support.azure
	$(BIN)/python -m tests.support.wheelhouse
	$(IN_A_NEW_SANDBOX) pytest tests/e2e -m "long and not alone and not nodes" $(FOUR_AT_A_TIME)

part-alone:
	$(BIN)/python -m tests.chaos.history
	$(IN_A_NEW_SANDBOX) pytest tests/e2e -m "long and alone and not nodes" --ignore tests/e2e/test_neighbours.py -k "not autoscaler"

part-neighbours:
	$(BIN)/python -m tests.support.neighbours
	$(IN_A_NEW_SANDBOX) pytest tests/e2e/test_neighbours.py tests/e2e/test_tools.py -m alone

part-ipv6:
	export IPV6=1; $(IN_A_NEW_SANDBOX) pytest tests/e2e/test_production.py tests/e2e/test_healing.py --numprocesses 2

part-guards:
	$(BIN)/python -m tests.chaos.history
	$(THEN_DOWN); $(NEW_SANDBOX) && $(BIN)/python -m tests.chaos.guards

part-nodes:
	$(IN_A_NEW_SANDBOX) pytest tests/e2e -m "nodes and not alone" --numprocesses 3 --maxschedchunk 1; \
	code=$$?; \
	sandbox/run pytest tests/e2e -m "nodes and alone" && exit $$code

part-cgroup2:
	$(BIN)/python -m tests.vm

lint: $(VENV)
	$(BIN)/ruff check
	$(BIN)/ruff format --check
	$(BIN)/python -m sandbox.stubs .venv/stubs
	$(BIN)/mypy --cache-dir "$(CACHE)/mypy"
	$(BIN)/lint-imports
	$(BIN)/mkdocs build --strict

sim: $(VENV)
	@$(BIN)/python -m tests.sim $(SEEDS:%=--seeds %) $(FAULTS:%=--faults %) $(PLANT:%=--plant %) \
		$(SWEEP:%=--sweep %) $(KILL:%=--kill %) $(if $(filter-out 0,$(SITES)),--sites) \
		$(if $(filter-out 0,$(STORY)),--story) $(if $(filter-out 0,$(VERBOSE)),--verbose)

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
	sandbox/run python -m tests.chaos $(SEEDS:%=--seeds %) --faults $(or $(FAULTS),25) --jobs $(JOBS)

fuzz: $(VENV)
	$(BIN)/python -m tests.fuzz

image: $(VENV)
	@$(BIN)/python -m sandbox.build "$(IMAGE)"

up: $(VENV)
	@$(SANDBOX) up --nodes=$(NODES) --release="$(RELEASE)" $(if $(filter-out 0,$(BUILT)),--built) --etcd $(ETCD)

down: $(VENV)
	@$(SANDBOX) down

generate: $(VENV)
	$(BIN)/python -m grpc_tools.protoc --proto_path=. --python_out=. --pyi_out=. \
		common/etcd/messages.proto cli/plugin/kubernetes/deletion.proto
	mkdir -p crds
	$(BIN)/etcd-operator crd > crds/etcdclusters.yaml.new
	mv crds/etcdclusters.yaml.new crds/etcdclusters.yaml
	$(BIN)/python -m sandbox.manifests
	$(BIN)/python -m sandbox.reference
	$(BIN)/python -m sandbox.schemas

# Debian's python3 comes without ensurepip. Its pip is then unpacked into the cache, like every other tool.
# uv is several times as fast as pip, but would ignore an index that is set for pip.
$(VENV): requirements.txt requirements-dev.txt pyproject.toml
	@$(PYTHON) -c 'import sys; sys.exit(sys.version_info < (3, 11) and "Python 3.11 or newer is needed.")'
	test -x $(BIN)/python || $(PYTHON) -m venv --without-pip .venv
	$(BIN)/python -m ensurepip >/dev/null 2>&1 || $(BIN)/python -c 'from sandbox.tools import pip; pip()'
	! $(PIP) config list | grep index >/dev/null && $(PIP) install --quiet uv==0.13.15 && \
		$(BIN)/uv pip install --python $(BIN)/python $(REQUIREMENTS) || $(PIP) install $(REQUIREMENTS)
	touch $@
