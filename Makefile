# `make setup FLAVOR=cu112` installs mxnet-cu112; later commands keep the choice.
FLAVOR ?= $(shell cat .venv/flavor 2>/dev/null || echo cpu)
UV ?= $(shell command -v uv || echo .bootstrap/bin/uv)
BIN := .venv/bin

.PHONY: setup demo test test-slow lint bench pins

setup: .venv/installed-$(FLAVOR)
	@$(BIN)/mxrepro check

demo: setup
	$(BIN)/mxrepro demo $(MODEL)

test: setup
	$(BIN)/pytest

test-slow: setup
	$(BIN)/pytest -m slow -rP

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

# uv finds Python 3.11, or downloads it, whichever Python the user has.
.venv/installed-$(FLAVOR): setup.py pyproject.toml constraints.txt | $(UV)
	@case '$(FLAVOR)' in cpu|cu112) ;; *) echo 'FLAVOR is $(FLAVOR); give cpu or cu112' >&2; exit 1;; esac
	$(UV) venv -q --clear --python 3.11 .venv
	MXREPRO_FLAVOR=$(FLAVOR) $(UV) pip install -q --python $(BIN)/python \
		--compile-bytecode --refresh-package mxrepro -c constraints.txt -e '.[dev]'
	@echo $(FLAVOR) > .venv/flavor
	@touch $@

.bootstrap/bin/uv:
	python3 -m venv .bootstrap >/dev/null && .bootstrap/bin/pip install -q uv==0.14.0 \
		|| python3 -m pip install -q --upgrade --target .bootstrap uv==0.14.0
