# `make setup FLAVOR=cu112` installs mxnet-cu112; later commands keep the choice.
FLAVOR ?= $(shell cat .venv/flavor 2>/dev/null || echo cpu)
UV ?= $(shell command -v uv || echo .bootstrap/bin/uv)
BIN := .venv/bin
# The GPU tests need mxnet-cu112, which cannot share an environment with the CPU build.
GPU_VENV := $(if $(filter cu112,$(FLAVOR)),.venv,.venv-cu112)

.PHONY: setup demo test test-slow test-gpu lint bench pins

setup: .venv/installed-$(FLAVOR)
	@$(BIN)/mxrepro check

demo: setup
	$(BIN)/mxrepro demo $(MODEL)

# The tests are small, so processes of one thread each are faster than one with many.
test: setup
	OMP_NUM_THREADS=1 $(BIN)/pytest --numprocesses auto --maxprocesses 4 --dist loadfile

test-slow: setup
	$(BIN)/pytest -m slow -rP

test-gpu: $(GPU_VENV)/installed-cu112
	$(GPU_VENV)/bin/python -m tests.gpu.run $(ARGS)

lint: setup
	$(BIN)/ruff check .
	$(BIN)/ruff format --check .
	$(BIN)/mypy
	$(BIN)/lint-imports

bench: setup
	$(BIN)/python tools/bench.py

# Rewrites the pinned versions from setup.py and pyproject.toml.
pins: | $(UV)
	$(UV) pip compile -q pyproject.toml --extra dev --python-version 3.11 \
		--no-header --no-annotate -o constraints.txt

# Installs flavor $(1) in the target's folder. uv finds Python 3.11, or downloads it.
define install
	$(UV) venv -q --clear --python 3.11 $(@D)
	MXREPRO_FLAVOR=$(1) $(UV) pip install -q --python $(@D)/bin/python \
		--compile-bytecode --refresh-package mxrepro -c constraints.txt -e '.[dev]'
	@echo $(1) > $(@D)/flavor
	@touch $@
endef

.venv/installed-$(FLAVOR): setup.py pyproject.toml constraints.txt | $(UV)
	@case '$(FLAVOR)' in cpu|cu112) ;; *) echo 'FLAVOR is $(FLAVOR); give cpu or cu112' >&2; exit 1;; esac
	$(call install,$(FLAVOR))

.venv-cu112/installed-cu112: setup.py pyproject.toml constraints.txt | $(UV)
	$(call install,cu112)

.bootstrap/bin/uv:
	python3 -m venv .bootstrap >/dev/null && .bootstrap/bin/pip install -q uv==0.14.0 \
		|| python3 -m pip install -q --upgrade --target .bootstrap uv==0.14.0
