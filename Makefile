# Every target builds the pinned environment in .venv first. PYTHON must be 3.11 or newer.
PYTHON ?= python3
BIN := .venv/bin
INSTALL := $(BIN)/uv pip install --quiet --python $(BIN)/python --compile-bytecode
COMPILE := $(BIN)/uv pip compile --quiet --universal --python-version 3.11 --no-header --no-annotate pyproject.toml
PYTEST_ON_TWO := $(BIN)/pytest -n 2 --dist worksteal -q

# Many containers set this. The tests start hundreds of processes, and each would compile what it imports again.
unexport PYTHONDONTWRITEBYTECODE

.PHONY: demo test test-cluster test-compat test-install test-remote test-trainers test-workflow faults lint docs bench pins

demo: .venv/.run
	$(BIN)/snakemake --cores all --quiet all

test: .venv/.dev
	$(PYTEST_ON_TWO)

test-cluster: .venv/.dev
	$(BIN)/pytest -q -m cluster

test-compat: .venv/.trainers
	$(PYTEST_ON_TWO) -m compat

test-trainers: .venv/.trainers
	$(PYTEST_ON_TWO) -m trainers

# The servers and their clients get a network of their own, which has only loopback.
test-remote: .venv/.dev
	unshare --net sh -c 'ip link set lo up && $(BIN)/pytest -q -m remote tests/storage'

test-workflow: .venv/.dev
	$(PYTEST_ON_TWO) -m workflow

test-install: .venv/.dev
	PATH="$(CURDIR)/$(BIN):$$PATH" $(BIN)/pytest -q -m install

faults: .venv/.dev
	FAULT_ROUNDS=1000 $(PYTEST_ON_TWO) tests/system/test_faults.py

lint: .venv/.dev
	$(BIN)/ruff check .
	$(BIN)/ruff format --check .
	$(BIN)/mypy
	$(BIN)/lint-imports --no-logo
	$(BIN)/snakefmt --check Snakefile workflow
	$(BIN)/snakemake --lint

docs: .venv/.run
	$(BIN)/python -m shardmix.config.reference

# CASES=all runs every case of bench/run.py. Daft needs an older pyarrow, so it gets an environment of its own.
bench: .venv/.trainers
	$(BIN)/uv venv --quiet --allow-existing --python $(BIN)/python .venv/daft
	$(BIN)/uv pip install --quiet --python .venv/daft/bin/python --compile-bytecode --group bench
	$(BIN)/python -m compileall -q workflow
	DAFT_PYTHON="$(CURDIR)/.venv/daft/bin/python" $(BIN)/python bench/run.py $(CASES)

pins: .venv/.run
	$(COMPILE) $(addprefix --extra ,gs hdf5 hf https images root upload xrootd) --group dev --output-file envs/requirements-dev.txt
	$(COMPILE) --constraint envs/requirements-dev.txt --output-file envs/requirements.txt

.venv/.run: envs/requirements.txt pyproject.toml
	@$(PYTHON) -c 'import sys; sys.exit(sys.version_info < (3, 11) and "shardmix needs Python 3.11+: make PYTHON=python3.11")'
	test -x $(BIN)/pip || $(PYTHON) -m venv .venv
	$(BIN)/pip install --quiet uv
	$(INSTALL) --requirement envs/requirements.txt --editable .
	$(BIN)/python -m compileall -q workflow
	touch $@

.venv/.dev: .venv/.run envs/requirements-dev.txt
	$(INSTALL) --requirement envs/requirements-dev.txt
	touch $@

# torch goes in through pip, which takes a CPU build where one is configured.
# weaver and salt go in without their dependencies, which include gigabytes of CUDA. Their files list what they import.
.venv/.trainers: .venv/.dev envs/weaver.txt envs/salt.txt envs/torchdata.txt
	$(BIN)/pip install --quiet torch==2.13.0
	$(INSTALL) --no-deps --requirement envs/weaver.txt --requirement envs/salt.txt --requirement envs/torchdata.txt
	touch $@
