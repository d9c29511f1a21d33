PYTHON ?= python3
BIN := .venv/bin

.PHONY: demo test lint bench

demo: .venv/core.installed data/demo.parquet
	$(BIN)/streamreg fit "fare ~ dist + mins + pax + C(pay)" data/demo.parquet \
		--residuals data/demo-residuals.parquet

test: .venv/test.installed
	$(BIN)/pytest $(ARGS)

lint: .venv/test.installed
	$(BIN)/ruff check
	$(BIN)/ruff format --check
	$(BIN)/mypy

# For example: make bench ARGS="headline --quick --scale 0.1"
bench: .venv/bench.installed
	$(BIN)/python -m benchmarks $(ARGS)

data/demo.parquet: | .venv/core.installed
	$(BIN)/python -m data_gen trips $@ --rows 5000000

$(BIN)/pip:
	$(PYTHON) -m venv .venv

# One stamp for each extra, so that pip runs again only when pyproject.toml changes.
.venv/%.installed: pyproject.toml | $(BIN)/pip
	$(BIN)/pip install --quiet --editable ".$(if $(filter-out core,$*),[$*])"
	touch $@

.DELETE_ON_ERROR:
