RELEASE_BIN := $(CURDIR)/target/release/ferrymq
TEST_BIN := $(CURDIR)/target/debug/ferrymq
QUICK_BIN := $(CURDIR)/target/quick/ferrymq
LAST_RELEASE := 37ec83f
OLD_BIN := target/release-$(LAST_RELEASE)/ferrymq
# Black-box tests spend most of their time waiting, so more of them fit than there are cores.
TEST_THREADS ?= 4
LINTS := lint-shell java-clients go-client grpc-sdks cpp-client console deploy

# The recipes and the tests look for what was built under ./target.
export CARGO_TARGET_DIR := $(CURDIR)/target

.PHONY: help setup build quick run hello lint check test test-build unit black-box differential upgrade drivers freeze-format chaos chaos-applications chaos-smoke chaos-planted chaos-tools sim fuzz bench time-commands overload dist dist-binary dist-test clean
# Cargo uses every core by itself, and the cluster tests need theirs.
.NOTPARALLEL:

help: ## List the targets
	@awk -F ':.*## ' '/^[a-z-]+:.*## / { printf "make %-18s %s\n", $$1, $$2 }' Makefile

setup: ## Obtain RocksDB and libclang; plain cargo commands use them from then on
	@scripts/setup

build: setup ## Build target/release/ferrymq
	cargo build --release --locked -p ferrymq

quick: setup ## Build target/quick/ferrymq, which is optimized less, for long test runs
	cargo build --profile quick --locked -p ferrymq

run: build ## Start a three-node cluster on this machine
	target/release/ferrymq dev --nodes 3

hello: ## Send a message to that cluster and receive it, with the stock Java client
	@test -d target/java/v5 || scripts/java-clients build v5
	@target/java/java -Duser.home=target/java -cp 'target/java/v5/*' examples/Hello.java

# --all-targets leaves out a test that has `test = false`, even if it is named too.
lint: setup $(addprefix target/lint/,$(LINTS)) ## Check the Rust, shell, Java, Go, Python and JavaScript sources, and deploy/
	cargo fmt --all --check
	cargo clippy --workspace --all-targets --locked -- -D warnings
	cargo clippy --workspace --test black_box --test upgrade --locked -- -D warnings
	target/grpc/python/bin/python scripts/import-cycles.py crates/*/src raft/src proto/src
	scripts/planted-bugs check

# Each of the other linters runs again only when something that it reads has changed.
target/lint/%: scripts/% scripts/lib.sh
	$< lint
	@mkdir -p $(@D) && touch $@

target/lint/lint-shell: $(shell find scripts deploy .ci)
target/lint/java-clients: $(shell find tests/java examples)
target/lint/go-client: $(shell find tests/go)
target/lint/grpc-sdks: $(shell find tests/grpc examples/grpc) scripts/import-cycles.py
target/lint/cpp-client: $(shell find tests/cpp tests/grpc/python)
target/lint/console: $(shell find crates/admin/console tests/console)
target/lint/deploy: $(shell find deploy tests/deploy .github) Cargo.toml

check: lint unit ## Run the lints, the unit, scenario and in-process tests, and 300 seeds of the simulation
	target/debug/ferrymq-sim --seeds 0..300

test: lint unit black-box chaos-smoke ## Run the lints and every test, with stock clients and real clusters too

# One build has the binary, the simulation, the chaos tests and the unit tests.
test-build: setup
	cargo build --workspace --locked --bins --tests

unit: test-build ## Run the unit, scenario and in-process tests
	FERRYMQ_BIN="$(TEST_BIN)" cargo test --workspace --tests --locked

black-box: test-build drivers ## Run the tests of real clusters; ONLY=text picks those with the text in their name
	FERRYMQ_BIN="$(TEST_BIN)" cargo test --workspace --locked --test black_box -- --test-threads=$(TEST_THREADS) $(ONLY)

# The limit is on each process: the test, the node and the stock broker.
differential: $(if $(FERRYMQ_BIN),setup,quick) target/java/.built ## Compare FerryMQ's answers with a stock broker's; SEEDS=0..500 picks the seeds
	cargo test --workspace --locked --test black_box --no-run
	ulimit -d $$((4 << 20)) && SEEDS=$(or $(SEEDS),0..500) FERRYMQ_BIN="$(or $(FERRYMQ_BIN),$(QUICK_BIN))" \
		cargo test --workspace --locked --test black_box -- --nocapture differential::

upgrade: $(if $(FERRYMQ_BIN),setup,quick) $(if $(FERRYMQ_OLD_BIN),,$(OLD_BIN)) target/java/.built target/grpc/.built ## Upgrade a group of the last release under load; it is built from git unless FERRYMQ_OLD_BIN names it
	FERRYMQ_BIN="$(or $(FERRYMQ_BIN),$(QUICK_BIN))" FERRYMQ_OLD_BIN="$(or $(FERRYMQ_OLD_BIN),$(OLD_BIN))" \
		cargo test --workspace --locked --test upgrade

$(OLD_BIN):
	scripts/last-release $(LAST_RELEASE)

drivers: target/java/.built target/go/driver target/cpp/.built target/grpc/.built target/console/.built target/deploy/.built target/libfaketime.so target/libdisk_faults.so ## Build the programs that drive the stock clients and the browser

target/libfaketime.so:
	scripts/faketime

target/libdisk_faults.so: $(shell find tests/disk_faults)
	cargo build --locked -p ferrymq-disk-faults
	cp target/debug/libdisk_faults.so $@

# Folders are listed too, so that deleting a source file counts as a change.
target/java/.built: scripts/java-clients $(shell find tests/java)
	scripts/java-clients build
	@touch $@

target/go/driver: scripts/go-client $(shell find tests/go)
	scripts/go-client build
	@touch $@

target/cpp/.built: scripts/cpp-client tests/cpp/requirements.txt
	scripts/cpp-client build
	@touch $@

target/grpc/.built: scripts/grpc-sdks $(shell find tests/grpc examples/grpc)
	scripts/grpc-sdks build
	@touch $@

target/console/.built: scripts/console tests/console/package-lock.json tests/console/loopback.c
	scripts/console build
	@touch $@

freeze-format: $(if $(FERRYMQ_BIN),setup,quick drivers) ## Archive a data directory with every kind of state, as format VERSION=N
	$(if $(VERSION),,$(error Name the version, as in `make freeze-format VERSION=2`))
	cargo build --workspace --locked --example freeze-format
	FERRYMQ_BIN="$(or $(FERRYMQ_BIN),$(QUICK_BIN))" target/debug/examples/freeze-format \
		"$(CURDIR)/tests/tests/black_box/format/version-$(VERSION).tar.gz"

target/deploy/.built: scripts/deploy
	scripts/deploy build
	@touch $@

chaos: build chaos-tools ## Run the matrix of chaos tests, or with ARGS="--workload queue ..." one test
	cargo build --profile quick --locked -p ferrymq-chaos
	FERRYMQ_BIN="$(RELEASE_BIN)" target/quick/chaos $(or $(ARGS),matrix)

chaos-applications: $(if $(FERRYMQ_BIN),,build) chaos-tools ## Run stock consumers under an operator's actions; takes MINUTES, JOBS, SEED and MEMORY (MiB a job)
	cargo build --workspace --locked --bin chaos --test black_box
	FERRYMQ_BIN="$(or $(FERRYMQ_BIN),$(RELEASE_BIN))" target/debug/chaos applications --minutes $(or $(MINUTES),60) \
		--jobs $(or $(JOBS),2) --seed $(or $(SEED),1) --memory-max $(or $(MEMORY),4096) --out target/chaos-applications

chaos-smoke: test-build chaos-tools ## Run a short chaos test of every workload
	FERRYMQ_BIN="$(TEST_BIN)" target/debug/chaos smoke --jobs $(TEST_THREADS) --out target/chaos-smoke

chaos-planted: chaos-tools ## Show that the chaos tests catch five bugs that are planted in a debug build
	cargo build --workspace --locked --bin chaos --test black_box
	scripts/planted-bugs build
	FERRYMQ_BIN=target/planted/debug/ferrymq target/debug/chaos planted --out target/chaos-planted

chaos-tools: setup target/java/.built target/go/driver target/cpp/.built target/libfaketime.so target/libdisk_faults.so
	@scripts/chaos-tools

sim: setup ## Simulate a group under seeded faults; ARGS="--seeds 0..10000" picks the seeds
	cargo run --profile quick --locked -p ferrymq-sim -- $(ARGS)

fuzz: setup ## Fuzz every parser for ten minutes; ARGS="60 json" picks the seconds and the targets
	scripts/fuzz $(ARGS)

# The peers listen on every interface, so they get a network that has only loopback.
bench: build target/java/.peers ## Measure FerryMQ beside RocketMQ, NATS and Kafka; ARGS=--help lists the choices
	scripts/nats-servers
	cargo build --release --locked -p ferrymq-compare
	FERRYMQ_BIN="$(RELEASE_BIN)" unshare $(if $(filter 0,$(shell id -u)),,--map-root-user) --net \
		sh -c 'ip link set lo up && exec target/release/compare $(ARGS)'

time-commands: setup ## Time every command on the state machine at the limits; ONLY=Reset picks one
	cargo build --profile quick --locked -p ferrymq -p ferrymq-state --example time_commands
	target/quick/examples/time_commands $(ONLY)

# With the server among its packages, Cargo picks the same features, and so reuses what `quick` has built.
overload: $(if $(FERRYMQ_BIN),setup,quick) ## Overload three nodes and check that they hold; ARGS=--help lists the choices
	cargo build --profile quick --locked -p ferrymq -p ferrymq-compare --bin overload
	FERRYMQ_BIN="$(or $(FERRYMQ_BIN),$(QUICK_BIN))" target/quick/overload $(ARGS)

target/java/.peers: scripts/java-clients $(shell find tests/java)
	scripts/java-clients build rocketmq kafka
	@touch $@

dist: dist-binary ## Build an archive and a .deb into target/dist
	scripts/dist packages

dist-binary: ## Build target/dist/ferrymq, which has RocksDB linked in
	scripts/dist binary

dist-test: dist ## As root, install the packages, the image and the git repository elsewhere, and pass a message with each
	scripts/dist-test $(ARGS)

clean: ## Delete what was built, but not the tools cached in ~/.cache/ferrymq
	rm -rf target
