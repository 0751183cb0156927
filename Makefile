export PATH := $(PATH):$(HOME)/.cargo/bin:/usr/sbin:$(CURDIR)/target/peers/usr/sbin:$(CURDIR)/target/peers/usr/bin

SEEDS := 10000
BROWSER := tests/browser
JUDGE := tests/cluster/judge
CLUSTER_TESTS := cargo test --locked --workspace --test cluster --

.PHONY: build run test test-full bench lint test-tools
.NOTPARALLEL:

build:
	@tools/install build
	cargo build --locked --release --bin troika --bin troika-replica

run: build
	exec target/release/troika dev --dir .troika

test: lint target/debug/troika-judge
	cargo build --locked --workspace
	cargo test --locked --workspace
	target/debug/troika-simulator --count 300
	npm --prefix $(BROWSER) test

test-full: test
	$(CLUSTER_TESTS) --ignored --test-threads 1
	TROIKA_TEST_REPLICAS=5 TROIKA_TEST_PILLARS=1 $(CLUSTER_TESTS) --test-threads 1
	TROIKA_TEST_REPLICAS=7 TROIKA_TEST_PILLARS=3 $(CLUSTER_TESTS) --test-threads 1
	tests/planted/run
	tests/fuzz/run
	cargo build --locked --release --bin troika-simulator
	target/release/troika-simulator --seed 300 --count $(SEEDS)

bench:
	@tools/install build
	@tools/install bench
	cargo build --locked --release --bin troika --bin troika-replica --bin troika-empty-replica --bin troika-bench
	target/release/troika-bench --json target/bench.json

lint: test-tools $(BROWSER)/node_modules/.package-lock.json
	cargo fmt --all --check
	cargo clippy --locked --workspace --all-targets -- --deny warnings
	npm --prefix $(BROWSER) run lint
	cd $(JUDGE) && go vet . && test -z "$$(gofmt -l .)"

target/debug/troika-judge: $(wildcard $(JUDGE)/*) | test-tools
	cd $(JUDGE) && go build -buildvcs=false -o $(CURDIR)/$@ .

test-tools:
	@tools/install build
	@tools/install test

$(BROWSER)/node_modules/.package-lock.json: $(BROWSER)/package-lock.json | test-tools
	npm --prefix $(BROWSER) ci --no-audit --no-fund
