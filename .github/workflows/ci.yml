name: CI

on:
  push:
    branches: [main]
  pull_request:

permissions:
  contents: read

concurrency:
  group: ${{ github.workflow }}-${{ github.ref }}
  cancel-in-progress: true

jobs:
  test:
    runs-on: ubuntu-24.04
    timeout-minutes: 20
    strategy:
      fail-fast: false
      matrix:
        python: ["3.11", "3.13"]
    steps:
      - uses: actions/checkout@v4
        with:
          persist-credentials: false
      - uses: actions/setup-python@v5
        with:
          python-version: ${{ matrix.python }}
          cache: pip
          cache-dependency-path: requirements/*.txt
      - name: Allow the user namespaces in which the tests inject uevents
        run: sudo sysctl kernel.apparmor_restrict_unprivileged_userns=0
      - run: make test
      - run: make docs
      - if: matrix.python == '3.11'
        run: .venv/bin/pytest -o timeout=600 tests/e2e/host/test_pythons.py -k lowest

  image:
    runs-on: ${{ matrix.runner }}
    timeout-minutes: 20
    strategy:
      fail-fast: false
      matrix:
        runner: [ubuntu-24.04, ubuntu-24.04-arm]
    steps:
      - uses: actions/checkout@v4
        with:
          persist-credentials: false
      - run: make image IMAGE=fpgaplugin:ci
      - run: docker run --rm --cap-drop ALL --network none fpgaplugin:ci demo
