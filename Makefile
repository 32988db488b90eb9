# Every target sets up what it needs in $(VENV), from the locked versions in requirements/.
PYTHON ?= python3
VENV ?= .venv
BIN := $(VENV)/bin
# The locks are complete. Left to resolve them, older pips look for the newest version of a
# package that is asked for with extras, and then refuse it for having no hash.
INSTALL := $(BIN)/python -m pip install --quiet --disable-pip-version-check --no-deps
LOCK := uv pip compile --quiet --universal --python-version 3.11 --generate-hashes --no-header --no-annotate

.PHONY: demo test lint docs reference bench bench-compare soak proto lock clean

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

docs: $(VENV)/.docs
	$(BIN)/mkdocs build --strict --site-dir dist/manual

reference: $(VENV)/.dev
	$(BIN)/python -m manual

# For example: make bench-compare ARGS="--peer path/to/plugin --chart docs/images/benchmark.svg"
bench-compare: $(VENV)/.dev
	$(BIN)/python -m benchmarks.compare $(ARGS)

bench: bench-compare
	$(BIN)/python -m benchmarks.floors
	$(BIN)/python -m benchmarks.closest
	$(BIN)/python -m benchmarks.release
	$(BIN)/python -m benchmarks.fleet

soak: $(VENV)/.dev
	$(BIN)/python -m benchmarks.soak $(ARGS)

proto: $(VENV)/.dev
	$(BIN)/python -m grpc_tools.protoc -I proto --python_out=. --pyi_out=. proto/fpgaplugin/wire/*.proto

# Needs uv.
lock:
	$(LOCK) pyproject.toml -o requirements/runtime.txt
	$(LOCK) --group build -o requirements/build.txt
	$(LOCK) --group dev -c requirements/runtime.txt -o requirements/dev.txt
	$(LOCK) --group docs -c requirements/runtime.txt -c requirements/dev.txt -o requirements/docs.txt

clean:
	rm -rf $(VENV) .*_cache .hypothesis dist

$(VENV)/.runtime: pyproject.toml requirements/runtime.txt requirements/build.txt
	$(PYTHON) -m venv $(VENV)
	$(INSTALL) --require-hashes -r requirements/runtime.txt -r requirements/build.txt
	$(INSTALL) --no-build-isolation --editable .
	touch $@

$(VENV)/.dev: $(VENV)/.runtime requirements/dev.txt
	$(INSTALL) --require-hashes -r requirements/dev.txt
	touch $@

$(VENV)/.docs: $(VENV)/.runtime requirements/docs.txt
	$(INSTALL) --require-hashes -r requirements/docs.txt
	touch $@

include tests/e2e/e2e.mk
