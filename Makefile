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

.PHONY: test-agents
test-agents: $(VENV)/.ready .tools/agents/package.json
	$(BIN)/pytest -q -m agents tests/agents

.tools/agents/package.json: tests/agents/package.json
	mkdir -p $(@D)
	cp $< $@
	npm install --prefix $(@D) --no-audit --no-fund || { rm $@; exit 1; }

.PHONY: test-install test-lowest soak
test-install: $(VENV)/.ready
	$(BIN)/pytest -q -m install tests/install

test-lowest: $(VENV)/.ready
	$(PYTHON) -m venv --clear .venv-lowest
	$(BIN)/python tests/install/lowest.py > .venv-lowest/constraints.txt
	$(BIN)/pip --python .venv-lowest/bin/python install -q -c .venv-lowest/constraints.txt \
		-e '.[agents]' --group test
	.venv-lowest/bin/pytest -q

soak: soak-simulation soak-crashes

lint: $(VENV)/.ready
	$(BIN)/pip install -q --group lint
	$(BIN)/ruff check .
	$(BIN)/ruff format --check .
	$(BIN)/mypy
	$(BIN)/mypy examples
	$(BIN)/pyright --pythonpath $(BIN)/python examples
	$(BIN)/lint-imports

$(VENV)/.ready: pyproject.toml
	$(PYTHON) -m venv $(VENV)
	$(BIN)/pip install -q 'pip>=25.1'
	$(BIN)/pip install -q -e '.[agents]' --group test
	touch $@
