# Every target sets up what it needs in $(VENV), from the locked versions in requirements/.
PYTHON ?= python3
VENV ?= .venv
BIN := $(VENV)/bin
INSTALL := $(BIN)/python -m pip install --quiet --disable-pip-version-check
LOCK := uv pip compile --quiet --universal --python-version 3.11 --generate-hashes --no-header --no-annotate

.PHONY: demo test lint bench soak proto lock clean

demo: $(VENV)/.runtime
	$(BIN)/fpgaplugin demo

# Compiled first, as an installed package is, even where Python is told to write no bytecode.
test: lint
	$(BIN)/python -m compileall -q fpgaplugin
	$(BIN)/pytest -n auto --maxprocesses 4

lint: $(VENV)/.dev
	$(BIN)/ruff check .
	$(BIN)/ruff format --check .
	$(BIN)/mypy
	$(BIN)/lint-imports

# For example: make bench ARGS="--peer path/to/plugin --chart docs/images/benchmark.svg"
bench: $(VENV)/.dev
	$(BIN)/python -m compileall -q fpgaplugin
	$(BIN)/python -m benchmarks.compare $(ARGS)
	$(BIN)/python -m benchmarks.closest
	$(BIN)/python -m benchmarks.release

soak: $(VENV)/.dev
	$(BIN)/python -m benchmarks.soak $(ARGS)

proto: $(VENV)/.dev
	$(BIN)/python -m grpc_tools.protoc -I proto --python_out=. --pyi_out=. proto/fpgaplugin/wire/*.proto

# Needs uv.
lock:
	$(LOCK) pyproject.toml -o requirements/runtime.txt
	$(LOCK) --group build -o requirements/build.txt
	$(LOCK) --group dev -c requirements/runtime.txt -o requirements/dev.txt

clean:
	rm -rf $(VENV) .*_cache .hypothesis dist

$(VENV)/.runtime: pyproject.toml requirements/runtime.txt requirements/build.txt
	$(PYTHON) -m venv $(VENV)
	$(INSTALL) --require-hashes -r requirements/runtime.txt -r requirements/build.txt
	$(INSTALL) --no-deps --no-build-isolation --editable .
	touch $@

$(VENV)/.dev: $(VENV)/.runtime requirements/dev.txt
	$(INSTALL) --require-hashes -r requirements/dev.txt
	touch $@

include tests/e2e/e2e.mk
