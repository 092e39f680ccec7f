PYTHON ?= python3
VENV ?= .venv
BIN := $(VENV)/bin

.PHONY: demo test lint

demo: $(VENV)/.ready
	@$(BIN)/python examples/demo.py

test: $(VENV)/.ready
	$(BIN)/pytest -q

# Needs Debian's dbus, libnotify-bin, dunst and xvfb.
.PHONY: test-desktop
test-desktop: $(VENV)/.ready
	$(BIN)/pytest -q -m desktop tests/adapters/notify

lint: $(VENV)/.ready
	$(BIN)/pip install -q --group lint
	$(BIN)/ruff check .
	$(BIN)/ruff format --check .
	$(BIN)/mypy
	$(BIN)/lint-imports

$(VENV)/.ready: pyproject.toml
	$(PYTHON) -m venv $(VENV)
	$(BIN)/pip install -q 'pip>=25.1'
	$(BIN)/pip install -q -e '.[agents]' --group test
	touch $@
