# Save as .github/workflows/promote.yml, and delete apply.yml.
name: promote

on:
  push:
    branches: [main]
  schedule:
    - cron: "0 * * * *"
  workflow_dispatch:

permissions:
  contents: read
  id-token: write # to log in to your cloud

concurrency:
  group: apply
  cancel-in-progress: false

env:
  PLANWAVE_PACKAGE: ${{ vars.PLANWAVE_PACKAGE }}
  PLANWAVE_RECORD: ${{ vars.PLANWAVE_RECORD }}

jobs:
  promote:
    runs-on: ubuntu-latest
    environment: production
    steps:
      - uses: actions/checkout@v4
        with:
          ref: main # as it is now, also when an old job is run again
          fetch-depth: 0 # later waves take older commits
      - uses: actions/setup-python@v5
        with:
          python-version: "3.12"
      - name: Install planwave
        run: pip install "$PLANWAVE_PACKAGE"
      # Log in to your cloud here, with a role that can write.
      - name: Promote
        run: exec planwave promote stacks --auto-approve
      - name: End this job's runs
        if: ${{ cancelled() }}
        run: |
          for own in stacks/.planwave/rollouts/[0-9]*/; do
            [ ! -d "$own" ] || planwave cancel "$(basename "$own")" --fleet stacks
          done
