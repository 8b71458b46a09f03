# For .github/workflows/. Three jobs replay the committed cassettes, so a pull request needs no secret and no node.
name: tests
on: [push, pull_request]
permissions:
  contents: read

jobs:
  test:
    runs-on: ubuntu-latest
    strategy:
      fail-fast: false
      matrix:
        job: [1, 2, 3]
    steps:
      - uses: actions/checkout@v4
      - run: cargo install --locked chaintape
      - run: chaintape test --job ${{ matrix.job }}/3 --allow-empty --json > job-${{ matrix.job }}.json
      - uses: actions/upload-artifact@v4
        if: ${{ !cancelled() }}
        with:
          name: job-${{ matrix.job }}
          path: job-${{ matrix.job }}.json
          overwrite: true

  # Require this one: only it sees a missing job, and the whole of a split backtest.
  report:
    needs: test
    if: ${{ !cancelled() }}
    runs-on: ubuntu-latest
    steps:
      - run: cargo install --locked chaintape
      - uses: actions/download-artifact@v4
        with:
          pattern: job-*
          merge-multiple: true
      - run: chaintape report job-*.json --markdown "$GITHUB_STEP_SUMMARY" --html report.html
      - uses: actions/upload-artifact@v4
        if: ${{ !cancelled() }}
        with:
          name: report
          path: report.html
          overwrite: true
