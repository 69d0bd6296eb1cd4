# Each target does its own set-up, all of it inside this directory, but for the system packages
# that scripts/install-programs adds.

PYTHON ?= python3
ARGS ?=
# Tests spend much of their time waiting, so even two cores keep four of these busy.
JOBS ?= 4

# The machine's pip installs into .venv, since Debian's Python cannot put a pip there itself.
INSTALL := $(PYTHON) -m pip --python .venv/bin/python install -qq --disable-pip-version-check
RUN := PATH="$(CURDIR)/.venv/bin:$(CURDIR)/.tools/bin:$$PATH"

# Named for all that .venv is made from, so new pins or a moved checkout make it anew.
VENV := .venv/made-from-$(firstword $(shell { pwd; cat pyproject.toml requirements-dev.txt; } | cksum))

.PHONY: help demo test lint format bench drills simulate soak statements clean compiled programs

help:
	@echo 'make demo    watch a workflow outlive its worker and its server'
	@echo 'make test    run the tests; ARGS="-k timers" goes to pytest'
	@echo 'make lint    check style, types and the direction of imports'
	@echo 'make format  fix what ruff can fix'
	@echo 'make bench   measure Perdure beside its peers; ARGS=--help lists the options'
	@echo 'make drills  strike real processes with faults, under load; ARGS=--help lists the drills'
	@echo 'make simulate  run thousands of seeded stories of faults; ARGS=--help lists the options'
	@echo 'make statements  read real and spoiled scans of balance sheets'
	@echo 'make soak    hold a mixed load for 30 minutes, and judge it; ARGS=--help lists the options'
	@echo 'make clean   remove what these targets put in this directory'

demo: compiled
	@$(RUN) python -B examples/approval/demo.py

test: .venv/with-tools compiled programs tests/typescript/node_modules/.package-lock.json
	@$(RUN) python -m pytest --numprocesses=$(JOBS) --dist=worksteal $(ARGS)

lint: .venv/with-tools
	.venv/bin/ruff check
	.venv/bin/ruff format --check
	.venv/bin/mypy --strict src
	.venv/bin/lint-imports

format: .venv/with-tools
	.venv/bin/ruff format
	.venv/bin/ruff check --fix

bench: .venv/with-peers .tools/bin/restate-server compiled programs
	@$(RUN) python -m bench $(ARGS)

drills: .venv/with-tools compiled
	@scripts/install-programs drills
	@$(RUN) python -m drills.live $(ARGS)

simulate: compiled
	@$(RUN) python -m drills.simulation $(ARGS)

soak: .venv/with-tools compiled programs
	@$(RUN) python -m drills.soak $(ARGS)

statements: .venv/with-tools compiled programs
	@$(RUN) python -m pytest -q -s -rs tests/isir/statements/trials.py $(ARGS)

clean:
	rm -rf .venv .tools .hypothesis .*_cache tests/typescript/node_modules

$(VENV):
	@$(PYTHON) -c 'import sys; sys.exit(0 if sys.version_info >= (3, 15) else \
	  "Perdure needs Python 3.15 or later. Name one, as in: make demo PYTHON=python3.15")'
	@echo 'Installing Perdure into .venv'
	@$(PYTHON) -m venv --clear --without-pip .venv
	@$(INSTALL) --constraint requirements-dev.txt --editable .
	@touch $@

.venv/with-tools: $(VENV)
	@echo 'Installing the development tools into .venv'
	@$(INSTALL) --requirement requirements-dev.txt
	@touch $@

.venv/with-peers: .venv/with-tools bench/requirements.txt
	@echo "Installing the benchmark's peers into .venv"
	@$(INSTALL) --constraint requirements-dev.txt --requirement bench/requirements.txt
	@touch $@

# The package's install script only reports the install, and its launcher would hide the server's
# process from the benchmark.
.tools/bin/restate-server: | programs
	@echo "Installing Restate's server into .tools/"
	@$(RUN) npm install --silent --no-audit --ignore-scripts --prefix .tools/restate \
	  @restatedev/restate-server@1.8.1
	@mkdir -p .tools/bin
	@cd .tools/bin && ln -sf ../restate/node_modules/@restatedev/restate-server-*/bin/restate-server .

# pip byte-compiles what it copies, and an editable install copies nothing.
compiled: $(VENV)
	@.venv/bin/python -m compileall -q src

programs:
	@scripts/install-programs

# Without a Node.js that suits, the TypeScript and accessibility tests report that they cannot run.
tests/typescript/node_modules/.package-lock.json: tests/typescript/package-lock.json | programs
	@cd tests/typescript && export $(RUN) && if command -v npm >/dev/null; then \
	  echo "Installing Temporal's TypeScript SDK and axe-core"; \
	  npm ci --no-audit --no-fund --loglevel=error || [ "$$CI" != true ]; fi
