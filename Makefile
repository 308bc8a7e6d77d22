PYTHON ?= python$(shell cat .python-version)
BIN := .venv/$(if $(filter Windows_NT,$(OS)),Scripts,bin)

.PHONY: demo test test-extended test-quick bytecode lint bench nao

demo: .venv/installed-core
	$(BIN)/rigkit run ultrasound-autonomous

# About a third of a worker's time is spent waiting for emulators, so three keep two cores busy. With four, a test
# on wall time can miss its deadlines.
WORKERS ?= 3
# With RERUN=1, the tests that failed run once more, one at a time, and must then pass.
run_tests = $(BIN)/python -m pytest --numprocesses $(WORKERS) --dist worksteal -m '$(1)' \
	$(if $(RERUN),|| { [ $$? = 1 ] && $(BIN)/python -m pytest --last-failed --last-failed-no-failures none -m '$(1)'; })

test: .venv/installed-dev
	$(MAKE) --no-print-directory --jobs lint bytecode kernels-ultrasound-autonomous kernels-obstacle-location
	$(call run_tests,not extended)

test-extended: .venv/installed-dev
	$(call run_tests,extended)

# Bytecode and kernels are compiled beside the linters, so that no test on wall time waits for a compiler.
bytecode:
	$(BIN)/python -m compileall -q framework devices plugins scenarios tests/support

kernels-%:
	$(BIN)/rigkit run $* --duration 0.2 --no-record

test-quick: .venv/installed-dev
	$(BIN)/python -m pytest --numprocesses 2 --dist worksteal --quiet -m 'not slow and not extended'

lint: .venv/installed-dev
	$(BIN)/ruff check .
	$(BIN)/ruff format --check .
	$(BIN)/mypy
	$(BIN)/mypy examples/*/*_plugin
	$(BIN)/lint-imports --no-cache

bench: .venv/installed-bench .venv/older-acoustotreams
	$(BIN)/python benchmarks/run.py

nao: .venv/older-qi

# These libraries have no build for Python 3.14, so each gets an environment of its own.
OLDER_PYTHON ?= $(shell for name in python3.12 python3.11; do $$name -c '' 2>/dev/null && echo $$name && break; done)

.venv/older-%: | .venv/pyvenv.cfg
	@test -n "$(OLDER_PYTHON)" || { echo "$* needs Python 3.11 or 3.12: add OLDER_PYTHON=PATH-TO-IT"; exit 1; }
	$(OLDER_PYTHON) -m venv --without-pip .venv/$*
	$(BIN)/python -m pip --python .venv/$* install $*
	touch $@

.venv/pyvenv.cfg:
	@$(PYTHON) -c 'import sys; sys.exit(sys.version_info < (3, 14))' || { echo "rigkit needs Python 3.14: make PYTHON=PATH-TO-IT"; exit 1; }
	$(PYTHON) -m venv .venv || { rm -f $@; exit 1; }

.venv/installed-%: pyproject.toml | .venv/pyvenv.cfg
	$(BIN)/python -m pip install --editable '.$(if $(filter core,$*),,[$*])'
	touch $@
