PYTHON ?= python3
BIN = .venv/bin

.PHONY: demo test

demo: .venv/installed-examples
	$(BIN)/python run_search.py search_spaces/quickstart.yaml

test: .venv/installed-dev
	$(BIN)/ruff check .
	$(BIN)/ruff format --check .
	$(BIN)/mypy
	$(BIN)/pytest

EXTRAS_examples = examples
EXTRAS_dev = examples,hf,asr,bench,dev

.venv/installed-%: pyproject.toml constraints.txt
	test -x $(BIN)/pip || $(PYTHON) -m venv .venv
	$(BIN)/pip install --quiet -c constraints.txt -e ".[$(EXTRAS_$*)]"
	touch $@
