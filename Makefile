# `make run` and `make test` need only Rust and the usual build tools.
.PHONY: run cluster test compat ecosystem sim chaos steady fuzz bench lint docs manifest sample dist check-dist check-upgrade

run:
	cargo run --release --locked -p alluvion -- serve

# Three brokers on loopback, until Ctrl-C. Clients connect to 127.0.0.1:9092.
cluster:
	cargo build --release --locked -p alluvion
	config/examples/cluster.sh target/release/alluvion

# Two tests more than there are cores, since those with real processes mostly wait.
test:
	cargo test --workspace --locked -- --test-threads $$(($$(getconf _NPROCESSORS_ONLN) + 2))

# Real clients and servers. ONLY=name runs some of them.
compat:
	tests/compat/install
	cargo test --workspace --locked --test e2e -- --ignored --test-threads 2 --skip ecosystem:: --skip dist:: --skip samples:: --skip upgrade:: $(ONLY)

# Kafka Streams, Flink, Connect, MirrorMaker, Debezium, Spark and Iceberg, and the console at scale. ONLY=flink runs one.
ecosystem:
	tests/compat/install minio kcat kafka streams connect flink debezium postgres spark sparkberg iceberg tables browser
	cargo test --workspace --locked --test e2e -- --ignored --test-threads 1 ecosystem::$(ONLY)

# All simulated tests. SEED=7 replays one seed and prints its history; SEED=0..500 runs many, optimised.
sim:
	SEED=$(SEED) cargo test --workspace --locked $(if $(findstring ..,$(SEED)),--profile sim) --test e2e -- --nocapture $(if $(SEED),under_random_faults,simulation::)

# An hour of faults against release brokers. Takes SEED, MINUTES, BROKERS=5 and FAULTS=kill,pause.
BUILD_CAMPAIGN = tests/compat/install minio faketime && \
	cargo build --release --locked -p alluvion -p alluvion-chaos
CAMPAIGN = target/release/alluvion-chaos --seed $(or $(SEED),0) --brokers $(or $(BROKERS),3)
chaos:
	$(BUILD_CAMPAIGN)
	old=$$(tests/upgrade/build $(LAST_RELEASE) release) && \
	OLD_ALLUVION=$$old $(CAMPAIGN) --minutes $(or $(MINUTES),60) $(if $(FAULTS),--faults $(FAULTS))

# The same load with no faults: memory, disk, open files and objects must level off.
steady:
	$(BUILD_CAMPAIGN)
	$(CAMPAIGN) --minutes $(or $(MINUTES),30) --steady

# Five minutes for each target. ONLY="l0 l1" runs some, and FUZZ_SECONDS=10 is quicker.
fuzz:
	fuzz/run $(or $(FUZZ_SECONDS),300) $(ONLY)

# ONLY=name runs some of the benchmarks, ONLY=speed those against Kafka and the raw store, and ONLY=wide
# those of each feature.
bench:
	tests/compat/install minio kcat kafka python connect debezium postgres spark iceberg
	cargo build --release --locked -p alluvion -p alluvion-bench
	old=$$(tests/upgrade/build $(LAST_RELEASE) release) && \
	OLD_ALLUVION=$$old target/release/alluvion-bench $(ONLY)

lint:
	cargo fmt --all --check
	cargo clippy --workspace --all-targets --locked --features alluvion-fuzz/engine -- -D warnings
	cargo check --workspace --locked

# Writes the tables of docs/settings.md from the registry.
docs:
	WRITE_DOCS=1 cargo test --locked -p alluvion-config settings_page

# Writes packaging/kubernetes.yaml from the Helm chart.
manifest:
	tests/compat/install helm
	packaging/manifest >packaging/kubernetes.yaml

# Writes this build's sample of the stored formats, in tests/samples.
sample:
	cargo test --workspace --locked --test e2e -- --ignored --exact samples::write

# A release archive, in target/dist.
dist:
	packaging/dist

# Before a release: lints the packaging, and runs the archive and a `cargo install` of the last commit.
check-dist: dist
	packaging/lint
	cargo test --workspace --locked --test e2e -- --ignored --test-threads 1 dist::$(ONLY)

# Before a release: rolls a cluster under load from the last release to this build, and back in part.
# OLD_ALLUVION=path takes a binary of that release instead of building one.
LAST_RELEASE = ee82cbb
check-upgrade:
	old=$(or $(abspath $(OLD_ALLUVION)),$$(tests/upgrade/build $(LAST_RELEASE))) && \
	OLD_ALLUVION=$$old cargo test --workspace --locked --test e2e -- --ignored upgrade::
