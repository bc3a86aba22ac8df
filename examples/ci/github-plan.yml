# Save as .github/workflows/plan.yml.
name: plan

on:
  pull_request:
  merge_group: # only a required check: nobody reads its plans, so they approve nothing

permissions:
  contents: read
  id-token: write # to log in to your cloud
  pull-requests: write

concurrency:
  group: plan-${{ github.ref }}
  cancel-in-progress: true

jobs:
  plan:
    # A fork's pull request gets no credentials. Its plans get a second look after the merge.
    if: ${{ github.event_name == 'merge_group' || github.event.pull_request.head.repo.full_name == github.repository }}
    runs-on: ubuntu-latest
    env:
      BASE: ${{ github.event.merge_group.base_sha || format('origin/{0}', github.base_ref) }}
      PLANWAVE_PACKAGE: ${{ vars.PLANWAVE_PACKAGE }}
      PLANWAVE_RECORD: ${{ vars.PLANWAVE_RECORD }}
    steps:
      - uses: actions/checkout@v4
        with:
          fetch-depth: 0 # --since needs the merge base
      - uses: actions/setup-python@v5
        with:
          python-version: "3.12"
      - name: Install planwave
        run: pip install "$PLANWAVE_PACKAGE"
      # Log in to your cloud here, with a role that can only read.
      - name: Plan
        run: exec planwave plan stacks --since "$BASE" --no-lock --report review.json --report comment.md
      - name: Comment
        if: ${{ !cancelled() && github.event_name == 'pull_request' && hashFiles('comment.md') != '' }}
        env:
          GH_TOKEN: ${{ github.token }}
          NUMBER: ${{ github.event.pull_request.number }}
        run: gh pr comment "$NUMBER" --body-file comment.md
      - uses: actions/upload-artifact@v4
        with:
          name: review
          path: review.json
          if-no-files-found: error
      - name: End this job's runs
        if: ${{ cancelled() }}
        run: |
          for own in stacks/.planwave/rollouts/[0-9]*/; do
            [ ! -d "$own" ] || planwave cancel "$(basename "$own")" --fleet stacks
          done
