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
  everything:
    runs-on: ubuntu-24.04
    timeout-minutes: 45
    steps:
      - uses: actions/checkout@v4
        with:
          persist-credentials: false
          fetch-depth: 0  # The tests of upgrades run the earlier releases.
      - uses: actions/setup-python@v5
        with:
          python-version: "3.11"
      - uses: mamba-org/setup-micromamba@v2
        with:
          init-shell: none
      # The runner has both browsers.
      - name: Install the sandbox, PgBouncer and ripgrep
        run: |
          sudo apt-get update -qq
          sudo apt-get install -qq --yes bubblewrap pgbouncer ripgrep
          sudo sysctl kernel.apparmor_restrict_unprivileged_userns=0
      - run: .ci/run

  default-tests:
    runs-on: ${{ matrix.system }}
    timeout-minutes: 30
    strategy:
      fail-fast: false
      matrix:
        include:
          - { system: ubuntu-24.04, environment: newest, python: "3.14" }
          - { system: ubuntu-24.04, environment: default, python: "3.13" }
          - { system: ubuntu-24.04, environment: lowest, python: "3.11" }
          - { system: macos-15, environment: newest, python: "3.14" }
          - { system: windows-2025, environment: newest, python: "3.14" }
    steps:
      # Windows' git would change the line ends of the fixtures.
      - run: git config --global core.autocrlf false
      - uses: actions/checkout@v4
        with:
          persist-credentials: false
      - uses: actions/setup-python@v5
        with:
          python-version: ${{ matrix.python }}
      - run: pip install hatch
      - run: hatch run ${{ matrix.environment }}:test -n auto
