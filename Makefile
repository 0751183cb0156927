export PATH := $(PATH):$(HOME)/.cargo/bin:/usr/sbin:$(CURDIR)/target/peers/usr/sbin:$(CURDIR)/target/peers/usr/bin

SEEDS := 10000
# The simulator's first seed in `test-full`, drawn anew unless it is given.
FIRST_SEED := $(strip $(shell od -An -N4 -tu4 /dev/urandom))
# Tests at once in `test-enclave`. Each takes up to 8 GiB.
THREADS := 1
MODE = $(if $(filter SIM,$(SGX_MODE)),sgx-sim,sgx)
ALTERED := troika-lying-replica troika-diverging-replica troika-wrong-clock-replica troika-next-release
PROGRAMS := --bin troika $(addprefix --bin troika-,single trusted replica preparation confirmation broker)
BROWSER := tests/browser
CONSOLE_SOURCES := $(shell find console/src -type f ! -name schema.d.ts) $(wildcard console/*.json console/*.js console/*.html)
TEST_KEY := target/enclaves/key.pem
TEST_UPDATE_KEY := target/update-key.pem
HAS_OCCLUM = $(shell command -v occlum || ls /opt/occlum/build/bin/occlum 2>/dev/null || docker info >/dev/null 2>&1 && echo yes)
HAS_MICROMAMBA = $(shell command -v micromamba)
# A native image is made only where no mode is asked for, and no other could be.
IMAGE_MODE = $(if $(SGX_MODE)$(BUNDLE)$(HAS_OCCLUM),$(MODE),native)
JUDGE := tests/cluster/judge
ETCD_TESTS := tests/cluster/etcd
ETCD_PEER := tests/benchmarks/etcd
GO_PROGRAMS := target/debug/troika-judge target/debug/troika-etcd-tests
# In compartments, each with what an enclave of 512 MiB has left beside its program.
AS_SHIPPED := TROIKA_TEST_ISOLATION=split TROIKA_TEST_MEMORY_MIB=448
CLUSTER_TESTS := cargo test --locked --workspace --test cluster --
HOSTILE_TEST := $(CLUSTER_TESTS) --ignored --exact hostile::hostile_clients_neither_kill_nor_starve_a_node

.PHONY: build run enclave deb image test test-full test-enclave test-appliance bench sizes openapi
.PHONY: lint lint-rust lint-others test-tools test-programs test-helpers test-processes test-offline
.PHONY: test-alerts quick-program
.NOTPARALLEL:

build: target/release/console
	@tools/install build
	cargo build --locked --release $(PROGRAMS)

run:
	@tools/install build
	@tools/install console
	echo target/quick/console quick-program | xargs -n 1 -P 2 $(MAKE) --no-print-directory
	@echo "This build is not optimized. To measure or to deploy, use \`make build\`."
	exec target/quick/troika dev --dir .troika

quick-program:
	cargo build --locked --profile quick --package troika

openapi:
	TROIKA_WRITE_OPENAPI=1 cargo test --locked --workspace --test openapi

enclave: SGX_MODE ?= HW
enclave: build
	SGX_MODE=$(SGX_MODE) occlum-image/build dist/enclave-$(MODE)

deb: build
	@tools/install deb
	packaging/deb target/release dist

image: build
	@tools/install image
	$(if $(BUNDLE)$(filter native,$(IMAGE_MODE)),,$(MAKE) enclave)
	packer/build $(IMAGE_MODE) "$$(packaging/deb target/release dist)" dist

# Installing, and all that is not Rust, mostly waits or uses one core, so it runs beside the compiler.
test:
	@tools/install build
	echo test-programs test-helpers | xargs -n 1 -P 2 $(MAKE) --no-print-directory
	$(if $(PROPTEST_RNG_SEED),@echo "To repeat these property tests: export PROPTEST_RNG_SEED=$(PROPTEST_RNG_SEED)")
	echo test-processes test-offline | xargs -n 1 -P 2 $(MAKE) --no-print-directory
	@echo "Skipped all that needs Occlum or a VM, which \`make test-enclave\` and \`make test-appliance\` run."

test-processes:
	$(AS_SHIPPED) cargo test --locked --workspace
	$(AS_SHIPPED) $(HOSTILE_TEST)
	npm --prefix $(BROWSER) test

# These depend on no clock, so they run at the lowest priority on what the others leave idle.
test-offline:
	nice -n 19 target/debug/troika-simulator --count 300
	nice -n 19 target/debug/troika-simulator --protocol splitbft --count 100
	nice -n 19 $(MAKE) --no-print-directory lint-rust test-alerts
	tests/appliance/validate

test-full: export PROPTEST_RNG_SEED := $(or $(PROPTEST_RNG_SEED),$(strip $(shell od -An -N4 -tu4 /dev/urandom)))
test-full: test
	@tools/install clients
	$(AS_SHIPPED) $(CLUSTER_TESTS) --ignored --test-threads 1 hostile::
	TROIKA_TEST_ISOLATION=split $(CLUSTER_TESTS) --ignored --test-threads 1 --skip hostile::
	PATH="$(CURDIR)/target/clients/etcd:$$PATH" $(CLUSTER_TESTS) --include-ignored real_etcd etcdctl_works
	$(CLUSTER_TESTS)
	TROIKA_TEST_PROTOCOL=splitbft $(AS_SHIPPED) $(CLUSTER_TESTS)
	TROIKA_TEST_PROTOCOL=splitbft $(CLUSTER_TESTS) --skip life::
	TROIKA_TEST_REPLICAS=5 TROIKA_TEST_PILLARS=1 $(CLUSTER_TESTS) --test-threads 1 --skip life::
	TROIKA_TEST_REPLICAS=7 TROIKA_TEST_PILLARS=3 $(CLUSTER_TESTS) --test-threads 1 --skip life::
	tests/appliance/packages
	tests/planted/run
	tests/fuzz/run
	cargo build --locked --release --bin troika-simulator
	@echo "To simulate the same seeds again: make test-full FIRST_SEED=$(FIRST_SEED) SEEDS=$(SEEDS)"
	target/release/troika-simulator --seed $(FIRST_SEED) --count $(SEEDS)
	target/release/troika-simulator --protocol splitbft --seed $(FIRST_SEED) --count $$(($(SEEDS) / 4))

# On hardware: make test-enclave SGX_MODE=HW PCCS=https://HOST:8081 [POLICY=FILE]
test-enclave: SGX_MODE ?= SIM
test-enclave: export TROIKA_TEST_MODE = $(MODE)
test-enclave: export TROIKA_TEST_BUNDLE = $(CURDIR)/target/enclaves/shipped
test-enclave: export TROIKA_TEST_ALTERED = $(CURDIR)/target/enclaves/altered
test-enclave: export TROIKA_TEST_PCCS = $(PCCS)
test-enclave: export TROIKA_TEST_POLICY = $(abspath $(POLICY))
test-enclave: build $(GO_PROGRAMS) $(TEST_KEY)
	SGX_MODE=$(SGX_MODE) SIGN_KEY=$(TEST_KEY) occlum-image/build target/enclaves/shipped
	SGX_MODE=$(SGX_MODE) SIGN_KEY=$(TEST_KEY) occlum-image/build target/enclaves/altered $(ALTERED)
	target/release/troika doctor --mode $(MODE) --bundle target/enclaves/shipped \
		$(addprefix --pccs ,$(PCCS)) $(addprefix --policy ,$(POLICY))
	cargo build --locked --workspace --all-targets
	TROIKA_TEST_ISOLATION=split $(CLUSTER_TESTS) --test-threads $(THREADS)
	TROIKA_TEST_ISOLATION=split $(HOSTILE_TEST)
	TROIKA_TEST_ISOLATION=single $(CLUSTER_TESTS) --test-threads $(THREADS)
	TROIKA_TEST_ISOLATION=split TROIKA_TEST_PROTOCOL=splitbft $(CLUSTER_TESTS) --test-threads $(THREADS)

test-appliance: export UPDATE_KEY = $(TEST_UPDATE_KEY)
test-appliance: export BUNDLE = target/enclaves/appliance
test-appliance: build test-tools $(BROWSER)/node_modules/.package-lock.json $(TEST_KEY) $(TEST_UPDATE_KEY)
	@tools/install image
	tests/appliance/reboots target/release/troika
	SGX_MODE=SIM SIGN_KEY=$(TEST_KEY) occlum-image/build $(BUNDLE)
	rm -rf target/appliance
	packer/build sgx-sim "$$(packaging/deb target/release target/appliance)" target/appliance
	tests/appliance/prepare target/appliance/*.deb $(UPDATE_KEY)
	npm --prefix $(BROWSER) run test-appliance

# BENCH takes flags, such as --only "HTTPS GET".
bench: $(TEST_KEY)
	@tools/install build
	@tools/install bench
	$(if $(HAS_MICROMAMBA),@tools/install conda)
	cargo build --locked --release $(PROGRAMS) --bin troika-empty-replica --bin troika-sqlite-peer --bin troika-bench
	go -C $(ETCD_PEER) build -buildvcs=false -o $(CURDIR)/target/release/etcd go.etcd.io/etcd/server/v3
	go -C $(ETCD_PEER) build -buildvcs=false -o $(CURDIR)/target/release/etcd-benchmark go.etcd.io/etcd/v3/tools/benchmark
	$(if $(HAS_OCCLUM),SGX_MODE=SIM SIGN_KEY=$(TEST_KEY) occlum-image/build target/enclaves/shipped)
	target/release/troika-bench --json target/bench.json $(if $(HAS_OCCLUM),--bundle target/enclaves/shipped) \
		$(if $(HAS_MICROMAMBA),--kube-apiserver target/clients/conda/bin/kube-apiserver) $(BENCH)

sizes: build
	@tools/sizes

test-programs:
	cargo build --locked --workspace --all-targets

test-helpers: lint-others $(GO_PROGRAMS) target/debug/console

# `env`, because make before 4.4 does not look in the PATH above for a simple command.
test-alerts: test-tools
	env promtool test rules appliance/alerts.test.yml

lint: lint-rust lint-others

lint-rust: test-tools
	cargo fmt --all --check
	cargo clippy --locked --workspace --all-targets -- --deny warnings

lint-others: test-tools $(BROWSER)/node_modules/.package-lock.json console/node_modules/.package-lock.json
	npm --prefix console run lint
	npm --prefix $(BROWSER) run lint
	for dir in $(JUDGE) $(ETCD_TESTS); do unformatted=$$(cd $$dir && go vet . && gofmt -l .) && test -z "$$unformatted" || exit 1; done

# The troika program finds it beside itself.
target/release/console target/debug/console target/quick/console: $(CONSOLE_SOURCES) console/node_modules/.package-lock.json
	npm --prefix console run build -- --emptyOutDir --outDir $(CURDIR)/$@

target/debug/troika-judge: $(wildcard $(JUDGE)/*) | test-tools
	cd $(JUDGE) && go build -buildvcs=false -o $(CURDIR)/$@ .

target/debug/troika-etcd-tests: $(wildcard $(ETCD_TESTS)/*) | test-tools
	cd $(ETCD_TESTS) && go test -c -buildvcs=false -o $(CURDIR)/$@ .

# An enclave that lies must never be signed with a key that a real cluster allows.
$(TEST_KEY):
	mkdir -p $(@D) && openssl genrsa -3 -out $@ 3072

$(TEST_UPDATE_KEY):
	mkdir -p $(@D) && openssl genpkey -algorithm ed25519 -out $@

test-tools:
	@tools/install build
	@tools/install test

%/node_modules/.package-lock.json: %/package-lock.json
	@tools/install console
	npm --prefix $* ci --no-audit --no-fund
