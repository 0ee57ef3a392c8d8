name: Tests

on:
  push:
    branches: [main]
  pull_request:

permissions:
  contents: read

jobs:
  tests:
    runs-on: ubuntu-latest
    timeout-minutes: 30
    steps:
      - uses: actions/checkout@v6
      # The last is the default. One test builds with the first.
      - uses: actions/setup-python@v6
        with:
          python-version: |
            3.8
            3.11
      - run: pip install tox && tox
