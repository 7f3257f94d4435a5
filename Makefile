PYTHON ?= python3
BIN := .venv/bin
READY := .venv/.installed

.PHONY: demo test lint docs install

# This repeats a study that has already been run, and its lock notes that. So it works on a copy.
demo: $(READY)
	mkdir -p build/demo
	test -e build/demo/digits.lock || cp preregistrations/digits.yaml preregistrations/digits.lock build/demo/
	$(BIN)/hypotest run build/demo/digits.yaml --out build/demo

# Files keep the order that tests/conftest.py gives them. Sorted by their number of tests, the slowest would run last and alone.
# Three processes also suit two cores, as the tests of workers and of Slurm spend time waiting.
# The package is compiled first, as the many processes that tests start may not be allowed to write bytecode.
test: lint docs
	$(BIN)/python -m compileall -q hypotest
	$(BIN)/pytest --numprocesses 3 --dist loadfile --no-loadscope-reorder

lint: $(READY)
	$(BIN)/ruff check .
	$(BIN)/ruff format --check .
	$(BIN)/mypy
	$(BIN)/lint-imports

# Builds the site into build/site. A broken link or anchor fails the build.
docs: $(READY)
	NO_MKDOCS_2_WARNING=1 $(BIN)/mkdocs build --strict

install: $(READY)

$(READY): pyproject.toml tools/install.sh
	PYTHON="$(PYTHON)" sh tools/install.sh
	touch $@
