# The archive, and the tests of each way to install.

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
