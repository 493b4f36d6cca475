# juliacall and the package extensions, which need Julia's package registry. .ci/run cannot reach it.
name: sciml

on:
  push:
    branches: [main]
  pull_request:

permissions:
  contents: read

jobs:
  test:
    runs-on: ubuntu-latest
    timeout-minutes: 90
    env:
      CLOUDRUDDER_NEEDS_SCIML: "1"
    steps:
      - uses: actions/checkout@v4
      - uses: actions/setup-python@v5
        with:
          python-version: "3.12"
      - run: pip install --editable '.[dev,learn]'
      - run: cloudrudder setup --sciml --envs
      - run: pytest tests/sciml tests/test_manual.py -k sciml
