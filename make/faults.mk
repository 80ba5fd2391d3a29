# Injected faults, the simulation, the soak and fuzzing.

.PHONY: $(TORTURE_FILES) $(TORTURE_DISKS) simulate planted-faults soak fuzz test-faults

# Each part is the ignored tests whose names have its word. Those that mount a volume need root, and
# do so in a namespace of their own, which takes the mounts with it however the run ends.
TORTURE := cargo test --workspace --locked --test torture -- --ignored --nocapture --test-threads 1

$(TORTURE_FILES): torture-%:
	$(TORTURE) $*

$(TORTURE_DISKS): torture-%:
	@scripts/require disk-faults
	unshare --mount $(TORTURE) $*

simulate: export SEEDS ?= 10000
simulate: rust-tools ## Compare the rules and the store with a model on SEEDS seeds; SEED=n replays one
	cargo test --workspace --locked --test simulation -- --nocapture

planted-faults: rust-tools
	scripts/planted-faults

soak: rust-tools ## Check that a broker under load levels off; SOAK_MINUTES=30, at least 3
	HALFMOON_SOAK_MINUTES=$(SOAK_MINUTES) cargo test --workspace --locked --test cli -- --ignored --nocapture soak::

fuzz: ## Fuzz each parser for FUZZ_SECONDS; FUZZ_TARGETS="sql frames" chooses some
	@scripts/require cargo c++
	scripts/fuzz $(FUZZ_SECONDS) $(FUZZ_TARGETS)

FAULTS := tests/java/faults/target/5.5.1

# The hosts, their links and every process end with the namespaces that `unshare` makes.
test-faults: java-tools
test-faults: ## Put three nodes through ROUNDS=100 faults; SEED=N repeats an order
	@scripts/require ip
	$(MAVEN) --quiet compile dependency:copy-dependencies --projects faults -Drocketmq.version=5.5.1
	rm -rf $(FAULTS)/run
	unshare --map-root-user --net --mount-proc --pid --kill-child \
		java -Xmx256m -XX:TieredStopAtLevel=1 -XX:+UseSerialGC -Drocketmq.log.root=$(FAULTS)/run \
		-Drocketmq.log.level=WARN -cp '$(FAULTS)/classes:$(FAULTS)/dependency/*' halfmoon.faults.Faults \
		$(HALFMOON_BIN) $(FAULTS)/run $(ROUNDS) $(or $(SEED),$$$$)
