# For .github/workflows/. Each night the tests meet the live services, and the cassettes are checked for staleness.
name: nightly
on:
  schedule:
    - cron: "17 3 * * *"
  workflow_dispatch:
permissions:
  contents: read

jobs:
  live:
    runs-on: ubuntu-latest
    steps:
      - uses: actions/checkout@v4
      - run: cargo install --locked chaintape
      - name: Run the tests live
        run: chaintape test --mode live --retry 1 --markdown "$GITHUB_STEP_SUMMARY"
        env:
          RPC_URL: ${{ secrets.RPC_URL }}
          ETHERSCAN_API_KEY: ${{ secrets.ETHERSCAN_API_KEY }}
          HELIUS_API_KEY: ${{ secrets.HELIUS_API_KEY }}
      - name: Ask the node again for what its cassettes hold
        if: ${{ !cancelled() }}
        run: |
          status=0
          for cassette in fixtures/*.vcr.json; do
            chaintape vcr check --cassette "$cassette" || status=1
          done
          exit "$status"
        env:
          RPC_URL: ${{ secrets.RPC_URL }}
