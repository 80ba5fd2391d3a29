# `make run` and `make test` work on a fresh machine: they install or name what is missing.
# The parts of each aggregate are in make/, by subject.

# The client suites run on Halfmoon, or with BROKER=apache on Apache RocketMQ.
BROKER := halfmoon
GRPC_BROKER := halfmoon
FUZZ_SECONDS := 10
ROUNDS := 100
SOAK_MINUTES := 30

MAVEN := mvn --batch-mode --no-transfer-progress --file tests/java/pom.xml
PYTHON_TOOLS := target/python
# The database patterns are behind features, so that nothing else waits for sqlx to compile.
DATABASES := --locked --package halfmoon-examples --features databases

JAVA_CLIENTS := 4.9.8 5.5.1
FLASH_SALES := $(JAVA_CLIENTS:%=flash-sale-%)
CONFORMANCE := $(JAVA_CLIENTS:%=conformance-%)
TOOLS_SUITES := $(JAVA_CLIENTS:%=test-tools-%)
TORTURE_FILES := torture-kills torture-files
TORTURE_DISKS := torture-power torture-syncs torture-stalls torture-full

.PHONY: help run build test test-all lint format torture rust-tools java-tools tested-broker

help: ## List these commands
	@awk -F ':.*## ' '/^[a-z-]+:.*## / { printf "make %-10s %s\n", $$1, $$2 }' $(MAKEFILE_LIST)

run: build ## Build and start the broker; ARGS="..." passes flags
	target/release/halfmoon serve $(ARGS)

build: rust-tools ## Build target/release/halfmoon
	cargo build --release --locked --package halfmoon

test: ## Run the Rust tests, and the flash sale and conformance suite on each Java client
test: test-rust $(FLASH_SALES) $(CONFORMANCE)

test-all: ## Run those and the slower suites
test-all: test test-console test-million test-client-halfmoon test-client-apache clients clients-on-apache \
	grpc-sdks $(TOOLS_SUITES) test-security test-patterns test-limits test-cluster test-faults

lint: ## Check formatting and run every linter
lint: lint-rust lint-shell lint-java lint-console lint-go lint-python lint-node lint-patterns lint-fuzz

format: java-tools format-console format-node ## Format the Rust and Java sources
	@scripts/require rustfmt
	cargo fmt --all
	$(MAVEN) --quiet spotless:apply

torture: ## Put the broker through every fault, as root; see docs/reliability.md
torture: $(TORTURE_FILES) $(TORTURE_DISKS) simulate planted-faults soak fuzz

rust-tools:
	@scripts/require cargo c++ libclang
	@scripts/prebuilt-rocksdb

java-tools:
	@scripts/require jdk maven

%/node_modules: %/package-lock.json
	@scripts/require node
	npm --prefix $* ci
	@touch $@

$(PYTHON_TOOLS)/cpp-client $(PYTHON_TOOLS)/grpc-python $(PYTHON_TOOLS)/ruff:
	@scripts/require python
	python3 -m venv --clear $@
	$@/bin/pip install --quiet --disable-pip-version-check $(PACKAGES) || { rm -r $@; false; }

# The suites run the binary in HALFMOON_BIN, or else the one that the Rust tests run, since a release
# build takes minutes.
tested-broker: rust-tools
	$(if $(HALFMOON_BIN),,cargo test --workspace --locked --test cli --no-run)

# These run the binary in HALFMOON_BIN, or else a release build.
ON_RELEASE := bench bench-commands bench-patterns soak test-faults test-million $(TORTURE_FILES) $(TORTURE_DISKS)
$(ON_RELEASE): export HALFMOON_BIN ?= $(abspath target/release/halfmoon)
$(ON_RELEASE): $(if $(HALFMOON_BIN),,build)

include make/dist.mk make/test.mk make/clients.mk make/faults.mk make/bench.mk make/lint.mk
