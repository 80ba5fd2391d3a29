# `make run` and `make test` work on a fresh machine: they install or name what is missing.

MAVEN := mvn --batch-mode --no-transfer-progress --file tests/java/pom.xml
JAVA_CLIENTS := 4.9.8 5.5.1
FLASH_SALES := $(JAVA_CLIENTS:%=flash-sale-%)

.PHONY: help run build bench test test-all test-rust $(FLASH_SALES)
.PHONY: lint lint-rust lint-shell lint-java format rust-tools java-tools

help: ## List these commands
	@awk -F ':.*## ' '/^[a-z-]+:.*## / { printf "make %-10s %s\n", $$1, $$2 }' $(MAKEFILE_LIST)

run: build ## Build and start the broker; ARGS="..." passes flags
	target/release/halfmoon serve $(ARGS)

build: rust-tools ## Build target/release/halfmoon
	cargo build --release --locked --package halfmoon

test: test-rust $(FLASH_SALES) ## Run the Rust tests, and the flash sale on each Java client

test-all: test ## Run those and the slower suites

test-rust: rust-tools
	cargo test --workspace --locked

$(FLASH_SALES): flash-sale-%: build java-tools
	$(MAVEN) test --projects flash-sale --also-make -Drocketmq.version=$*

bench: build java-tools ## Measure beside Apache RocketMQ, in half an hour; ARGS=--help says more
	$(MAVEN) --quiet compile dependency:copy-dependencies --projects load -Drocketmq.version=5.5.1
	cargo run --locked --package halfmoon-benches -- $(ARGS)

lint: lint-rust lint-shell lint-java ## Check formatting and run every linter

lint-rust: rust-tools
	@scripts/require rustfmt clippy
	cargo fmt --all --check
	cargo clippy --workspace --all-targets --locked -- -D warnings

lint-shell:
	@scripts/require shellcheck
	git grep -lzE --untracked '^#!.*[/ ](ba)?sh$$' -- ':!*.md' | xargs -0 shellcheck

lint-java: java-tools
	$(MAVEN) --quiet spotless:check test-compile

format: java-tools ## Format the Rust and Java sources
	@scripts/require rustfmt
	cargo fmt --all
	$(MAVEN) --quiet spotless:apply

rust-tools:
	@scripts/require cargo c++ libclang
	@scripts/prebuilt-rocksdb

java-tools:
	@scripts/require jdk maven

.PHONY: test-client-halfmoon test-client-apache
test-all: test-client-halfmoon test-client-apache

# These tests mostly wait, so more of them run at once than there are cores.
CLIENT_SUITE := cargo test --locked --package halfmoon-tests --test client -- --include-ignored --test-threads 6

test-client-halfmoon: rust-tools java-tools
	HALFMOON_TEST_BROKER=halfmoon $(CLIENT_SUITE)

test-client-apache: rust-tools java-tools
	HALFMOON_TEST_BROKER=apache $(CLIENT_SUITE) --skip halfmoon_only::
