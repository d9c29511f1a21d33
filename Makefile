PYTHON ?= python3
BIN := .venv/bin

.PHONY: demo test test-cpus test-avx2 test-generic test-lowest lint bench

comma := ,
# CPU=avx2 or CPU=generic compiles the kernels for a processor with narrower vectors than this one.
avx2 := NUMBA_CPU_NAME=haswell OPENBLAS_CORETYPE=Haswell \
	NUMBA_CPU_FEATURES=+avx,+avx2,+fma,+bmi,+bmi2,+lzcnt,+popcnt,+sse4.2,+f16c
generic := NUMBA_CPU_NAME=generic
# CPU=wide tests the vectors and blocks of AVX-512 with the instructions of AVX2. It is not for timing.
wide := $(subst FEATURES=,FEATURES=+avx512f$(comma)-avx512f$(comma),$(avx2))
ON_CPU := $(if $(CPU),$(or $($(CPU)),$(error CPU is avx2$(comma) generic or wide)))

demo: .venv/core.installed data/demo.parquet
	$(BIN)/streamreg fit "fare ~ dist + mins + pax + C(pay)" data/demo.parquet \
		--residuals data/demo-residuals.parquet

test: .venv/test.installed
	$(ON_CPU) $(BIN)/pytest -n 2 --dist loadfile $(ARGS)

# One process for each path, so that each compiles its kernels once.
test-cpus: .venv/test.installed
	$(MAKE) -j 2 --output-sync test-avx2 test-generic

test-avx2 test-generic: test-%:
	$($*) NUMBA_CACHE_DIR=$(CURDIR)/build/$* $(BIN)/pytest -p no:cacheprovider $(ARGS)

# Pins each lower bound in pyproject.toml. Old matplotlib warns under pyparsing 3.3 and later.
test-lowest:
	python3.11 -m venv build/lowest
	sed -nE '/setuptools/d; s/.*"([a-z-]+)[][a-z]*>=([0-9.]+)".*/\1==\2/p' pyproject.toml \
		> build/lowest/pins.txt
	build/lowest/bin/pip install --quiet -c build/lowest/pins.txt -e ".[test]" "pyparsing<3.3"
	build/lowest/bin/pytest -n 2 --dist loadfile $(ARGS)

lint: .venv/test.installed
	$(BIN)/ruff check
	$(BIN)/ruff format --check
	$(BIN)/mypy

# For example: make bench ARGS="headline --quick --scale 0.1"
bench: .venv/bench.installed
	$(ON_CPU) $(BIN)/python -m benchmarks $(ARGS)

data/demo.parquet: | .venv/core.installed
	$(BIN)/python -m data_gen trips $@ --rows 5000000

$(BIN)/pip:
	$(PYTHON) -m venv .venv

# One stamp for each extra, so that pip runs again only when pyproject.toml changes.
.venv/%.installed: pyproject.toml | $(BIN)/pip
	$(BIN)/pip install --quiet --editable ".$(if $(filter-out core,$*),[$*])"
	touch $@

.DELETE_ON_ERROR:
