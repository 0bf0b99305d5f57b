# Every target sets up what it needs. uv lives in .tools, so the machine needs only some python3.
UV := .tools/bin/uv
BIN := .venv/bin
PYTEST := $(BIN)/pytest -n auto --maxprocesses 4 --dist worksteal
# pyenv's shims fail for inactive versions, so uv is shown the interpreters themselves.
PYENV_PYTHONS := $(wildcard $(or $(PYENV_ROOT),$(HOME)/.pyenv)/versions/3.1[2-9]*/bin)
FIND_PYTHON := PATH="$(subst : ,:,$(PYENV_PYTHONS:=:))$$PATH"

.PHONY: demo test test-all lint install browser bench lock

demo: install
	$(BIN)/hdm demo

test: install
	$(PYTEST) -m "not slow"

test-all: install
	$(PYTEST)

lint: install
	$(BIN)/ruff check .
	$(BIN)/ruff format --check .
	$(BIN)/mypy
	$(BIN)/lint-imports

install: .venv/installed

# For the labelling page's test; on Debian, as root.
browser:
	command -v chromium || (apt-get update -qq && apt-get install -qq --no-install-recommends chromium >/dev/null)

bench: .venv-bench/installed
	.venv-bench/bin/python inference/everything.py
	.venv-bench/bin/python inference/speed.py
	.venv-bench/bin/python inference/parts.py
	.venv-bench/bin/python inference/formants.py
	.venv-bench/bin/python inference/recognition.py

lock: $(UV)
	$(UV) pip compile -q --universal --python-version 3.12 --no-header --no-annotate pyproject.toml --all-extras --group dev -o requirements.lock

$(UV):
	python3 -m venv .tools
	.tools/bin/pip install -q uv

.venv/installed: requirements.lock pyproject.toml | $(UV)
	$(FIND_PYTHON) $(UV) venv -q --clear --python '>=3.12' .venv
	$(UV) pip install -q --compile-bytecode --python .venv -r requirements.lock -e .
	touch $@

.venv-bench/installed: requirements.lock pyproject.toml | $(UV)
	$(FIND_PYTHON) $(UV) venv -q --clear --python '>=3.12' .venv-bench
	$(UV) pip install -q --compile-bytecode --python .venv-bench -c requirements.lock --group bench -e .
	$(UV) pip install -q --python .venv-bench -c requirements.lock --no-build-isolation ssm==0.0.1
	touch $@
