# Development needs the version in .python-version, as Ray has no build for a later one. Serving does not.
PYTHON ?= $(shell command -v python$(shell cat .python-version) || echo python3)
BIN := .venv/bin
INSTALL := $(BIN)/pip install --quiet --constraint constraints.txt --editable
# CPU=1 takes torch from there, without the gigabytes of CUDA libraries that it otherwise brings on Linux.
TORCH_INDEX ?= https://download.pytorch.org/whl/cpu

export LIKELENS_DATA ?= $(CURDIR)/index_data
export LIKELENS_MODELS ?= $(CURDIR)/models
export IMAGES

EXTRAS_serve := heif,parquet,s3
EXTRAS_dev := $(EXTRAS_serve),postgres,ray,dev
EXTRAS_bench := $(EXTRAS_dev),bench

.PHONY: serve test test-fast lint bench

serve: .venv/serve.installed
	exec $(BIN)/likelens serve $(if $(IMAGES),--index "$$IMAGES" --label-from-folder) $(ARGS)

test: .venv/dev.installed
	$(BIN)/pytest --numprocesses 3 --dist loadfile $(ARGS)

test-fast: .venv/dev.installed
	$(BIN)/pytest -p tests.unit_only -r fE --numprocesses 2 --dist loadfile $(ARGS)

lint: .venv/dev.installed node_modules/.package-lock.json
	$(BIN)/ruff check .
	$(BIN)/ruff format --check .
	$(BIN)/mypy
	$(BIN)/lint-imports
	node_modules/.bin/biome ci --error-on-warnings

node_modules/.package-lock.json: package.json package-lock.json
	npm ci --no-audit --no-fund --no-update-notifier

NAME ?= peers
bench: .venv/bench.installed
	$(BIN)/python -m benchmarks.$(NAME) $(ARGS)

$(BIN)/pip: .python-version
	@$(PYTHON) -c 'import sys; sys.version_info >= (3, 14) or sys.exit("likelens needs Python 3.14 or later. Name one, as in PYTHON=python3.15.")'
	$(PYTHON) -m venv --clear .venv

.venv/%.installed: pyproject.toml constraints.txt .python-version | $(BIN)/pip
	@echo "Installing into .venv; the first time takes a few minutes."
	$(if $(CPU),$(BIN)/pip install --quiet --constraint constraints.txt --no-deps --index-url $(TORCH_INDEX) torch)
	$(INSTALL) ".[$(EXTRAS_$*)]"
	touch $@ .venv/serve.installed
