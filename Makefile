PYTHON ?= python3
BIN := .venv/bin
FUZZ_SECONDS ?= 1200
HERMES_VERSIONS := $(basename $(notdir $(wildcard tests/versions/*.txt)))

.PHONY: demo test promises newest lint types bench fuzz docs plugin runtime dev programs parts clean

demo: runtime
	@mkdir -p build
	$(BIN)/hermes-gensyn demo --chart build/demo-chart.png

test: programs
	$(BIN)/pytest -n 3 --dist loadfile $(TEST_ARGS)

promises:
	$(MAKE) test TEST_ARGS=--promises

newest: $(HERMES_VERSIONS:%=hermes-%)
	scripts/try-newest

hermes-%: dev
	scripts/install-hermes $*
	DELPHI_TEST_HERMES=build/hermes/$* $(BIN)/pytest -n 3 --dist loadfile -m gateway $(TEST_ARGS)

lint: types
	$(BIN)/ruff check
	$(BIN)/ruff format --check
	$(BIN)/bandit -q -c pyproject.toml -r .
	cd build/types && ../../$(BIN)/lint-imports ../../pyproject.toml --no-cache
	cd tests/node && npm run lint

# The checkout is the package, so the checkers get a folder of links under the package's name.
SOURCE := __init__.py $(patsubst %/__init__.py,%,$(wildcard */__init__.py))
types: dev
	@mkdir -p build/types/hermes_gensyn_delphi
	@for name in $(SOURCE); do ln -sfn "$(CURDIR)/$$name" build/types/hermes_gensyn_delphi/$$name; done
	cd build/types && ../../$(BIN)/mypy --config-file ../../pyproject.toml -p hermes_gensyn_delphi

bench: dev
	scripts/install-system ip socat rg
	cd bench && npm ci
	$(BIN)/python -P tests/support/real_servers.py
	$(BIN)/python -P -m hermes_gensyn_delphi.bench.run $(BENCH_ARGS)

fuzz: dev
	$(BIN)/hermes-gensyn fuzz --seconds $(FUZZ_SECONDS)

docs:
	$(BIN)/python -P -m hermes_gensyn_delphi.scripts.generate

plugin: runtime
	$(BIN)/python -P scripts/build_plugin.py

runtime: .venv/.runtime
	@scripts/install-system bwrap

dev: runtime .venv/.dev tests/node/node_modules/.package-lock.json

programs: dev
	scripts/install-system ip strace nginx chromium firefox valkey-server systemd-analyze

# The tests would install all of this as they need it. CI does it beside the linters, to save time.
parts: programs
	$(BIN)/python -P tests/support/real_servers.py
	for version in $(HERMES_VERSIONS); do scripts/install-hermes $$version || exit; done

.venv/.runtime: pyproject.toml
	$(PYTHON) -m venv .venv || (scripts/install-system python3-venv && $(PYTHON) -m venv .venv)
	$(BIN)/pip install -q 'pip>=25.1'
	$(BIN)/pip install -qq -e .
	@touch $@

.venv/.dev: .venv/.runtime
	$(BIN)/pip install -qq -e '.[chat,mcp,valkey,fuzz]' --group dev
	@touch $@

tests/node/node_modules/.package-lock.json: tests/node/package-lock.json
	cd tests/node && npm ci

clean:
	rm -rf .venv build dist tests/node/node_modules bench/node_modules *.egg-info
