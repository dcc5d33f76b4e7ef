# Every target sets up what it needs. TF-Agents and the lock are for Python 3.11. With a later one,
# the targets use the light install.
PYTHON ?= $(shell for name in python3.11 python3 python3.13 python3.12; do \
	$$name -c 'import sys; assert sys.version_info >= (3, 11); print(sys.executable)' 2>/dev/null && break; done)
VERSION := $(shell $(PYTHON) -c 'import sys; print("%d.%d" % sys.version_info[:2])' 2>/dev/null)
ifeq ($(VERSION),)
$(error Python 3.11 or later is needed: install it, or name it, as in `make test PYTHON=python3.12`)
endif
VENV = $(if $(filter 3.11,$(VERSION)),.venv,.venv-light-$(VERSION))
TEST_FLAGS ?= -q -n 2 --dist loadfile --no-loadscope-reorder
LOWEST_TESTS ?= -m "not slow"
EXTRAS = mujoco games ray serve postgres video export minari
RUNTIME = examples/browser/node_modules

.PHONY: demo test test-slow test-all test-light test-lowest test-install lint lock

demo: $(VENV)/ready
	$(VENV)/bin/mixture-train --root_dir=runs/demo --force

test: $(VENV)/ready
	$(VENV)/bin/pytest $(TEST_FLAGS) -m "not slow"

test-slow: $(VENV)/ready $(RUNTIME)
	$(VENV)/bin/pytest $(TEST_FLAGS) -m slow

test-all: $(VENV)/ready $(RUNTIME)
	$(VENV)/bin/pytest $(TEST_FLAGS)

# The light install's wheel, on each of Python 3.11 to 3.13 that the machine has.
test-light: .venv-tools/ready
	bash .ci/check-light

# The oldest release of each direct dependency that setup.py admits, TensorFlow 2.15 among them.
test-lowest: .venv-lowest/ready
	.venv-lowest/bin/pytest $(TEST_FLAGS) $(LOWEST_TESTS)

# Installs from a wheel and from a git URL, and trains outside the checkout.
test-install: .venv-tools/ready
	PYTHON=$(PYTHON) bash .ci/check-install

lint: .venv-tools/ready
	.venv-tools/bin/ruff check .
	.venv-tools/bin/ruff format --check .
	.venv-tools/bin/mypy

LOCK = .venv-tools/bin/uv pip compile -q setup.py --no-header --no-annotate --python-version 3.11
LOCK += $(EXTRAS:%=--extra %)
lock: .venv-tools/ready
	printf 'tensorflow==2.21.0\nnumpy>=2.1\n' | $(LOCK) --extra test -c - -o requirements/lock.txt

# Compiling only the modules that are imported takes a minute less than pip's compiling all.
unexport PYTHONDONTWRITEBYTECODE
.venv/ready: requirements/lock.txt setup.py
	$(PYTHON) -m venv --clear $(@D)
	$(@D)/bin/pip install -q --no-deps --no-compile -r $<
	$(@D)/bin/pip install -q --no-deps -e .
	$(@D)/bin/python -c 'from mixture_agents.api import process; process.start_tensorflow(False, False); import mixture_agents.configurables'
	touch $@

.venv-light-$(VERSION)/ready: setup.py light/setup.py
	@echo "TF-Agents cannot be installed with Python $(VERSION), so this is the light install: bandits, with no TensorFlow."
	$(PYTHON) -m venv --clear $(@D)
	$(@D)/bin/pip install -q --no-compile -e './light[serve,postgres,test]'
	touch $@

# The tests' own tools are the newest that fit. The newest pyarrow needs NumPy 2, without saying so.
.venv-lowest/ready: setup.py .venv-tools/ready
	$(PYTHON) -m venv --clear $(@D)
	$(LOCK) --resolution lowest-direct -o $(@D)/lowest.txt
	.venv-tools/bin/uv pip install -q -p $(@D) -r $(@D)/lowest.txt -e '.[test]' 'pyarrow<22'
	touch $@

# Without npm, the example page's test is skipped.
$(RUNTIME): examples/browser/package.json
	if command -v npm >/dev/null; then cd $(@D) && npm install --silent --ignore-scripts --no-package-lock; fi

# mypy needs a newer typing-extensions than TF-Agents allows, so it lives apart.
.venv-tools/ready: requirements/tools.txt
	$(PYTHON) -m venv --clear $(@D)
	$(@D)/bin/pip install -q -r $<
	touch $@
