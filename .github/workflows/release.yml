# A tag such as v0.1.0 becomes a draft release, with each platform's archive, wheel and npm package, and their
# checksums. Nothing goes to PyPI or npm from here.
name: release

on:
  push:
    tags: ["v[0-9]+.*"]

permissions:
  contents: read

jobs:
  test:
    runs-on: ubuntu-24.04
    strategy:
      matrix:
        postgres: [15, 18]
    env:
      PARTYWALL_POSTGRES_VERSION: ${{ matrix.postgres }}
    steps:
      - uses: actions/checkout@v7
        with:
          persist-credentials: false
      - run: rustup update stable
      - name: Put conda within reach
        run: echo "$CONDA/condabin" >> "$GITHUB_PATH"
      - run: .ci/run
      - name: Check the advisories
        run: source scripts/install.sh && use_tools && cargo deny --locked check advisories

  install:
    runs-on: ubuntu-24.04
    steps:
      - uses: actions/checkout@v7
        with:
          persist-credentials: false
          fetch-depth: 0
      - run: rustup update stable
      - name: The tag is the version
        run: test "$(cargo pkgid | sed 's/.*[#@]/v/')" = "$GITHUB_REF_NAME"
      - run: scripts/try-install package --debug

  build:
    strategy:
      matrix:
        runner: [ubuntu-24.04, ubuntu-24.04-arm]
    runs-on: ${{ matrix.runner }}
    # A binary can need a C library as new as the one that it was built with, and the runner's is too new for many.
    container: rust:1.95-bookworm
    steps:
      - uses: actions/checkout@v7
        with:
          persist-credentials: false
      - name: Install Python, and a PostgreSQL for the trial
        run: apt-get update && apt-get install --yes --no-install-recommends python3 postgresql
      - run: scripts/archive
      - run: scripts/package.py target/dist/partywall target/packages
      - name: It needs no newer glibc than the manual says
        run: ls target/packages/*-manylinux_2_34_*.whl
      - uses: actions/upload-artifact@v7
        with:
          name: ${{ matrix.runner }}
          path: target/packages
          if-no-files-found: error

  packages:
    needs: build
    strategy:
      matrix:
        runner: [ubuntu-24.04, ubuntu-24.04-arm]
    runs-on: ${{ matrix.runner }}
    steps:
      - uses: actions/checkout@v7
        with:
          persist-credentials: false
      - name: Install a PostgreSQL for the trial, which is downloaded only on x86-64
        if: runner.arch == 'ARM64'
        run: sudo apt-get update && sudo apt-get install --yes postgresql
      - uses: actions/download-artifact@v8
        with:
          name: ${{ matrix.runner }}
          path: target/packages
      - run: scripts/try-packages target/packages

  draft:
    needs: [test, install, packages]
    runs-on: ubuntu-24.04
    permissions:
      contents: write
    steps:
      - uses: actions/checkout@v7
        with:
          persist-credentials: false
      - uses: actions/download-artifact@v8
        with:
          path: artifacts
      - id: gather
        name: Gather the files, and say which sources they were built from
        run: |
          mkdir release
          # One platform at a time, since each has the same npm launcher.
          for platform in artifacts/*; do cp "$platform"/* release; done
          scripts/binary digest >release/SOURCE_DIGEST
          (cd release && sha256sum -- *) >SHA256SUMS
          mv SHA256SUMS release
      - run: gh release create "$GITHUB_REF_NAME" --draft --verify-tag --generate-notes release/*
        env:
          GH_TOKEN: ${{ github.token }}
          GH_REPO: ${{ github.repository }}
