PYTHON ?= python3
BIN := .venv/bin

.PHONY: setup demo test lint interop bench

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

test: setup
	@scripts/ensure_chromium.sh
	$(BIN)/pytest -q
	NUMBA_BOUNDSCHECK=1 $(BIN)/pytest -q -m kernel

lint: setup
	$(BIN)/ruff check .
	$(BIN)/ruff format --check .
	$(BIN)/mypy
	$(BIN)/lint-imports

interop: setup
	BPE_SPARK_PYTHON=$(CURDIR)/$(BIN)/python interop/run

bench: setup
	$(BIN)/python -m benchmarks $(ARGS)
