PYTHON ?= python3
TOX := .venv/tox/bin/tox

.PHONY: demo test bench servers environments

demo: .venv/demo/ready
	@.venv/demo/bin/python examples/demo/run.py

test:
	@$(MAKE) --no-print-directory --jobs=2 servers environments
	$(TOX) run --skip-pkg-install

bench: $(TOX)
	$(TOX) run -e bench

servers:
	@sh tests/install-servers.sh

environments: $(TOX)
	$(TOX) run-parallel --notest --parallel-no-spinner

.venv/demo/ready: setup.cfg
	$(PYTHON) -m venv .venv/demo
	.venv/demo/bin/pip install --quiet --disable-pip-version-check --editable .
	@touch $@

$(TOX):
	$(PYTHON) -m venv .venv/tox
	.venv/tox/bin/pip install --quiet --disable-pip-version-check 'tox>=4.22'
