PYTHON ?= python3
BIN := .venv/bin

.PHONY: run docs test test-upstream bench

run: .venv/.installed-render
	$(BIN)/sb3-reinforce train pong

test: .venv/.installed-test
	$(BIN)/ruff check .
	$(BIN)/ruff format --check .
	$(BIN)/mypy
	PYTHONPATH=envs $(BIN)/lint-imports --no-cache
	$(BIN)/mkdocs build --strict
	$(BIN)/pytest -n auto --dist loadgroup

docs: .venv/.installed-docs
	$(BIN)/mkdocs build --strict

# SB3's tests come from its source distribution, and stay in a temporary directory.
test-upstream: .venv/.installed-test
	set -e; directory=$$(mktemp -d); trap 'rm -rf "$$directory"' EXIT; cd "$$directory"; \
	version=$$("$(CURDIR)/$(BIN)/python" -c "import importlib.metadata as m; print(m.version('stable-baselines3'))"); \
	"$(CURDIR)/$(BIN)/pip" download --quiet --no-deps --no-binary stable-baselines3 "stable-baselines3==$$version"; \
	tar xzf *.tar.gz --strip-components 1; rm -r stable_baselines3; \
	OMP_NUM_THREADS=1 PYTHONPATH="$(CURDIR)/tests/upstream" "$(CURDIR)/$(BIN)/pytest" -p stand_in -q -rfEs tests

bench: .venv/.installed-bench
	$(BIN)/python -m benchmarks $(ONLY)

$(BIN)/python:
	$(PYTHON) -m venv .venv

# The stem names the extra to install.
.venv/.installed-%: setup.cfg constraints.txt | $(BIN)/python
	$(BIN)/pip install --quiet --constraint constraints.txt --editable ".[$*]"
	touch $@
