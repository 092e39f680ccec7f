PYTHON ?= python3
VENV ?= .venv
BIN := $(VENV)/bin
WORKERS ?= auto
SKIP ?=  # files and folders of tests to leave out
PYTEST := $(BIN)/pytest -q -n $(WORKERS)

.PHONY: demo test lint

demo: $(VENV)/.ready
	@$(BIN)/python examples/demo.py

test: $(VENV)/.ready
	$(PYTEST) $(SKIP:%=--ignore=%)

# Needs Debian's dbus, libnotify-bin, dunst and xvfb.
.PHONY: test-desktop
test-desktop: $(VENV)/.ready
	$(BIN)/pytest -q -m desktop tests/adapters/notify

# Needs micromamba. Each run installs anew, so that it is the newest.
.PHONY: test-newest-git
test-newest-git: $(VENV)/.ready
	rm -rf .tools/git
	micromamba create -q -y -p $(CURDIR)/.tools/git --override-channels -c conda-forge git git-lfs
	.tools/git/bin/git --version
	PATH="$(CURDIR)/.tools/git/bin:$$PATH" $(PYTEST) tests/adapters/git \
		tests/contracts/test_workspace.py

# Needs micromamba, unless `temporal` is on the PATH. Most of these wait on Temporal's time-outs.
.PHONY: test-temporal test-temporal-at-scale install-temporal
test-temporal: $(VENV)/.ready install-temporal
	$(BIN)/pytest -q -n 6 --maxschedchunk=1 -m temporal tests/temporal --ignore-glob='*_at_scale.py'
	$(BIN)/pytest -q -m temporal tests/temporal/test_at_scale.py -k 'not 5000_jobs'

test-temporal-at-scale: $(VENV)/.ready install-temporal
	$(BIN)/pytest -q -m temporal tests/temporal/test_at_scale.py -k 5000_jobs

install-temporal:
	command -v temporal || test -x .tools/temporal/bin/temporal || \
		micromamba create -q -y -p $(CURDIR)/.tools/temporal --override-channels -c conda-forge temporalio-cli

# By file, since the tests of one file may share one run of each CLI.
.PHONY: test-agents test-access-unprivileged
test-agents: $(VENV)/.ready .tools/agents/package.json .tools/srt/package.json
	$(BIN)/pip install -q --group agents
	$(PYTEST) --dist loadfile -m agents tests/agents tests/conformance

# For root, after test-agents: the tests of access again, under another id and with no capability.
ACCESS_TESTS := default_job logins options_alone shared_checkout srt untrusted_project
test-access-unprivileged:
	unshare --map-user=1000 --map-group=1000 $(PYTEST) --dist loadfile -m 'agents or not agents' \
		tests/adapters/agents/test_sandbox.py $(ACCESS_TESTS:%=tests/agents/test_%.py)

# It installs the last commit, as well as a wheel of the checkout.
.PHONY: test-night
test-night: $(VENV)/.ready .tools/agents/package.json
	$(BIN)/pytest -q -m night tests/agents/test_night.py

.tools/srt/package.json:
	npm install --prefix $(@D) --no-audit --no-fund @anthropic-ai/sandbox-runtime@0.0.78

.tools/agents/package.json: tests/agents/package.json
	mkdir -p $(@D)
	cp $< $@
	npm install --prefix $(@D) --no-audit --no-fund || { rm $@; exit 1; }

# Every other CLI, over 4 GB. Needs micromamba, for crush and the Node and Python that they want.
ALL := $(CURDIR)/.tools/all
.PHONY: test-all-agents install-all-agents

# make test-all-agents [AGENTS='kilo qwen'] [CHECK=loop] [UPDATE=1]
test-all-agents: $(VENV)/.ready install-all-agents
	$(BIN)/python -m tests.agents.all $(AGENTS) $(CHECK:%=--only=%) $(if $(UPDATE),--update)

install-all-agents: .tools/agents/package.json $(ALL)/npm/package.json $(ALL)/pypi/pypi.txt

$(ALL)/conda-forge/conda-forge.txt: tests/agents/all/conda-forge.txt
	cmp -s $< $@ || micromamba create -q -y -p $(@D) --override-channels -c conda-forge -f $<
	cp $< $@

$(ALL)/npm/package.json: tests/agents/all/package.json | $(ALL)/conda-forge/conda-forge.txt
	mkdir -p $(@D)
	cp $< $@
	PATH="$(ALL)/conda-forge/bin:$$PATH" npm install --prefix $(@D) --no-audit --no-fund \
		--ignore-scripts || { rm $@; exit 1; }

# An environment for each, since their dependencies conflict.
$(ALL)/pypi/pypi.txt: tests/agents/all/pypi.txt | $(ALL)/conda-forge/conda-forge.txt $(VENV)/.ready
	$(BIN)/pip install -q --group agents
	UV_TOOL_DIR=$(@D) UV_TOOL_BIN_DIR=$(@D)/.bin xargs -L 1 $(BIN)/uv tool install -q \
		--compile-bytecode --python $(ALL)/conda-forge/bin/python < $<
	cp $< $@

.PHONY: test-install test-lowest soak
test-install: $(VENV)/.ready
	$(BIN)/pytest -q -m install tests/install

test-lowest: $(VENV)/.ready
	$(PYTHON) -m venv --clear .venv-lowest
	$(BIN)/python tests/install/lowest.py > .venv-lowest/constraints.txt
	$(BIN)/pip --python .venv-lowest/bin/python install -q -c .venv-lowest/constraints.txt \
		-e '.[agents]' --group test
	.venv-lowest/bin/pytest -q -n $(WORKERS) $(SKIP:%=--ignore=%)

soak: soak-simulation soak-crashes

.PHONY: soak-crashes
soak-crashes: $(VENV)/.ready
	$(BIN)/python -m tests.recovery.soak --kills 200

# make bench [CORPUS=runs.jsonl.gz] [ONLY='quota engine'] [BENCH_PYTHON=python3.12]
BENCH_PYTHON ?= $(shell $(PYTHON) benchmarks/find_python.py)

.PHONY: bench bench-check
bench: .venv-bench/.ready .venv-bench-openhands/.ready
	-@$(MAKE) -s install-temporal >/dev/null
	@.venv-bench/bin/python -m benchmarks --openhands .venv-bench-openhands/bin/python \
		$(if $(CORPUS),--corpus '$(CORPUS)') $(ONLY)

bench-check: .venv-bench/.ready install-temporal
	.venv-bench/bin/python -m benchmarks --check

.venv-bench/.ready: pyproject.toml
	$(BENCH_PYTHON) -m venv $(@D)
	$(@D)/bin/pip install -q 'pip>=25.1'
	$(@D)/bin/pip install -q -e '.[agents]' --group bench
	touch $@

# If this fails, the rows that need OpenHands are reported as not run.
.venv-bench-openhands/.ready: pyproject.toml
	$(BENCH_PYTHON) -m venv $(@D)
	$(@D)/bin/pip install -q 'pip>=25.1'
	$(@D)/bin/pip install -q -e . h11 psutil  # the agents extra, less its MCP SDK
	-$(@D)/bin/pip install -q --group bench-openhands && touch $@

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

.PHONY: soak-simulation
soak-simulation: $(VENV)/.ready
	$(BIN)/python -m agentvera_core.testing.simulation --steps 2000000
	STATE_MACHINE_EXAMPLES=1000 $(BIN)/pytest -q --timeout=0 tests/simulation/test_state_machines.py

# In a copy, because mutmut writes its mutants beside the source.
.PHONY: mutate
mutate: $(VENV)/.ready
	$(BIN)/pip install -q 'mutmut>=3.10'
	copy=$$(mktemp -d) && cp -R agentvera_core tests pyproject.toml $$copy && cd $$copy \
		&& $(abspath $(BIN))/mutmut run --max-children 1 > log \
		&& $(abspath $(BIN))/mutmut results --all true \
		| awk -F'[.:] *' '{ all[$$2]++; killed[$$2] += $$NF == "killed" || $$NF == "timeout" } \
			END { for (p in all) printf "%s: %d of %d killed\n", p, killed[p], all[p] }' \
		&& echo "For the survivors, run 'mutmut browse' in $$copy"
