name: test

on:
  push:
    branches: [main]
  pull_request:
  schedule:
    # For advisories, which appear without a commit.
    - cron: "17 4 * * 1"

permissions:
  contents: read

concurrency:
  group: ${{ github.workflow }}-${{ github.ref }}
  cancel-in-progress: true

env:
  RUSTUP_TOOLCHAIN: "1.95"
  CARGO_INCREMENTAL: "0"

jobs:
  test:
    if: github.event_name != 'schedule'
    runs-on: ubuntu-24.04
    timeout-minutes: 90
    steps:
      - uses: actions/checkout@v4
      - uses: actions/setup-python@v5
        with:
          python-version: "3.11"
      - uses: mamba-org/setup-micromamba@v2
      - uses: helm/kind-action@v1
        with:
          install_only: true
      - name: Prepare the runner
        run: |
          rustup toolchain install "$RUSTUP_TOOLCHAIN" --profile minimal --component clippy,rustfmt
          sudo sysctl kernel.apparmor_restrict_unprivileged_userns=0
          # Two Rust builds and four Kubernetes nodes need the room.
          sudo rm -rf /usr/local/lib/android /usr/share/dotnet
          mkdir -p .cache/bin
          ln -s "$(command -v google-chrome)" .cache/bin/chromium
      # Memory cgroups and power cuts need root.
      - name: Run every test, those of Kubernetes on kind
        run: sudo --preserve-env env "PATH=$PATH" "HOME=$HOME" WARREN_E2E_BACKEND=kind make test

  advisories:
    runs-on: ubuntu-24.04
    timeout-minutes: 15
    steps:
      - uses: actions/checkout@v4
      - uses: mamba-org/setup-micromamba@v2
      - run: rustup toolchain install "$RUSTUP_TOOLCHAIN" --profile minimal
      - run: make advisories
