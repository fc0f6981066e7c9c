PYTHON ?= python3
VENV ?= .venv
BIN := $(VENV)/bin
PACKAGES := sim engine analysis app data

OLDEST := build/transformers-5.17
BUNDLE := build/gpu-bundle

# One thread each, or the two test processes fight over two cores.
PYTEST_ON_TWO := OMP_NUM_THREADS=1 $(BIN)/pytest --numprocesses 2 --dist worksteal
ENGINE_TESTS := tests/engine tests/app/server tests/analysis/jobs tests/analysis/validation \
	tests/release/test_with_models.py

# The tests start many processes, each of which would compile all that it imports again.
unexport PYTHONDONTWRITEBYTECODE

.PHONY: run test test-wheel test-release test-slow test-slow-sim test-slow-engine test-browser test-install \
	test-loop test-bundle test-oldest test-gpu gpu-bundle gpu-results lint typecheck install

run: install
	$(BIN)/specbranch app

test: install
	$(PYTEST_ON_TWO) -m "not slow"

# A wheel in a new environment, with the examples and the README's commands that need no torch.
test-wheel: install
	$(BIN)/pytest tests/install/test_wheel.py

# The suites of .ci/suites.toml. SUITES names some, or is --changed.
test-release: install
	$(BIN)/python .ci/release.py $(SUITES)

test-slow: test-slow-sim test-slow-engine

test-slow-sim: install
	$(PYTEST_ON_TWO) -m slow $(addprefix --ignore ,$(ENGINE_TESTS))

test-slow-engine: install
	$(PYTEST_ON_TWO) -m slow $(ENGINE_TESTS)

# It needs Chromium, and leaves screenshots in build/screenshots.
test-browser: install
	$(PYTEST_ON_TWO) tests/browser

test-install: install
	$(BIN)/pytest tests/install/test_install.py

test-loop: install
	$(BIN)/pytest tests/install/test_loop.py

test-bundle: install
	$(BIN)/pytest tests/install/test_gpu_bundle.py

# The pinned huggingface-hub registers a pytest plugin that the older one lacks.
test-oldest: install $(OLDEST)
	PYTHONPATH=$(OLDEST) $(BIN)/python -c "import transformers; assert transformers.__version__.startswith('5.17.')"
	PYTHONPATH=$(CURDIR)/$(OLDEST) $(PYTEST_ON_TWO) \
		-p no:huggingface_hub tests/engine tests/gpu/test_lossless.py tests/analysis/validation/test_validation.py \
		--ignore tests/engine/runners/test_compiling.py

# These go in front of the pinned versions, so that torch need not be installed twice.
$(OLDEST): | install
	$(BIN)/pip install --quiet --no-warn-conflicts --upgrade --target $@.partial "huggingface-hub>=1.5,<2"
	$(BIN)/pip install --quiet --no-compile --no-deps --upgrade --target $@.partial "transformers==5.17.*"
	mv $@.partial $@

# It installs and downloads nothing, so run `make install` first, or point BIN at another environment.
test-gpu:
	@$(BIN)/python -c "import sys, torch; torch.cuda.is_available() or sys.exit('torch sees no CUDA GPU.')"
	HF_HUB_OFFLINE=1 $(BIN)/python -m pytest tests/gpu -k "one_gpu or two_gpus"

gpu-bundle: install
	$(BIN)/python benchmarks/gpu_bundle/build.py $(BUNDLE)

ARCHIVE ?= $(BUNDLE)/gpu-results.tar.gz
gpu-results: install
	$(BIN)/python benchmarks/gpu_bundle/add.py "$(ARCHIVE)"
	$(BIN)/python -m benchmarks.write_docs

lint: install
	$(BIN)/ruff check .
	$(BIN)/ruff format --check .

# mypy cannot follow setuptools' package-dir, so it gets the installed layout as links.
typecheck: install
	mkdir -p build/typecheck/specbranch
	for package in $(PACKAGES); do ln -sfn ../../../$$package build/typecheck/specbranch/$$package; done
	$(BIN)/mypy $(addprefix -p specbranch.,$(PACKAGES))

install: $(VENV)/.installed

$(VENV)/.installed: pyproject.toml constraints.txt
	$(PYTHON) -m venv $(VENV)
	$(BIN)/pip install --constraint constraints.txt --editable ".[engine,serve,cluster,dev]"
	touch $@
