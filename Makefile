PYTHON ?= python$(shell cat .python-version)
BIN := .venv/$(if $(filter Windows_NT,$(OS)),Scripts,bin)
LOADERS := .venv/loaders
IN_LOADERS := $(LOADERS)/$(notdir $(BIN))/python
INSTALL := $(BIN)/python -m pip install --quiet

.PHONY: demo test test-full bench

demo: .venv/.has-lowdim
	$(BIN)/lowdim demo

test: .venv/.has-test
	$(BIN)/ruff check .
	$(BIN)/ruff format --check .
	$(BIN)/mypy
	$(BIN)/lint-imports
	$(BIN)/pytest -q --numprocesses auto --maxprocesses 8 --dist worksteal

test-full: test .venv/.has-browser .venv/.has-peers $(LOADERS)/.done
	$(BIN)/pytest -q -m full --ignore tests/jobs/test_export.py
	$(IN_LOADERS) -m pytest -q -m full tests/jobs/test_export.py

bench: .venv/.has-test .venv/.has-peers
	$(BIN)/python -m benchmarks $(ARGS)

.venv/.has-lowdim: pyproject.toml
	$(PYTHON) -m venv .venv
	$(INSTALL) "pip>=25.1"
	$(INSTALL) --editable .
	touch $@

# SAELens holds transformers back, so the libraries that load exports go in a layer over the main environment.
$(LOADERS)/.done: .venv/.has-test
	$(BIN)/python -m venv --without-pip $(LOADERS)
	$(BIN)/python -c "import sysconfig; print('import site; site.addsitedir(%r)' % sysconfig.get_path('purelib'))" \
		> "$$($(IN_LOADERS) -c "import sysconfig; print(sysconfig.get_path('purelib'))")/below.pth"
	$(IN_LOADERS) -m pip install --quiet --group loaders
	touch $@

.venv/.has-%: .venv/.has-lowdim
	$(INSTALL) --group $*
	touch $@
