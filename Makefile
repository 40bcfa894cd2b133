PYTHON_VERSION := $(shell cat .python-version)
PYTHON ?= python$(PYTHON_VERSION)
BIN := .venv/bin
# Exists only in an environment of this Python version, so any other is recreated.
VENV := .venv/.python-$(PYTHON_VERSION)

.PHONY: demo test models

# make demo [PHOTO=yours.jpg]
demo: .venv/.base
	$(if $(PHOTO),,$(BIN)/pip install --quiet --no-deps scikit-image)
	$(BIN)/anytell caption --to en,de,fr,zh $(if $(PHOTO),"$(PHOTO)",.venv/lib/*/site-packages/skimage/data/motorcycle_left.png)
	$(BIN)/anytell translate --to de "Two dogs are playing in the snow."

test: .venv/.dev node_modules/.package-lock.json
	npm run --silent check
	$(BIN)/ruff check .
	$(BIN)/ruff format --check .
	$(BIN)/mypy
	$(BIN)/lint-imports
	$(BIN)/pytest -q --numprocesses 2 --dist loadfile

# make models DATA=directory: retrain every built-in component. An interrupted build resumes.
# Each component is written to runs/final; `final` calibrates its confidence.
stage = $(BIN)/anytell train recipes/$(1).yaml data=$(DATA) $(2) --output runs/$(1)
final = $(BIN)/anytell train calibrate data=$(DATA) part=$(lastword $(subst -, ,$(1))) $(2) --output runs/final/$(1)
BRIDGE := runs/final/zero-shot-bridge
COMMA := ,

models: .venv/.dev
	$(if $(DATA),,$(error DATA=directory is required; docs/guides/models.md has its layout))
	$(BIN)/anytell train recipes/zero-shot-bridge.yaml data=$(DATA) --output $(BRIDGE)
	$(foreach name,zero-shot-siglip default-captioner,$(BIN)/anytell train recipes/$(name).yaml data=$(DATA) \
		images=$(DATA)/unlabelled-images --output runs/final/$(name) &&) true
	$(call stage,zero-shot-captioner)
	$(call final,zero-shot-captioner,model=runs/zero-shot-captioner$(COMMA)$(BRIDGE))
	$(call stage,zero-shot-translator-1)
	$(call stage,zero-shot-translator-2,init=runs/zero-shot-translator-1)
	$(call final,zero-shot-translator,model=runs/zero-shot-translator-2 source=en$(COMMA)de$(COMMA)fr$(COMMA)zh)
	$(call stage,small-translator-1)
	$(call stage,small-translator-2,init=runs/small-translator-1)
	$(call stage,small-translator-3,init=runs/small-translator-2)
	$(call final,small-translator,model=runs/small-translator-3)
	$(call stage,small-captioner,init=runs/zero-shot-captioner extends=$(BRIDGE) \
		translators=runs/small-translator-1$(COMMA)google-t5/t5-small)
	$(call final,small-captioner,model=runs/small-captioner)
	$(BIN)/python recipes/install.py runs/final

# The linter, type checker and accessibility checker of the web page.
node_modules/.package-lock.json: package-lock.json
	@command -v npm >/dev/null || { echo "make test needs Node.js 26 on PATH: get it from nodejs.org" >&2; exit 1; }
	npm ci --no-audit --no-fund

$(VENV):
	@$(PYTHON) -c 'import sys; sys.exit(not sys.version.startswith("$(PYTHON_VERSION)."))' 2>/dev/null || { echo \
		"anytell needs python$(PYTHON_VERSION) on PATH: get it with 'uv python install $(PYTHON_VERSION)' or from python.org" >&2; exit 1; }
	$(PYTHON) -m venv --clear .venv
	touch $@

.venv/.base: pyproject.toml $(VENV)
	$(BIN)/pip install --quiet --editable .
	touch $@

# Without a GPU, PIP_EXTRA_INDEX_URL=https://download.pytorch.org/whl/cpu saves several GB.
.venv/.dev: pyproject.toml $(VENV)
	$(BIN)/pip install --quiet --editable '.[dev]'
	touch $@
