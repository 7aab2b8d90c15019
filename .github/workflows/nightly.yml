# Builds every recipe each night, and compares it with its baseline. docs/nightly.md lists the variables to set.
name: Nightly

on:
  schedule:
    - cron: "17 2 * * *"
  workflow_dispatch:

permissions:
  contents: read

# One run at a time, since each adds to the history that the last one left.
concurrency: nightly

jobs:
  shard:
    name: Shard ${{ matrix.shard }}
    # With a board, the shards take turns on a runner that can reach it.
    runs-on: ${{ vars.BOARD && fromJSON('["self-hosted", "linux", "x64", "coral"]') || 'ubuntu-24.04' }}
    timeout-minutes: 180
    strategy:
      fail-fast: false
      max-parallel: ${{ vars.BOARD && 1 || 20 }}
      matrix:
        shard: [1, 2]
    steps:
      - uses: actions/checkout@v5
        with:
          persist-credentials: false

      # The compiler's licence forbids passing it on, so each job builds the image, and none pushes or caches it.
      - name: Build the image
        run: make image EXTRAS="$(python3 make/needed_extras.py)" TEST_TOOLS=no
        env:
          ACCEPT_COMPILER_LICENCE: ${{ vars.ACCEPT_COMPILER_LICENCE }}
          COMPILER_URL: ${{ vars.COMPILER_URL }}
          COMPILER_SHA256: ${{ vars.COMPILER_SHA256 }}

      # The builds below use its findings, and fail if a faulty form is left in a model. So its own verdict stops nothing.
      - name: Try every form of operator
        run: make selftest CONTAINER=1 ARGS="--out=build/selftest"
        continue-on-error: true
        env:
          BOARD: ${{ vars.BOARD }}

      - uses: actions/upload-artifact@v6
        with:
          name: selftest-${{ matrix.shard }}
          path: build/selftest
          overwrite: true
          retention-days: 90

      - name: Build and compare the models
        run: make nightly CONTAINER=1 ARGS="--require-compiler --jobs=2 --shard=$SHARD $EXTRA_FLAGS"
        env:
          SHARD: ${{ matrix.shard }}/${{ strategy.job-total }}
          BOARD: ${{ vars.BOARD }}
          EXTRA_FLAGS: ${{ vars.NIGHTLY_FLAGS }}

      - uses: actions/upload-artifact@v6
        if: ${{ !cancelled() }}
        with:
          name: shard-${{ matrix.shard }}
          path: build/nightly
          overwrite: true
          retention-days: 7

  merge:
    name: Merge
    needs: shard
    if: ${{ !cancelled() }}
    runs-on: ubuntu-24.04
    timeout-minutes: 30
    env:
      HISTORY: build/nightly/history.jsonl
      HISTORY_KEY: nightly-history-${{ github.run_id }}-${{ github.run_attempt }}
    steps:
      - uses: actions/checkout@v5
        with:
          persist-credentials: false

      - uses: actions/download-artifact@v7
        with:
          pattern: shard-*
          path: build/shards

      - name: Restore the history
        uses: actions/cache/restore@v5
        with:
          path: ${{ env.HISTORY }}
          key: ${{ env.HISTORY_KEY }}
          restore-keys: nightly-history-

      - name: Merge the shards
        run: make nightly CONTAINER=1 WITHOUT_COMPILER=yes EXTRAS=none TEST_TOOLS=no ARGS="--merge=build/shards"

      - name: Show the summary
        if: ${{ !cancelled() && hashFiles('build/nightly/summary.md') }}
        run: cat build/nightly/summary.md >> "$GITHUB_STEP_SUMMARY"

      - name: Keep the history
        if: ${{ !cancelled() && hashFiles(env.HISTORY) }}
        uses: actions/cache/save@v5
        with:
          path: ${{ env.HISTORY }}
          key: ${{ env.HISTORY_KEY }}

      - name: Keep the reports, and a copy of the history
        if: ${{ !cancelled() }}
        uses: actions/upload-artifact@v6
        with:
          name: nightly
          path: build/nightly
          overwrite: true
          retention-days: 90
