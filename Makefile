# `make run` and `make test` work on a fresh machine: they install or name what is missing.

MAVEN := mvn --batch-mode --no-transfer-progress --file tests/java/pom.xml
JAVA_CLIENTS := 4.9.8 5.5.1
FLASH_SALES := $(JAVA_CLIENTS:%=flash-sale-%)

.PHONY: help run build tested-broker bench bench-commands test test-all test-rust $(FLASH_SALES)
.PHONY: lint lint-rust lint-shell lint-java format rust-tools java-tools

help: ## List these commands
	@awk -F ':.*## ' '/^[a-z-]+:.*## / { printf "make %-10s %s\n", $$1, $$2 }' $(MAKEFILE_LIST)

run: build ## Build and start the broker; ARGS="..." passes flags
	target/release/halfmoon serve $(ARGS)

build: rust-tools ## Build target/release/halfmoon
	cargo build --release --locked --package halfmoon

INSTALLS := test-install-archive test-install-cargo test-install-client
.PHONY: dist test-install $(INSTALLS)

dist: ## Write target/dist/halfmoon-*.tar.gz, with one static binary; see docs/install.md
	@scripts/require cargo c++ libclang
	scripts/dist

# Not part of test-all, because it compiles RocksDB twice.
test-install: $(INSTALLS) ## Install in each documented way outside the checkout, and use the result

test-install-archive: dist

$(INSTALLS): test-install-%:
	scripts/test-install $*

# The suites run the binary in HALFMOON_BIN, or else the one that the Rust tests run, since a release
# build takes minutes.
tested-broker: rust-tools
	$(if $(HALFMOON_BIN),,cargo test --workspace --locked --test cli --no-run)

test: test-rust $(FLASH_SALES) ## Run the Rust tests, and the flash sale and conformance suite on each Java client

test-all: test ## Run those and the slower suites

test-rust: rust-tools
	cargo test --workspace --locked

$(FLASH_SALES): flash-sale-%: tested-broker java-tools
	$(MAVEN) test --projects flash-sale --also-make -Drocketmq.version=$*

bench bench-commands: export HALFMOON_BIN ?= target/release/halfmoon
bench bench-commands: $(if $(HALFMOON_BIN),,build)

bench: java-tools ## Measure beside Apache RocketMQ, in 40 minutes; ARGS=--help says more
	$(MAVEN) --quiet compile dependency:copy-dependencies --projects load -Drocketmq.version=5.5.1
	cargo run --locked --package halfmoon-benches -- $(ARGS)

bench-commands: console/node_modules ## Time every command and console page on a large store; ARGS="--messages N"
	@scripts/require cargo chromium
	cargo run --locked --package halfmoon-benches -- commands $(ARGS)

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

# Each part is the ignored tests whose names have its word. Those that mount a volume need root, and
# do so in a namespace of their own, which takes the mounts with it however the run ends.
TORTURE := cargo test --workspace --locked --test torture -- --ignored --nocapture --test-threads 1
TORTURE_FILES := torture-kills torture-files
TORTURE_DISKS := torture-power torture-syncs torture-stalls torture-full
.PHONY: torture $(TORTURE_FILES) $(TORTURE_DISKS)

torture: $(TORTURE_FILES) $(TORTURE_DISKS) ## Put the broker through every fault, as root; see docs/reliability.md

$(TORTURE_FILES) $(TORTURE_DISKS): export HALFMOON_BIN ?= $(abspath target/release/halfmoon)
$(TORTURE_FILES) $(TORTURE_DISKS): $(if $(HALFMOON_BIN),,build)

$(TORTURE_FILES): torture-%:
	$(TORTURE) $*

$(TORTURE_DISKS): torture-%:
	@scripts/require disk-faults
	unshare --mount $(TORTURE) $*

.PHONY: format-sample
format-sample: rust-tools ## Write the stored sample of the disk format anew
	cargo test --workspace --locked --test rules -- --ignored write_the_sample
.PHONY: simulate planted-faults
torture: simulate planted-faults

simulate: export SEEDS ?= 10000
simulate: rust-tools ## Compare the rules and the store with a model on SEEDS seeds; SEED=n replays one
	cargo test --workspace --locked --test simulation -- --nocapture

planted-faults: rust-tools
	scripts/planted-faults

.PHONY: test-console lint-console format-console
test-all: test-console
lint: lint-console
format: format-console

test-console: tested-broker console/node_modules
	@scripts/require chromium
	cargo build --workspace --locked --example troubled_shop
	npm --prefix console test

lint-console format-console: %-console: console/node_modules
	npm --prefix console run $*

%/node_modules: %/package-lock.json
	@scripts/require node
	npm --prefix $* ci
	@touch $@

rust-tools:
	@scripts/require cargo c++ libclang
	@scripts/prebuilt-rocksdb

java-tools:
	@scripts/require jdk maven

.PHONY: test-client-halfmoon test-client-apache
.PHONY: test-million
test-all: test-million

test-million: export HALFMOON_BIN ?= $(abspath target/release/halfmoon)
test-million: $(if $(HALFMOON_BIN),rust-tools,build)
	cargo test --workspace --locked --test cli -- --ignored --nocapture million

test-all: test-client-halfmoon test-client-apache

# These tests mostly wait, so more of them run at once than there are cores.
CLIENT_SUITE := cargo test --locked --package halfmoon-tests --test client -- --include-ignored --test-threads 6

test-client-halfmoon: rust-tools java-tools
	HALFMOON_TEST_BROKER=halfmoon $(CLIENT_SUITE)

test-client-apache: rust-tools java-tools
	HALFMOON_TEST_BROKER=apache $(CLIENT_SUITE) --skip halfmoon_only::

SOAK_MINUTES := 30
.PHONY: soak
torture: soak

soak: export HALFMOON_BIN ?= $(abspath target/release/halfmoon)
soak: $(if $(HALFMOON_BIN),rust-tools,build) ## Check that a broker under load levels off; SOAK_MINUTES=30, at least 3
	HALFMOON_SOAK_MINUTES=$(SOAK_MINUTES) cargo test --workspace --locked --test cli -- --ignored --nocapture soak::

# The client suites run on Halfmoon, or with BROKER=apache on Apache RocketMQ.
BROKER := halfmoon
CONFORMANCE := $(JAVA_CLIENTS:%=conformance-%)
CLIENT_SUITES := $(CONFORMANCE) spring-client go-client cpp-client
PYTHON_TOOLS := target/python

.PHONY: $(CLIENT_SUITES) clients clients-on-apache lint-go lint-python
test: $(CONFORMANCE)
test-all: clients clients-on-apache
lint: lint-go lint-python

clients: $(CLIENT_SUITES) ## Run the Java, Spring, Go and C++ clients' suites; BROKER=apache compares

clients-on-apache:
	$(MAKE) clients BROKER=apache

$(CLIENT_SUITES): $(if $(filter apache,$(BROKER)),java-tools,tested-broker)

$(CONFORMANCE): conformance-%: java-tools
	$(MAVEN) test --projects conformance --also-make -Drocketmq.version=$* -Dbroker=$(BROKER)

spring-client: java-tools
	$(MAVEN) test --projects spring --also-make -Dbroker=$(BROKER)

go-client:
	@scripts/require go python
	tests/with_broker.py $(BROKER) go -C tests/go test -count=1 -parallel=16 .

# The library writes its logs under HOME.
cpp-client: $(PYTHON_TOOLS)/cpp-client
	tests/with_broker.py $(BROKER) env HOME=$(abspath $<) $</bin/python -B tests/cpp/test_client.py -v

lint-go:
	@scripts/require go
	! gofmt -d tests/go tests/grpc/go | grep .
	go -C tests/go vet .
	go -C tests/go/tls vet .
	go -C tests/grpc/go vet .

lint-python: $(PYTHON_TOOLS)/ruff
	$</bin/ruff format --check --no-cache tests
	$</bin/ruff check --no-cache tests

$(PYTHON_TOOLS)/cpp-client: PACKAGES := --requirement tests/cpp/requirements.txt
$(PYTHON_TOOLS)/cpp-client: tests/cpp/requirements.txt
$(PYTHON_TOOLS)/ruff: PACKAGES := ruff==0.12.0
$(PYTHON_TOOLS)/cpp-client $(PYTHON_TOOLS)/grpc-python $(PYTHON_TOOLS)/ruff:
	@scripts/require python
	python3 -m venv --clear $@
	$@/bin/pip install --quiet --disable-pip-version-check $(PACKAGES) || { rm -r $@; false; }

GRPC_BROKER := halfmoon
GRPC_SUITES := grpc-java grpc-go grpc-python grpc-node
.PHONY: $(GRPC_SUITES) grpc-sdks lint-node format-node
test-all: grpc-sdks
lint: lint-node
format: format-node

grpc-sdks: $(GRPC_SUITES) ## Run the RocketMQ 5 SDKs' suites: Java, Go, Python and Node

$(GRPC_SUITES): tested-broker

grpc-java: java-tools
	$(MAVEN) test --projects grpc --also-make

# These SDKs write their logs under HOME, or where they are told.
grpc-go:
	@scripts/require go python
	tests/with_broker.py $(GRPC_BROKER) env rocketmq.client.logRoot=$(abspath target/go-logs) go -C tests/grpc/go test -count=1 .

$(PYTHON_TOOLS)/grpc-python: PACKAGES := --requirement tests/grpc/python/requirements.txt
$(PYTHON_TOOLS)/grpc-python: tests/grpc/python/requirements.txt
grpc-python: $(PYTHON_TOOLS)/grpc-python
	tests/with_broker.py $(GRPC_BROKER) env HOME=$(abspath $<) $</bin/python -B tests/grpc/python/test_sdk.py -v

grpc-node: tests/grpc/node/node_modules
	@scripts/require python
	tests/with_broker.py $(GRPC_BROKER) env HOME=$(abspath target/node-logs) node --test --test-force-exit tests/grpc/node/sdk.test.js

lint-node format-node: %-node: tests/grpc/node/node_modules
	npm --prefix tests/grpc/node run $*

TOOLS_SUITES := $(JAVA_CLIENTS:%=test-tools-%)
.PHONY: $(TOOLS_SUITES)
test-all: $(TOOLS_SUITES)

$(TOOLS_SUITES): test-tools-%: tested-broker java-tools
	$(MAVEN) test --projects tools --also-make -Drocketmq.version=$*

SECURED_JAVA := $(JAVA_CLIENTS:%=secured-java-%)
SECURED_CLIENTS = $(MAVEN) test --also-make -Dtest=SecuredClients -Dsurefire.failIfNoSpecifiedTests=false
.PHONY: test-security $(SECURED_JAVA) secured-binary-headers secured-grpc-java secured-go
test-all: test-security

test-security: $(SECURED_JAVA) secured-binary-headers secured-grpc-java secured-go ## Run stock clients and mqadmin with credentials, over TLS where they can
	$(MAKE) go-client cpp-client BROKER=secured
	$(MAKE) grpc-go grpc-python grpc-node GRPC_BROKER=secured

$(SECURED_JAVA): secured-java-%: tested-broker java-tools
	$(SECURED_CLIENTS) --projects tools -Drocketmq.version=$*

secured-binary-headers: tested-broker java-tools
	$(SECURED_CLIENTS) --projects tools -Drocketmq.serialize.type=ROCKETMQ

secured-go: tested-broker
	@scripts/require go python
	tests/with_broker.py tls-only go -C tests/go/tls test -count=1 .

secured-grpc-java: tested-broker java-tools
	$(SECURED_CLIENTS) --projects grpc

# The database patterns are behind features, so that nothing else waits for sqlx to compile.
DATABASES := --locked --package halfmoon-examples --features databases
JAVA_PATTERNS := $(JAVA_CLIENTS:%=patterns-java-%)

.PHONY: test-patterns patterns-rust $(JAVA_PATTERNS) bench-patterns lint-patterns database-servers
test-all: test-patterns
lint: lint-patterns

test-patterns: patterns-rust $(JAVA_PATTERNS) ## Test the database patterns on PostgreSQL, MariaDB and SQLite

patterns-rust: database-servers
	cargo test $(DATABASES) --test patterns -- --test-threads 6
	cargo test $(DATABASES) --doc

$(JAVA_PATTERNS): patterns-java-%: database-servers java-tools
	$(MAVEN) test --projects patterns --also-make -Drocketmq.version=$*

bench-patterns: export HALFMOON_BIN ?= $(abspath target/release/halfmoon)
bench-patterns: $(if $(HALFMOON_BIN),,build) database-servers ## Measure merged updates on one PostgreSQL row
	cargo bench $(DATABASES) --bench hot_row

lint-patterns: rust-tools
	@scripts/require clippy
	cargo clippy $(DATABASES) --all-targets -- -D warnings

database-servers: tested-broker
	@scripts/require postgres mariadb

FUZZ_SECONDS := 10
.PHONY: fuzz lint-fuzz test-limits
torture: fuzz
lint: lint-fuzz
test-all: test-limits

fuzz: ## Fuzz each parser for FUZZ_SECONDS; FUZZ_TARGETS="sql frames" chooses some
	@scripts/require cargo c++
	scripts/fuzz $(FUZZ_SECONDS) $(FUZZ_TARGETS)

lint-fuzz:
	cargo clippy --locked --package halfmoon-fuzz --features targets -- -D warnings

test-limits: rust-tools
	cargo test --workspace --locked --test cli -- --ignored --nocapture limits:: pressure::

.PHONY: test-cluster test-faults
test-all: test-cluster test-faults

test-cluster: rust-tools
	cargo test --workspace --locked --test cli -- --ignored cluster:: failover::

ROUNDS := 100
FAULTS := tests/java/faults/target/5.5.1

# The hosts, their links and every process end with the namespaces that `unshare` makes.
test-faults: $(if $(HALFMOON_BIN),,build) java-tools ## Put three nodes through ROUNDS=100 faults; SEED=N repeats an order
	@scripts/require ip
	$(MAVEN) --quiet compile dependency:copy-dependencies --projects faults -Drocketmq.version=5.5.1
	rm -rf $(FAULTS)/run
	unshare --map-root-user --net --mount-proc --pid --kill-child \
		java -Xmx256m -XX:TieredStopAtLevel=1 -XX:+UseSerialGC -Drocketmq.log.root=$(FAULTS)/run \
		-Drocketmq.log.level=WARN -cp '$(FAULTS)/classes:$(FAULTS)/dependency/*' halfmoon.faults.Faults \
		$(or $(HALFMOON_BIN),target/release/halfmoon) $(FAULTS)/run $(ROUNDS) $(or $(SEED),$$$$)
