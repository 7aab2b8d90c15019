# Sets up an environment in .venv, and calls edgetpu-pipeline. `make help` lists the targets.

PYTHON ?= python3
VENV ?= .venv
EXTRAS ?= all

# These reach the shell as variables, never as code, so any character in them stays text.
override RECIPE := $(value RECIPE)
override BOARD := $(value BOARD)
export RECIPE BOARD EXTRAS
RECIPE_FLAG = $${RECIPE:+--recipe="$$RECIPE"}
BOARD_FLAG = $${BOARD:+--board="$$BOARD"}
LOCAL_FLAG = $(if $(filter-out 0,$(LOCAL)),--local)
# tests/conftest.py puts the slow files first. xdist would put those with few tests last, however slow.
PYTEST = pytest --numprocesses=auto --maxprocesses=4 --dist=loadfile --no-loadscope-reorder

.DEFAULT_GOAL := build
.PHONY: build test test-full-size lint check-constraints deploy rollback selftest nightly help

-include make/container.mk

ifeq ($(CONTAINER),1)
RUN = $(CONTAINER_RUN) $(EMPTY)
else
RUN = $(VENV)/bin/
INSTALLED = $(VENV)/.installed-$(EXTRAS)
INSTALLED_FOR_TESTS = $(VENV)/.installed-dev
endif

build: $(INSTALLED) ## Build RECIPE=models/NAME; by default, the demo
	@$(RUN)edgetpu-pipeline build-edgetpu $(RECIPE_FLAG) $(ARGS)

test: $(INSTALLED_FOR_TESTS) ## Run the tests
	$(RUN)$(PYTEST) -m "not full_size" $(ARGS)

test-full-size: $(INSTALLED_FOR_TESTS) ## Run the tests that build published architectures at their real size
	$(RUN)$(PYTEST) -m full_size $(ARGS)

lint: $(VENV)/.installed-dev ## Check style, types and the direction of imports
	$(VENV)/bin/ruff check .
	$(VENV)/bin/ruff format --check .
	$(VENV)/bin/mypy
	$(VENV)/bin/lint-imports

check-constraints: $(VENV)/.installed-dev ## Check that constraints.txt resolves for each supported Python and platform
	$(VENV)/bin/python make/platforms.py --resolve

deploy: $(INSTALLED) ## Check RECIPE on BOARD=user@host, or here with LOCAL=1, and make it live
	@$(RUN)edgetpu-pipeline deploy $(RECIPE_FLAG) $(BOARD_FLAG) $(LOCAL_FLAG) $(ARGS)

rollback: $(INSTALLED) ## Return BOARD, or with LOCAL=1 this machine, to the release before
	@$(RUN)edgetpu-pipeline rollback $(RECIPE_FLAG) $(BOARD_FLAG) $(LOCAL_FLAG) $(ARGS)

selftest: $(INSTALLED) ## Try every form of operator on the compiler, and on BOARD, or here with LOCAL=1
	@$(RUN)edgetpu-pipeline selftest $(BOARD_FLAG) $(LOCAL_FLAG) $(ARGS)

nightly: $(INSTALLED) ## Build every recipe, and compare each with its baseline
	@$(RUN)edgetpu-pipeline regress $(BOARD_FLAG) $(ARGS)

help: ## List the targets. CONTAINER=1 runs one in the image; ARGS="..." adds flags
	@sed -n 's/^\([a-z-]*\):.*## \(.*\)/\1|\2/p' $(MAKEFILE_LIST) | awk -F'|' '{printf "%-18s %s\n", $$1, $$2}'

$(VENV)/bin/python:
	@$(PYTHON) make/platforms.py
	$(PYTHON) -m venv $(VENV)

$(VENV)/.installed-$(EXTRAS): pyproject.toml constraints.txt | $(VENV)/bin/python
	@echo "Installing into $(VENV). The first time takes a few minutes."
	$(VENV)/bin/python make/install.py "$$EXTRAS"
	$(VENV)/bin/python -m compileall -q pipeline
	@touch $@

$(VENV)/.installed-dev: $(VENV)/.installed-$(EXTRAS)
	$(VENV)/bin/python make/install.py all,dev
	@touch $@
