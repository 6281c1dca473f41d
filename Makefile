PYTHON ?= python3
BIN := .venv/bin

.PHONY: demo install test lint test-containers test-faults test-gpu constraints

demo: install  ## Tune and rank TheoPouLa and seven baselines on handwritten digits
	@$(BIN)/theotune run digits

install: .venv/installed

# uv comes from pip, so Python and make are all that a machine needs.
.venv/installed: pyproject.toml constraints.txt
	@$(PYTHON) -c 'import sys; sys.exit(sys.version_info < (3, 11) and "theotune needs Python 3.11 or later: make PYTHON=python3.11")'
	$(PYTHON) -m venv .venv
	$(BIN)/python -m pip install --quiet uv
	$(BIN)/uv pip install --quiet --python $(BIN)/python --compile-bytecode -c constraints.txt -e '.[dev]'
	@touch $@

test: install
	$(BIN)/pytest --numprocesses 2 --dist loadgroup

lint: install
	$(BIN)/ruff check
	$(BIN)/ruff format --check
	$(BIN)/mypy
	$(BIN)/lint-imports

test-containers: install  ## The compose stack; needs Docker
	$(BIN)/pytest -m containers

test-faults: install  ## Breaks the compose stack in mid-search; needs Docker
	$(BIN)/pytest -m faults

test-gpu: install  ## Training on CUDA against plain loops; needs a GPU
	$(BIN)/pytest -m gpu tests/gpu

constraints: install  ## Pin the newest versions that pyproject.toml allows
	echo '# The versions that are tested together. Renew with `make constraints`.' > constraints.new
	$(BIN)/uv pip compile --quiet pyproject.toml --extra dev --universal --python-version 3.11 \
		--no-header --no-annotate -o constraints.pins
	cat constraints.pins >> constraints.new && mv constraints.new constraints.txt && rm constraints.pins
