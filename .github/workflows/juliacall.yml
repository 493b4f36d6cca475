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
    timeout-minutes: 45
    env:
      CLOUDRUDDER_BRIDGE: juliacall
    steps:
      - uses: actions/checkout@v4
      - uses: actions/setup-python@v5
        with:
          python-version: "3.12"
      - run: scripts/test
