# Each target does its own set-up under .cache/, or names the tool that is missing. See docs/testing.md.
SHELL := bash
.SHELLFLAGS := -euo pipefail -c
.NOTPARALLEL:

export PATH := $(PATH):$(CURDIR)/.cache/bin
export MYPY_CACHE_DIR := $(CURDIR)/.cache/mypy
export RUFF_CACHE_DIR := $(CURDIR)/.cache/ruff

TARGET_DIR := $(abspath $(or $(CARGO_TARGET_DIR),target))
BIN_DIR := $(TARGET_DIR)/debug
RELEASE_DIR := $(TARGET_DIR)/release
VENV := .cache/venv
REQUIREMENTS := broker/tests/requirements.txt e2e/requirements.txt scripts/requirements.txt
PYTEST := $(VENV)/bin/python -m pytest -p no:cacheprovider
SOURCES := find . \( -name .git -o -name .cache -o -name target -o -name node_modules \) -prune -o -type f

.PHONY: help demo test bench bench-operator lint build release cargo-tests sim-tests client-tests suite-tests e2e e2e-tests down tools \
	soak chaos chaos-tests fuzz limits overload churn lint-rust lint-shell lint-python lint-chart lint-console console-tests \
	console-speed screenshot dist dist-tests advisories lint-workflow lint-dependencies rabbitmq-link-tests

help: ## List the targets
	@sed -n 's/^\([a-z0-9-]*\):.*## /\1|/p' Makefile | awk -F'|' '{ printf "%-14s %s\n", $$1, $$2 }'

demo: $(VENV)/installed ## Start a cluster, apply the orders example, send a message and receive it
	e2e/cluster up
	e2e/cluster exec $(VENV)/bin/python e2e/demo.py

test: tools lint build $(VENV)/installed ## Everything: linters, Rust, client, fault and Kubernetes tests
	scripts/side-by-side 'cargo-tests sim-tests chaos-tests rabbitmq-link-tests suite-tests' client-tests
	$(MAKE) e2e

bench: ## Measure Warren beside RabbitMQ
	broker/bench/run $(ARGS)

fuzz: ## Run libFuzzer on every parser (ARGS='SECONDS TARGET...')
	broker/fuzz/run $(ARGS)

bench-operator: release $(VENV)/installed ## Start a cluster, and time the operator on 100 tenants (ARGS='--tenants 10')
	trap 'e2e/cluster down' EXIT; WARREN_BIN_DIR=$(RELEASE_DIR) e2e/cluster up; \
		e2e/cluster exec $(VENV)/bin/python e2e/benchmark.py $(ARGS)

lint: lint-shell lint-python lint-console lint-chart lint-workflow lint-dependencies lint-rust ## All linters

# First, so that a missing tool is named before the long steps.
tools:
	@scripts/need cargo cc cargo-fmt cargo-clippy python3-venv shellcheck helm node npm apt-get unshare ip curl
	@scripts/need nsenter mount nft mkfs.ext4 chromium promtool jq actionlint cargo-deny
	@e2e/cluster check

lint-rust:
	@scripts/need cargo cc cargo-fmt cargo-clippy
	cargo fmt --all --check
	cargo clippy --workspace --all-targets --locked -- --deny warnings

lint-shell:
	@scripts/need shellcheck
	$(SOURCES) -exec awk 'FNR == 1 { if (/^#!.*[ \/](ba)?sh$$/) print FILENAME; nextfile }' {} + | \
		xargs shellcheck --external-sources --check-sourced e2e/lab/node.sh e2e/lab/volumes.sh

lint-python: $(VENV)/installed
	$(VENV)/bin/ruff check .
	$(VENV)/bin/ruff format --check .
	$(SOURCES) -name '*.py' -not -path '*/tests/*' -print | xargs $(VENV)/bin/mypy --strict

lint-console: .cache/console-lint/installed
	cd broker/server/console && export PATH=$(CURDIR)/$(<D)/node_modules/.bin:$$PATH && \
		prettier --log-level warn --check . && eslint . && tsc

lint-chart:
	@scripts/need helm
	helm lint --quiet charts/warren

lint-workflow:
	@scripts/need actionlint shellcheck
	actionlint .github/workflows/*.yaml

lint-dependencies:
	@scripts/need cargo cargo-deny
	cargo-deny --locked check --hide-inclusion-graph licenses bans sources

advisories: ## Check the dependencies against RustSec's advisories, which it downloads
	@scripts/need cargo cargo-deny
	cargo-deny --locked check advisories

dist: release ## The programs' archive, the chart and install.yaml, in dist/ (REGISTRY=where the images are)
	rm -rf dist
	scripts/dist $(RELEASE_DIR) dist

dist-tests: dist $(VENV)/installed ## Use each of those away from the checkout, on the lab
	@scripts/need curl ip jq unshare
	e2e/try-dist dist

# The same packages and features as `cargo test --workspace`, so every later step reuses this build.
build: ## Build the programs and the Rust tests, unoptimised
	@scripts/need cargo cc
	cargo build --workspace --bins --tests --locked

release: ## Build the programs, optimised
	@scripts/need cargo cc
	cargo build --release --workspace --bins --locked

cargo-tests: build ## The Rust tests
	cargo test --workspace --locked $(ARGS)

sim-tests: ## The simulator's 400 seeds (SEEDS=FIRST..END, or SEEDS=N to replay one)
	@scripts/need cargo cc
	WARREN_SIM_SEEDS=$(or $(SEEDS),0..400) cargo test --profile sim -p warren-sim --lib --locked -- --show-output

soak: ## The simulator's 10,000 seeds
	$(MAKE) sim-tests SEEDS=$(or $(SEEDS),0..10000)

client-tests: build $(VENV)/installed ## The pika, rstream and browser tests, against broker processes
	@scripts/need chromium helm promtool unshare nsenter mount ip
	WARREN_BIN=$(BIN_DIR)/warren $(PYTEST) broker/tests $(ARGS)

rabbitmq-link-tests: build $(VENV)/installed ## Shovels, federation and docs/migrating.md, with a real RabbitMQ
	@scripts/need curl jq
	WARREN_BIN=$(BIN_DIR)/warren RABBITMQ_EXTRA_PLUGINS=rabbitmq_shovel,rabbitmq_federation,rabbitmq_federation_management \
		broker/tests/against-rabbitmq links/beside_rabbitmq.py $(ARGS)

console-tests: build $(VENV)/installed ## The web console in headless Chromium, which client-tests includes
	@scripts/need chromium
	WARREN_BIN=$(BIN_DIR)/warren $(PYTEST) broker/tests/console $(ARGS)

console-speed: build $(VENV)/installed ## Time the web console with 20,000 queues
	@scripts/need chromium
	WARREN_BIN=$(BIN_DIR)/warren $(PYTEST) broker/tests/console/test_speed.py -m long -rP --show-capture=stdout

screenshot: build $(VENV)/installed ## Make the README's picture of the console
	@scripts/need chromium
	WARREN_BIN=$(BIN_DIR)/warren PYTHONPATH=broker/tests $(VENV)/bin/python broker/tests/console/screenshot.py docs/console.png

limits: release $(VENV)/installed ## Every limit on input under a memory cap, the slow cases included
	WARREN_BIN=$(RELEASE_DIR)/warren $(PYTEST) broker/tests/limits -m '' $(ARGS)

overload: release $(VENV)/installed ## Nodes with 256 MiB under floods, stalled consumers and a backlog of 5 GB
	WARREN_BIN=$(RELEASE_DIR)/warren $(PYTEST) broker/tests/test_overload.py -m '' -s $(ARGS)

churn: release $(VENV)/installed ## 100,000 connections and temporary queues, on one node and on three
	CHURN_ROUNDS=100000 WARREN_BIN=$(RELEASE_DIR)/warren $(PYTEST) broker/tests/test_churn.py -s $(ARGS)

suite-tests: build ## The suites of pika and amqplib, a Celery worker and rabbitmqadmin, against broker processes
	WARREN_BIN=$(BIN_DIR)/warren broker/suites/run $(ARGS)

chaos-tests: build $(VENV)/installed ## Each kind of real fault once, under real clients
	$(PYTEST) broker/chaos/tests
	WARREN_BIN=$(BIN_DIR)/warren broker/chaos/run --short --seed 1 $(ARGS)

chaos: release $(VENV)/installed ## 200 real faults on three and five optimised nodes (ARGS='--seed 7 --faults 50')
	WARREN_BIN=$(RELEASE_DIR)/warren broker/chaos/run $(ARGS)

e2e: build $(VENV)/installed ## Start a cluster, run the Kubernetes tests, and take it down
	trap 'e2e/cluster down' EXIT; WARREN_BIN_DIR=$(BIN_DIR) e2e/cluster up; $(MAKE) e2e-tests

e2e-tests: $(VENV)/installed ## The Kubernetes tests, on the running cluster (ARGS='-k scaling')
	e2e/cluster exec e2e/run-tests $(VENV)/bin/python $(ARGS)

down: ## Remove the cluster
	e2e/cluster down

.cache/console-lint/installed: broker/server/console/package.json broker/server/console/package-lock.json
	@scripts/need node npm
	mkdir -p $(@D) && cp $^ $(@D) && npm ci --silent --ignore-scripts --prefix $(@D)
	touch $@

$(VENV)/installed: $(REQUIREMENTS)
	@scripts/need python3-venv
	python3 -m venv --clear $(VENV)
	$(VENV)/bin/pip install --quiet $(addprefix --requirement ,$^)
	touch $@
