# Every target but gpu-check makes its own virtual environment, .venv.
PYTHON ?= python3
RUN := PATH="$(CURDIR)/.venv/bin:$$PATH"
PIP := .venv/bin/python -m pip install --quiet
CXX_FILES = $(shell find csrc tests bench -name '*.h' -o -name '*.cpp' -o -name '*.cuh' -o -name '*.cu')
BENCH ?= training

.SECONDARY:
.PHONY: install demo test lint sanitize bench gpu-check

demo: install
	$(PIP) scikit-learn
	$(RUN) python examples/digits.py

test: install .venv/cutlass
	$(RUN) pytest -n auto

lint: install .venv/test.group .venv/lint.group
	$(RUN) ruff check
	$(RUN) ruff format --check
	$(RUN) mypy
	$(RUN) clang-format --dry-run --Werror $(CXX_FILES)
	$(RUN) tools/tidy.sh build/package

sanitize: install .venv/test.group
	$(RUN) tools/sanitize.sh

bench: install .venv/bench.group
	$(RUN) python bench/$(BENCH).py

gpu-check:
	bash bench/gpu_check.sh

install: .venv/build.group
	$(RUN) $(PIP) --no-build-isolation -Cbuild-dir=build/package \
	  -Ccmake.define.CMAKE_EXPORT_COMPILE_COMMANDS=ON .

.venv/%.group: pyproject.toml | .venv/pip
	$(PIP) --group $*
	touch $@

# Only its headers are used, to check the tensor cores' lane layouts.
.venv/cutlass: .venv/test.group
	$(PIP) --no-deps nvidia-cutlass==4.2.0.0
	touch $@

.venv/pip:
	$(PYTHON) -m venv .venv
	$(PIP) 'pip>=25.1'
	touch $@
