PYTHON ?= python3
TOX := .venv/tox/bin/tox

.PHONY: demo dashboard test docs bench servers environments

demo: .venv/demo/ready
	@.venv/demo/bin/python examples/demo/run.py

dashboard: .venv/dashboard/ready
	@.venv/dashboard/bin/python examples/dashboard/run.py

test:
	@$(MAKE) --no-print-directory --jobs=2 servers environments
	$(TOX) run --skip-pkg-install

docs: $(TOX)
	$(TOX) run -e docs
	@echo "Open docs/_build/index.html"

bench: $(TOX)
	$(TOX) run -e bench -- --rst docs/benchmarks.rst --rst README.rst --svg docs/benchmarks.svg

servers:
	@sh tests/install-servers.sh

environments: $(TOX)
	$(TOX) run-parallel --notest --parallel-no-spinner

.venv/demo/ready: setup.cfg
	$(PYTHON) -m venv .venv/demo
	.venv/demo/bin/pip install --quiet --disable-pip-version-check --editable .
	@touch $@

.venv/dashboard/ready: setup.cfg
	$(PYTHON) -m venv .venv/dashboard
	.venv/dashboard/bin/pip install --quiet --disable-pip-version-check --editable '.[web]'
	@touch $@

$(TOX):
	$(PYTHON) -m venv .venv/tox
	.venv/tox/bin/pip install --quiet --disable-pip-version-check 'tox>=4.22'
