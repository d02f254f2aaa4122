# Every target sets up what it needs in .venv, from the tested versions in requirements.txt.
PYTHON ?= python3
VENV ?= .venv
BIN := $(VENV)/bin
TORCH := $(VENV)/.torch-installed
ZOO := $(VENV)/.zoo-installed
INSTALLED := $(VENV)/.installed
QUICK := tests/data tests/networks tests/saving tests/released tests/ppo tests/ppo_penalty tests/acer tests/trpo

.PHONY: install demo test test-quick lint docs speed

install: $(INSTALLED)

# torch comes first, so that nothing else chooses another build of it.
$(TORCH): requirements.txt
	$(PYTHON) -m venv $(VENV)
	$(BIN)/python -m pip install --quiet --constraint requirements.txt torch==2.13.0
	touch $@

$(INSTALLED): $(TORCH) pyproject.toml
	$(BIN)/python -m pip install --quiet --requirement requirements.txt
	$(BIN)/python -m pip install --quiet --no-deps --no-build-isolation --editable .
	touch $@

# The demo needs no simulator. Box2D, for one, has no wheel for ARM Linux or Python 3.14.
$(ZOO): $(TORCH) pyproject.toml
	$(BIN)/python -m pip install --quiet --constraint requirements.txt --editable ".[zoo]"
	touch $@

demo: $(ZOO)
	$(BIN)/sb3-extra train --algo ppo_penalty --env CartPole-v1 --seed 0 --device cpu --num-threads 1 --verbose 0 --eval-freq -1 --progress
	$(BIN)/sb3-extra enjoy --algo ppo_penalty --env CartPole-v1 --folder logs --exp-id 0 --no-render --n-timesteps 2500

test: $(INSTALLED)
	$(BIN)/python -m pytest --numprocesses 2 --dist loadfile

test-quick: $(INSTALLED)
	$(BIN)/python -m pytest --numprocesses 2 --dist loadfile $(QUICK) --ignore-glob '*/test_contract.py'

lint: $(INSTALLED)
	$(BIN)/ruff check .
	$(BIN)/ruff format --check .
	$(BIN)/mypy
	$(BIN)/lint-imports

docs: $(INSTALLED)
	$(BIN)/mkdocs build

# The peers get an environment of their own, since nothing else needs them.
speed:
	$(MAKE) install VENV=.venv-speed
	.venv-speed/bin/python -m pip install --quiet --constraint requirements.txt --requirement benchmarks/requirements.txt
	.venv-speed/bin/python benchmarks/speed.py --record
