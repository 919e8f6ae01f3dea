name: CI

on:
  pull_request:
  push:
    branches: [main]
  workflow_call:

permissions:
  contents: read

concurrency:
  group: ci-${{ github.ref }}
  cancel-in-progress: ${{ github.event_name == 'pull_request' }}

jobs:
  test:
    runs-on: ubuntu-24.04
    timeout-minutes: 60
    # The lab needs root on Debian. Its nodes make namespaces and control groups, and keep
    # their images under /tmp, which must not itself be an overlay.
    container:
      image: rust:1.95-bookworm
      options: --privileged --cgroupns host --init --shm-size 1g --volume /tmp
    steps:
      - uses: actions/checkout@v5
        with: {persist-credentials: false}
      - uses: mamba-org/setup-micromamba@v2
        with: {init-shell: none, micromamba-binary-path: /usr/local/bin/micromamba}
      - run: rustup component add clippy rustfmt
      # The checkout belongs to the runner's user.
      - run: git config --global --add safe.directory "$GITHUB_WORKSPACE"
      - run: bash .ci/run

  # .ci/run has this test too. Here it gets the runner and the tools that publish a release.
  release-scripts:
    runs-on: ubuntu-24.04
    timeout-minutes: 20
    steps:
      - uses: actions/checkout@v5
        with: {persist-credentials: false}
      - uses: ./.github/actions/tools
      - run: sudo --preserve-env env "PATH=$PATH" tests/scripts/release

  # Also the only build of the Dockerfile with its default builder.
  demo:
    runs-on: ubuntu-24.04
    timeout-minutes: 30
    steps:
      - uses: actions/checkout@v5
        with: {persist-credentials: false}
      - run: deploy/demo --on kind
      - run: deploy/demo exec wakegate status --namespace demo
      - run: deploy/demo down
