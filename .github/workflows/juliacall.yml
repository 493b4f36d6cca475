# The suite through juliacall, which needs Julia's package registry. .ci/run cannot reach that.
name: juliacall

on:
  push:
    branches: [main]
  pull_request:

permissions:
  contents: read

jobs:
  test:
    runs-on: ubuntu-latest
    timeout-minutes: 60
    env:
      CLOUDRUDDER_BRIDGE: juliacall
    steps:
      - uses: actions/checkout@v4
      - uses: actions/setup-python@v5
        with:
          python-version: "3.12"
      - run: python -m venv .venv && .venv/bin/pip install --editable .
      - name: Install PythonCall, since no test downloads a package
        run: .venv/bin/cloudrudder setup
      - run: scripts/test
