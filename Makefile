PYTHON ?= python3
BIN := .venv/bin
SOURCE := hyperpod infra cli lifecycle_scripts
# Without compiled files, every start of Pulumi or `hp` takes seconds longer.
unexport PYTHONDONTWRITEBYTECODE

.PHONY: setup system-packages demo docs package types layers lint test test-rest
setup: .venv/installed
	@$(BIN)/python -m compileall -q $(SOURCE)
	@$(BIN)/python -m hyperpod.sandbox

system-packages:
	@PYTHON=$(PYTHON) scripts/install-system-packages

.venv/installed: pyproject.toml | system-packages
	test -x $(BIN)/pip || $(PYTHON) -m venv .venv
	test -x $(BIN)/uv || $(BIN)/python -m pip install --quiet uv
	$(BIN)/uv pip install --quiet --python $(BIN)/python --compile-bytecode --editable '.[sandbox,dev]'
	touch $@

demo: setup
	$(BIN)/hp rehearse -f examples/reference/cluster.yaml

docs: setup
	$(BIN)/python scripts/write-command-reference > docs/commands.md

# The package as it is installed, with cli/, infra/ and lifecycle_scripts/ inside it: the checkers know a file by its path.
package: setup
	@rm -rf build/lint && mkdir -p build/lint && cp -a hyperpod build/lint
	@cp -a cli infra lifecycle_scripts build/lint/hyperpod

types: package
	cd build/lint && ../../$(BIN)/mypy --config-file ../../pyproject.toml --cache-dir ../../.mypy_cache hyperpod

layers: package
	cd build/lint && ../../$(BIN)/lint-imports ../../pyproject.toml --no-cache --no-logo

lint: types layers
	$(BIN)/ruff check
	$(BIN)/ruff format --check
	grep -rlIE --exclude='*.py' '^#!.*\b(ba)?sh$$' $(SOURCE) .ci benchmarks examples scripts tests | xargs shellcheck

test: lint
	$(BIN)/pytest --numprocesses 3 --dist worksteal

test-rest: setup
	$(BIN)/pytest --numprocesses 3 --dist worksteal --full -m full
