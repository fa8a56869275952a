PYTHON ?= python3
BIN := .venv/bin
# More workers would only wait: the two longest groups of tests each keep to one.
PYTEST := $(BIN)/pytest -q --numprocesses auto --maxprocesses 4 --dist loadgroup
# The tests start hundreds of Pythons, and each would compile the package again.
unexport PYTHONDONTWRITEBYTECODE

.PHONY: setup demo check test lint release interop bench sparks connect yarn kubernetes hosts tables llama kills arm

setup: .venv/installed
	@scripts/ensure_java.sh

.venv/installed: pyproject.toml
	$(PYTHON) -m venv .venv
	$(BIN)/pip install --quiet --editable '.[dev]'
	@touch $@

demo: setup
	$(BIN)/bpe-spark run --input examples/sample.jsonl --output build/demo --vocab-size 600 --overwrite
	$(BIN)/bpe-spark verify build/demo
	$(BIN)/bpe-spark tokenize --tokenizer build/demo/tokenizer 'The river rises. Река поднимается. 河水上涨。'

check: lint
	$(PYTEST) -m 'not spark'

test: setup
	@scripts/ensure_chromium.sh
	$(PYTEST)
	NUMBA_BOUNDSCHECK=1 NUMBA_CPU_NAME=generic RANDOM_PATTERNS=12 $(PYTEST) -m kernel

lint: .venv/installed
	$(BIN)/ruff check .
	$(BIN)/ruff format --check .
	$(BIN)/mypy
	$(BIN)/lint-imports

# Each keeps about one core busy, so two run at a time. The longest go first.
release: setup
	$(MAKE) --jobs 2 --keep-going --output-sync kubernetes kills sparks yarn interop tables connect hosts llama

kills: setup
	$(BIN)/pytest -q platforms/test_kills.py

interop: setup
	BPE_SPARK_PYTHON=$(CURDIR)/$(BIN)/python interop/run

sparks: setup
	$(BIN)/pytest -q platforms/test_versions.py platforms/test_carried_kernels.py

connect: setup
	$(BIN)/pytest -q platforms/test_connect.py

yarn: setup
	@scripts/ensure_packages.sh mvn:maven javac:openjdk-17-jdk-headless
	$(BIN)/pytest -q platforms/test_yarn.py

kubernetes: setup build/kubernetes/programs
	@scripts/ensure_packages.sh buildah:buildah mmdebstrap:mmdebstrap busybox:busybox-static \
		containerd:containerd /usr/lib/cni/bridge:containernetworking-plugins \
		ip:iproute2 nft:nftables tini:tini
	$(BIN)/python -m platforms.kubernetes $(ARGS)

build/kubernetes/programs:
	micromamba create --yes --quiet --prefix $(CURDIR)/$@ --channel conda-forge \
		kubernetes-server=1.34 kubernetes-node=1.34 kubernetes-client=1.34 etcd coredns

hosts: setup
	@scripts/ensure_packages.sh ip:iproute2 nft:nftables
	$(BIN)/pytest -q platforms/test_hosts.py

tables: setup
	@scripts/ensure_packages.sh mvn:maven
	$(BIN)/pytest -q platforms/test_tables.py

llama: setup
	$(BIN)/pytest -q platforms/test_llama_cpp.py

arm: setup
	@scripts/ensure_packages.sh qemu-aarch64-static:qemu-user-static
	platforms/arm

bench: setup
	$(BIN)/python -m benchmarks $(ARGS)
