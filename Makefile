# Each target installs what it needs. scripts/cargo is cargo with one shared RocksDB library.

RELEASE := $(or $(CARGO_TARGET_DIR),target)/release
# With --workspace every target asks the dependencies for the same features, so they are compiled once.
BUILD := scripts/cargo build --release --locked --workspace

.PHONY: build test lint fuzz docs demo bench chaos package toolchain
.NOTPARALLEL:

build: toolchain
	$(BUILD) --bin wakeline

# The end-to-end tests mostly wait on servers, so more run at once than there may be cores.
test: toolchain
	tests/services/install.sh
	scripts/cargo test --workspace --locked -- --test-threads 4 $(ARGS)

lint: toolchain
	scripts/lint

# make fuzz FUZZ_SECONDS=600 ARGS="binlog ddl" takes longer over fewer parsers.
FUZZ_SECONDS ?= 60
fuzz: toolchain
	fuzz/run $(FUZZ_SECONDS) $(ARGS)

# Rewrites the tables of the manual that come from the code.
docs: toolchain
	WAKELINE_WRITE_DOCS=1 scripts/cargo test --workspace --locked --lib the_manual_lists

package: toolchain
	scripts/package

demo: build
	tests/services/install.sh postgres
	$(BUILD) --bin demo
	$(RELEASE)/demo $(RELEASE)/wakeline

# make bench ARGS=--help lists the cases and options.
bench: build
	tests/services/install.sh
	$(BUILD) --bin side-by-side
	$(RELEASE)/side-by-side $(ARGS)

# make chaos ARGS=--help lists the faults and options.
chaos: build
	tests/services/install.sh postgres mariadb mysql kafka
	$(BUILD) --bin chaos
	$(RELEASE)/chaos $(ARGS)

toolchain:
	@scripts/toolchain
