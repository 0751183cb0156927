export PATH := $(PATH):$(HOME)/.cargo/bin:/usr/sbin:$(CURDIR)/target/peers/usr/sbin:$(CURDIR)/target/peers/usr/bin

SEEDS := 10000
# Tests at once in `test-enclave`. Each takes up to 8 GiB.
THREADS := 1
MODE = $(if $(filter SIM,$(SGX_MODE)),sgx-sim,sgx)
ALTERED := troika-lying-replica troika-diverging-replica troika-wrong-clock-replica troika-next-release
PROGRAMS := --bin troika --bin troika-single --bin troika-trusted --bin troika-replica
BROWSER := tests/browser
CONSOLE_SOURCES := $(shell find console/src -type f ! -name schema.d.ts) $(wildcard console/*.json console/*.js console/*.html)
TEST_KEY := target/enclaves/key.pem
JUDGE := tests/cluster/judge
CLUSTER_TESTS := cargo test --locked --workspace --test cluster --

.PHONY: build run enclave test test-full test-enclave bench lint test-tools
.NOTPARALLEL:

build: target/release/console
	@tools/install build
	cargo build --locked --release $(PROGRAMS)

run: build
	exec target/release/troika dev --dir .troika

enclave: SGX_MODE ?= HW
enclave: build
	SGX_MODE=$(SGX_MODE) occlum-image/build dist/enclave-$(MODE)

test: lint target/debug/troika-judge target/debug/console
	cargo build --locked --workspace --all-targets
	cargo test --locked --workspace
	target/debug/troika-simulator --count 300
	npm --prefix $(BROWSER) test
	@echo "Skipped all that needs Occlum, which \`make test-enclave\` runs."

test-full: test
	$(CLUSTER_TESTS) --ignored --test-threads 1
	TROIKA_TEST_ISOLATION=split $(CLUSTER_TESTS)
	TROIKA_TEST_REPLICAS=5 TROIKA_TEST_PILLARS=1 $(CLUSTER_TESTS) --test-threads 1 --skip life::
	TROIKA_TEST_REPLICAS=7 TROIKA_TEST_PILLARS=3 $(CLUSTER_TESTS) --test-threads 1 --skip life::
	tests/planted/run
	tests/fuzz/run
	cargo build --locked --release --bin troika-simulator
	target/release/troika-simulator --seed 300 --count $(SEEDS)

# On hardware: make test-enclave SGX_MODE=HW PCCS=https://HOST:8081 [POLICY=FILE]
test-enclave: SGX_MODE ?= SIM
test-enclave: export TROIKA_TEST_MODE = $(MODE)
test-enclave: export TROIKA_TEST_BUNDLE = $(CURDIR)/target/enclaves/shipped
test-enclave: export TROIKA_TEST_ALTERED = $(CURDIR)/target/enclaves/altered
test-enclave: export TROIKA_TEST_PCCS = $(PCCS)
test-enclave: export TROIKA_TEST_POLICY = $(abspath $(POLICY))
test-enclave: build target/debug/troika-judge $(TEST_KEY)
	SGX_MODE=$(SGX_MODE) SIGN_KEY=$(TEST_KEY) occlum-image/build target/enclaves/shipped
	SGX_MODE=$(SGX_MODE) SIGN_KEY=$(TEST_KEY) occlum-image/build target/enclaves/altered $(ALTERED)
	target/release/troika doctor --mode $(MODE) --bundle target/enclaves/shipped \
		$(addprefix --pccs ,$(PCCS)) $(addprefix --policy ,$(POLICY))
	cargo build --locked --workspace --all-targets
	TROIKA_TEST_ISOLATION=split $(CLUSTER_TESTS) --test-threads $(THREADS)
	TROIKA_TEST_ISOLATION=single $(CLUSTER_TESTS) --test-threads $(THREADS)

bench:
	@tools/install build
	@tools/install bench
	cargo build --locked --release $(PROGRAMS) --bin troika-empty-replica --bin troika-bench
	target/release/troika-bench --json target/bench.json

lint: test-tools $(BROWSER)/node_modules/.package-lock.json console/node_modules/.package-lock.json
	cargo fmt --all --check
	cargo clippy --locked --workspace --all-targets -- --deny warnings
	npm --prefix $(BROWSER) run lint
	npm --prefix console run lint
	cd $(JUDGE) && go vet . && test -z "$$(gofmt -l .)"

# The troika program finds it beside itself.
target/release/console target/debug/console: $(CONSOLE_SOURCES) console/node_modules/.package-lock.json
	npm --prefix console run build -- --emptyOutDir --outDir $(CURDIR)/$@

target/debug/troika-judge: $(wildcard $(JUDGE)/*) | test-tools
	cd $(JUDGE) && go build -buildvcs=false -o $(CURDIR)/$@ .

# An enclave that lies must never be signed with a key that a real cluster allows.
$(TEST_KEY):
	mkdir -p $(@D) && openssl genrsa -3 -out $@ 3072

test-tools:
	@tools/install build
	@tools/install test

%/node_modules/.package-lock.json: %/package-lock.json
	@tools/install console
	npm --prefix $* ci --no-audit --no-fund
