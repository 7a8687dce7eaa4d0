.PHONY: build test demo differential simulate soak fuzz chaos upgrade-test conformance k3s-test bench lint crds dist image release push arm64-test vm-test

target := $(or $(CARGO_TARGET_DIR),target)

# The lab looks for muster and muster-agent beside its own binary.
build:
	cargo build --locked --workspace --bins

# A lab waits about half of the time, so two for each core keep the machine busy.
test: build
	RUST_TEST_THREADS=$$((2 * $$(nproc))) cargo test --locked --workspace

demo: build
	$(target)/debug/muster-lab demo

differential: build
	MUSTER_LAB_SEEDS=$(or $(SEEDS),0..200) cargo test --locked --workspace --test scenarios differential::the_scheduler

simulation := cargo test --locked --profile simulation --package muster-simulation --

# N storms from the seed FROM on, or the one of SEED with its history: see docs/simulation.md.
simulate:
	from=$(or $(SEED),$(FROM),0) && MUSTER_SIMULATION_SEEDS=$$from..$$((from + $(if $(SEED),1,$(or $(N),1000)))) \
		$(simulation) storms::storms --nocapture

soak:
	$(simulation) soak:: --ignored --nocapture

fuzz:
	MUSTER_FUZZ_SEEDS=0..$(or $(N),10000) cargo test --locked --workspace --test fuzz

chaos: build
	$(target)/debug/muster-lab chaos --seed $(or $(SEED),1)

# FROM is the commit to upgrade from: see docs/lab.md.
upgrade-test: build
	release=$$(tests/upgrade/build.sh $(or $(FROM),5d789f9)) && \
		MUSTER_LAB_RELEASE=$$release cargo test --locked --workspace --test scenarios upgrade:: -- --ignored

# CAPI is a version of Cluster API, and HCCM a binary of Hetzner's cloud controller: see docs/lab.md.
conformance: build
	controllers=$$(tests/cluster_api/build.sh $(or $(CAPI),v1.13.6)) && \
		MUSTER_LAB_CLUSTER_API=$$controllers cargo test --locked --workspace --test scenarios cluster_api:: -- --include-ignored
	$(if $(HCCM),$(target)/debug/muster-lab conformance "$(HCCM)",@echo "Hetzner's cloud controller was not run: set HCCM")

# MUSTER_TEST_K3S is a k3s binary: see docs/lab.md. It takes fixed ports, so one lab runs at a time, in a network
# namespace. The scenarios that are skipped change the servers' addresses, or make them fail.
k3s-test: build
	$(if $(MUSTER_TEST_K3S),,$(error set MUSTER_TEST_K3S to the path of a k3s binary))
	cargo test --locked --workspace --test scenarios --no-run
	unshare --net --map-root-user sh -c 'ip link set lo up && ip address add 10.0.1.1 dev lo && exec "$$@"' sh \
		cargo test --frozen --workspace --test scenarios -- --test-threads=1 \
		agent:: joining:: trust:: --skip agent::servers --skip what_cannot_work --skip a_person_drains

# ARGS goes to muster-bench: see docs/performance.md.
bench: build
	packaging/dist.sh bench
	$(target)/debug/muster-bench $(target)/dist/bench $(ARGS)

lint:
	cargo fmt --all --check
	cargo clippy --locked --workspace --all-targets -- -D warnings
	cargo check --locked --workspace
	cargo deny --locked check licenses bans sources
	git ls-files -z '*.sh' .ci/run | xargs -0 shellcheck

crds:
	MUSTER_WRITE_CRDS=1 cargo test -p muster-shared --test definitions --test reference

dist:
	packaging/dist.sh

image:
	packaging/dist.sh image

# REPOSITORY is where the image will be, such as registry.example.com/muster: see docs/installing.md.
release:
	packaging/release.sh $(REPOSITORY)

push:
	packaging/push.sh $(REPOSITORY) $(ARGS)

arm64-test: build
	packaging/dist.sh image-arm64
	tests/arm64.sh

# ARGS goes to muster-vm-test: see docs/vm-test.md.
vm-test: build
	tests/vm/run.sh $(ARGS)
