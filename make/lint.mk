# The linters and formatters of each language.

.PHONY: lint-rust lint-patterns lint-fuzz lint-shell lint-java lint-go lint-python
.PHONY: lint-console format-console lint-node format-node

lint-rust: rust-tools
	@scripts/require rustfmt clippy
	cargo fmt --all --check
	cargo clippy --workspace --all-targets --locked -- -D warnings

lint-patterns: rust-tools
	@scripts/require clippy
	cargo clippy $(DATABASES) --all-targets -- -D warnings

lint-fuzz:
	cargo clippy --locked --package halfmoon-fuzz --features targets -- -D warnings

lint-shell:
	@scripts/require shellcheck
	git grep -lzE --untracked '^#!.*[/ ](ba)?sh$$' -- ':!*.md' | xargs -0 shellcheck

lint-java: java-tools
	$(MAVEN) --quiet spotless:check test-compile

lint-go:
	@scripts/require go
	! gofmt -d tests/go tests/grpc/go | grep .
	go -C tests/go vet .
	go -C tests/go/tls vet .
	go -C tests/grpc/go vet .

$(PYTHON_TOOLS)/ruff: PACKAGES := ruff==0.12.0
lint-python: $(PYTHON_TOOLS)/ruff
	$</bin/ruff format --check --no-cache tests
	$</bin/ruff check --no-cache tests

lint-console format-console: %-console: console/node_modules
	npm --prefix console run $*

lint-node format-node: %-node: tests/grpc/node/node_modules
	npm --prefix tests/grpc/node run $*
