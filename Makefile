PYTHON ?= python3
VENV ?= .venv
BIN := $(VENV)/bin
PACKAGES := sim engine analysis app data

.PHONY: run test lint typecheck install

run: install
	$(BIN)/specbranch app

# One thread each, or the two test processes fight over two cores.
test: install
	OMP_NUM_THREADS=1 $(BIN)/pytest --numprocesses 2 --dist worksteal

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
	$(BIN)/pip install --constraint constraints.txt --editable ".[engine,dev]"
	touch $@
