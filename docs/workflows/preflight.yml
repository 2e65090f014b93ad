# A night without a device. It installs the latest ONNX Runtime and plug-in, and fails on an alarm.
# To accept an alarm, start it by hand with `accept`.
name: preflight
on:
  schedule:
    - cron: "0 2 * * *" # UTC
  workflow_dispatch:
    inputs:
      accept:
        description: Make the last night the standard
        type: boolean
permissions:
  contents: read
concurrency: preflight
jobs:
  sweep:
    runs-on: ubuntu-24.04
    timeout-minutes: 90
    steps:
      - uses: actions/checkout@v4
      - uses: actions/setup-python@v5
        with:
          python-version: "3.12"
      - run: pip install "./tools/sweep[qnn]" # wherever your copy of sweep lies
      - uses: actions/cache/restore@v4
        with:
          path: results # the standards and the earlier nights
          key: sweep-${{ github.run_id }}-${{ github.run_attempt }}
          restore-keys: sweep-
      - if: ${{ inputs.accept }}
        run: sweep accept
      - shell: bash # with pipefail, so that an alarm fails the step
        run: |
          sweep nightly --catalog catalog/mine.toml --target qnn_npu --budget 1h --keep-days 2 |
            tee -a "$GITHUB_STEP_SUMMARY"
      - uses: actions/cache/save@v4
        if: ${{ !cancelled() }} # also after an alarm
        with:
          path: results
          key: sweep-${{ github.run_id }}-${{ github.run_attempt }}
