name: CI

on:
  push:
    branches: [main]
  pull_request:

permissions:
  contents: read

env:
  CARGO_INCREMENTAL: 0

jobs:
  # The runners have no GPU: Linux uses lavapipe, macOS a virtual Metal device, and Windows WARP.
  test:
    strategy:
      fail-fast: false
      matrix:
        os: [ubuntu-latest, macos-latest, windows-latest]
    runs-on: ${{ matrix.os }}
    timeout-minutes: 60
    defaults:
      run:
        shell: bash
    steps:
      - uses: actions/checkout@v4
      - run: scripts/setup
      - run: cargo run --locked --all-features -- selftest
      - run: scripts/test --locked --no-fail-fast
      - run: cargo check --locked --manifest-path examples/pictures/Cargo.toml --all-targets

  checks:
    strategy:
      fail-fast: false
      matrix:
        script: [lint, pictures, portability, cross, long vulkan, long bevy, long cubecl, package]
    runs-on: ubuntu-latest
    timeout-minutes: 60
    steps:
      - uses: actions/checkout@v4
      - uses: mamba-org/setup-micromamba@v2
      # The record of the interface is read from rustdoc's pages, which change with its version.
      - run: rustup default 1.95.0 && rustup component add clippy rustfmt
      - run: scripts/setup
      - run: .ci/${{ matrix.script }}
