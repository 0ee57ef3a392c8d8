name: Nightly

on:
  schedule:
    - cron: "17 3 * * *"
  workflow_dispatch:
    inputs:
      rev:
        description: The revision of RETURNN to guard
        default: HEAD

permissions:
  contents: read

jobs:
  guard:
    runs-on: ubuntu-latest
    timeout-minutes: 120
    steps:
      - uses: actions/checkout@v6
      - uses: ./
        with:
          rev: ${{ inputs.rev || 'HEAD' }}
          arguments: --values
