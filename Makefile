FERRYMQ_BIN := $(CURDIR)/target/release/ferrymq

# The recipes and the tests look for what was built under ./target.
export CARGO_TARGET_DIR := $(CURDIR)/target

.PHONY: help setup build run lint test java-clients bench clean
# Cargo uses every core by itself, and the cluster tests measure time.
.NOTPARALLEL:

help: ## List the targets
	@awk -F ':.*## ' '/^[a-z-]+:.*## / { printf "make %-13s %s\n", $$1, $$2 }' Makefile

setup: ## Obtain RocksDB and libclang; plain cargo commands use them from then on
	@scripts/setup

build: setup ## Build target/release/ferrymq
	cargo build --release --locked -p ferrymq

run: build ## Start a three-node cluster on this machine
	target/release/ferrymq dev --nodes 3

lint: setup ## Check the Rust, shell and Java sources
	cargo fmt --all --check
	cargo clippy --workspace --all-targets --locked -- -D warnings
	scripts/lint-shell
	scripts/java-clients lint

test: lint ## Run the lints, the unit tests, and the tests of real clusters with stock clients
	cargo test --workspace --exclude ferrymq-tests --locked
	$(MAKE) --no-print-directory build java-clients
	FERRYMQ_BIN="$(FERRYMQ_BIN)" cargo test -p ferrymq-tests --locked -- --test-threads=1

java-clients: ## Build the driver of the stock Java clients into target/java
	scripts/java-clients build

bench: build ## Compare throughput with three-replica NATS JetStream
	cargo build --release --locked -p ferrymq-tests --bins
	nats_server=$$(scripts/nats-server-path) && NATS_SERVER="$$nats_server" FERRYMQ_BIN="$(FERRYMQ_BIN)" \
		cargo run --release --locked -p ferrymq-tests --bin compare

clean: ## Delete what was built, but not the tools cached in ~/.cache/ferrymq
	rm -rf target
