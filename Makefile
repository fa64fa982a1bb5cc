PYTHON ?= python3
BIN := .venv/bin
LOWEST := build/lowest

.PHONY: demo test lint docs lowest

demo: .venv/ready
	$(BIN)/flower-cl demo

# Each file runs in one process, so that its fixtures are built once. Tests start many interpreters,
# each of which would compile its imports again if bytecode were not kept.
test: .venv/ready
	PYTHONDONTWRITEBYTECODE= $(BIN)/pytest --numprocesses=auto --maxprocesses=4 \
		--dist=loadfile --no-loadscope-reorder --durations=15

lint: .venv/ready
	$(BIN)/ruff check .
	$(BIN)/ruff format --check .
	$(BIN)/mypy

docs: .venv/ready
	$(BIN)/python docs/build_reference.py

# The demo, at the lowest version of each dependency that pyproject.toml accepts.
# PyTorch is left out, since its old releases are downloads of several gigabytes.
lowest:
	$(PYTHON) -m venv --clear $(LOWEST)
	$(PYTHON) .ci/lowest.py > $(LOWEST)/pins.txt
	$(LOWEST)/bin/pip install --quiet --no-compile --constraint $(LOWEST)/pins.txt \
		--editable '.[xgboost,simulation,report,tables,tensorboard,mlflow]'
	$(LOWEST)/bin/flower-cl --help > /dev/null
	cd $(LOWEST) && bin/flower-cl demo

.venv/ready: pyproject.toml constraints.txt
	$(PYTHON) -m venv .venv
	$(BIN)/pip install --quiet --constraint constraints.txt --editable '.[dev]'
	$(BIN)/pip install --quiet --constraint constraints.txt --no-deps flwr-datasets
	touch $@
