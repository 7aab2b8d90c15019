# The project's own checks. All that they need is set up by .ci/run, which expects to be root on Debian.
name: Push

on:
  push:
    branches: [main]
  pull_request:

permissions:
  contents: read

concurrency:
  group: push-${{ github.ref }}
  cancel-in-progress: ${{ github.event_name == 'pull_request' }}

jobs:
  check:
    name: Lint and test
    runs-on: ubuntu-24.04
    timeout-minutes: 90
    container:
      image: python:3.11-bookworm
      # Some tests start podman's API or mount a small disk, and others kill processes that an init has to reap.
      options: --init --privileged
    steps:
      - uses: actions/checkout@v5
        with:
          persist-credentials: false
      - name: Let git read a checkout that another user owns
        run: git config --global --add safe.directory "$GITHUB_WORKSPACE"
      - name: Install micromamba, for the tools that Debian lacks
        uses: mamba-org/setup-micromamba@v3
        with:
          init-shell: none
      - run: bash .ci/run
        env:
          TORCH_INDEX: https://download.pytorch.org/whl/cpu
