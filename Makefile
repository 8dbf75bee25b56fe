PYTHON ?= python3
BIN = .venv/bin

.PHONY: demo test

demo: .venv/installed-examples
	$(BIN)/python run_search.py search_spaces/quickstart.yaml

test: .venv/installed-dev .venv/trainers
	$(BIN)/ruff check .
	$(BIN)/ruff format --check .
	$(BIN)/mypy
	$(BIN)/python -m compileall -q tuner  # once, for the hundreds of processes that the tests start
	$(BIN)/pytest --numprocesses 2 --dist loadgroup

EXTRAS_examples = examples
EXTRAS_dev = examples,hf,asr,bench,dev

.venv/installed-%: pyproject.toml constraints.txt
	test -x $(BIN)/pip || $(PYTHON) -m venv .venv
	$(BIN)/pip install --quiet -c constraints.txt -e ".[$(EXTRAS_$*)]"
	touch $@

# Exports are tested against these trainers' own schedulers. Installed whole, they would disturb the other packages.
.venv/trainers: | .venv/installed-dev
	$(BIN)/pip install --quiet --no-deps --target $@ deepspeed==0.20.3 joeynmt==2.3.0
