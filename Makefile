PYTHON ?= python3
BIN := .venv/bin

.PHONY: demo test test-world gpu-kit lint tables

demo: $(BIN)/.installed
	@PATH="$(CURDIR)/$(BIN):$$PATH" sh examples/demo.sh

test: $(BIN)/.installed
	$(BIN)/pytest -n auto --dist=loadgroup

test-world: $(BIN)/.installed
	$(BIN)/pytest tests/world
	$(BIN)/pytest -n auto --dist=loadgroup -m exhaustive

gpu-kit: $(BIN)/.installed
	$(BIN)/python -m tools.gpu_kit dist/gpu-kit.pyz

lint: $(BIN)/.installed
	$(BIN)/ruff check .
	$(BIN)/ruff format --check .
	$(BIN)/mypy
	$(BIN)/lint-imports

tables: $(BIN)/.installed
	$(BIN)/python -m tools.c_loader_tables
	$(BIN)/python -m tools.vgpu_tables

$(BIN)/.installed: pyproject.toml
	$(PYTHON) -m venv .venv
	$(BIN)/python -m pip install --quiet --editable '.[test,lint]'
	@touch $@
