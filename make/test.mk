# The tests of the broker, the Rust client, the console and the database patterns.

JAVA_PATTERNS := $(JAVA_CLIENTS:%=patterns-java-%)

.PHONY: test-rust test-million test-limits test-cluster format-sample test-client-halfmoon test-client-apache
.PHONY: test-console test-patterns patterns-rust $(JAVA_PATTERNS) database-servers

test-rust: rust-tools
	cargo test --workspace --locked

test-million: rust-tools
	cargo test --workspace --locked --test cli -- --ignored --nocapture million

test-limits: rust-tools
	cargo test --workspace --locked --test cli -- --ignored --nocapture limits:: pressure::

test-cluster: rust-tools
	cargo test --workspace --locked --test cli -- --ignored cluster:: failover::

format-sample: rust-tools ## Write the stored sample of the disk format anew
	cargo test --workspace --locked --test rules -- --ignored write_the_sample

# These tests mostly wait, so more of them run at once than there are cores.
CLIENT_SUITE := cargo test --locked --package halfmoon-tests --test client -- --include-ignored --test-threads 6

test-client-halfmoon: rust-tools java-tools
	HALFMOON_TEST_BROKER=halfmoon $(CLIENT_SUITE)

test-client-apache: rust-tools java-tools
	HALFMOON_TEST_BROKER=apache $(CLIENT_SUITE) --skip halfmoon_only::

test-console: tested-broker console/node_modules
	@scripts/require chromium
	cargo build --workspace --locked --example troubled_shop
	npm --prefix console test

test-patterns: patterns-rust $(JAVA_PATTERNS) ## Test the database patterns on PostgreSQL, MariaDB and SQLite

patterns-rust: database-servers
	cargo test $(DATABASES) --test patterns -- --test-threads 6
	cargo test $(DATABASES) --doc

$(JAVA_PATTERNS): patterns-java-%: database-servers java-tools
	$(MAVEN) test --projects patterns --also-make -Drocketmq.version=$*

database-servers: tested-broker
	@scripts/require postgres mariadb
