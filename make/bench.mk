# The benchmarks.

.PHONY: bench bench-commands bench-patterns

bench: java-tools ## Measure beside Apache RocketMQ, in 40 minutes; ARGS=--help says more
	$(MAVEN) --quiet compile dependency:copy-dependencies --projects load -Drocketmq.version=5.5.1
	cargo run --locked --package halfmoon-benches -- $(ARGS)

bench-commands: console/node_modules ## Time every command and console page on a large store; ARGS="--messages N"
	@scripts/require cargo chromium
	cargo run --locked --package halfmoon-benches -- commands $(ARGS)

bench-patterns: database-servers
bench-patterns: ## Measure merged updates on one PostgreSQL row
	cargo bench $(DATABASES) --bench hot_row
