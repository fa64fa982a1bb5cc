PYTHON ?= python3
BIN := .venv/bin

.PHONY: demo test lint docs

demo: .venv/ready
	$(BIN)/flower-cl demo

test: .venv/ready
	$(BIN)/pytest --numprocesses=auto --maxprocesses=4 --maxschedchunk=1

lint: .venv/ready
	$(BIN)/ruff check .
	$(BIN)/ruff format --check .
	$(BIN)/mypy

docs: .venv/ready
	$(BIN)/python docs/build_reference.py

.venv/ready: pyproject.toml constraints.txt
	$(PYTHON) -m venv .venv
	$(BIN)/pip install --quiet --constraint constraints.txt --editable '.[dev]'
	touch $@
