PYTHON ?= python3
BIN = .venv/bin
PYTEST = python -m pytest --numprocesses 2 --dist loadgroup
LOOPBACK_ONLY = unshare --net --map-root-user sh -c 'ip link set lo up && exec "$$@"' sh
# The tested huggingface_hub names a pytest plugin that the oldest one lacks.
OLDEST_PYTEST = .venv/oldest/bin/$(PYTEST) -p no:huggingface_hub
SHORT = nothing_leaves_loopback or true_state or stock_tuner or the_callback_reports or test_lm or test_chat or whisper_learns or gradient_checkpointing or lora_dpo

.PHONY: compile demo lint quick test test-slow test-gpu test-oldest test-oldest-short

demo: .venv/installed-examples
	$(BIN)/python run_search.py search_spaces/quickstart.yaml

lint: .venv/installed-dev
	$(BIN)/ruff check .
	$(BIN)/ruff format --check .
	$(BIN)/mypy

quick: lint .venv/trainers
	$(BIN)/$(PYTEST) tests/unit

test: lint .venv/trainers compile
	$(BIN)/$(PYTEST) -m "not slow"

test-slow: .venv/trainers compile
	$(BIN)/$(PYTEST) -m slow

# Once, for the hundreds of processes that the tests start.
compile: .venv/installed-dev
	$(BIN)/python -m compileall -q tuner tests/helpers

test-gpu: .venv/installed-dev
	$(BIN)/$(PYTEST) -m gpu

test-oldest: .venv/oldest/installed .venv/trainers
	$(LOOPBACK_ONLY) $(OLDEST_PYTEST)

test-oldest-short: .venv/oldest/installed
	$(LOOPBACK_ONLY) $(OLDEST_PYTEST) tests/integration -k "$(SHORT)"

EXTRAS_examples = examples
EXTRAS_dev = examples,hf,asr,bench,dev

.venv/installed-%: pyproject.toml constraints.txt
	test -x $(BIN)/pip || $(PYTHON) -m venv .venv
	$(BIN)/pip install --quiet -c constraints.txt -e ".[$(EXTRAS_$*)]"
	touch $@

# Exports are tested against these trainers' own schedulers. Installed whole, they would disturb the other packages.
.venv/trainers: | .venv/installed-dev
	$(BIN)/pip install --quiet --no-deps --target $@ deepspeed==0.20.3 joeynmt==2.3.0

# An environment that sees the packages of .venv, but for the few that it has in older versions.
.venv/oldest/installed: constraints-oldest.txt | .venv/installed-dev
	$(PYTHON) -m venv --clear $(@D)
	$(BIN)/python -c 'import site; print(f"import site; site.addsitedir({site.getsitepackages()[0]!r})")' \
		> $$($(@D)/bin/python -c 'import site; print(site.getsitepackages()[0])')/tested.pth
	$(@D)/bin/pip install --quiet -r constraints-oldest.txt
	touch $@
