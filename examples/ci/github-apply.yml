# Save as .github/workflows/apply.yml.
name: apply

on:
  push:
    branches: [main]
  workflow_dispatch:

permissions:
  actions: read
  contents: read
  id-token: write # to log in to your cloud
  pull-requests: write

env:
  PLANWAVE_PACKAGE: ${{ vars.PLANWAVE_PACKAGE }}
  PLANWAVE_RECORD: ${{ vars.PLANWAVE_RECORD }}

jobs:
  apply:
    runs-on: ubuntu-latest
    environment: production
    # GitHub keeps only the newest job that waits. It does the work of the others.
    concurrency:
      group: apply
      cancel-in-progress: false
    outputs:
      awaits-review: ${{ steps.report.outputs.awaits-review }}
      number: ${{ steps.report.outputs.number }}
    steps:
      - uses: actions/checkout@v4
        with:
          ref: main # as it is now, also when an old job is run again
          fetch-depth: 0
      - uses: actions/setup-python@v5
        with:
          python-version: "3.12"
      - name: Install planwave
        run: pip install "$PLANWAVE_PACKAGE"
      - name: Fetch the reviews of the latest merges
        env:
          GH_TOKEN: ${{ github.token }}
        run: |
          mkdir reviews
          # A fork can put anything in its own workflow's artifact.
          ours='.[] | select(.merged_at and .base.ref == "main" and .head.repo.id == .base.repo.id) | .head.sha'
          for commit in $(git rev-list --first-parent --max-count 30 HEAD); do
            gh api "repos/{owner}/{repo}/commits/$commit/pulls" --jq "$ours"
          done | sort -u | while read -r head; do
            run=$(gh run list --workflow plan.yml --event pull_request --commit "$head" --status success --json databaseId --jq '.[0].databaseId // empty')
            if [ -z "$run" ] || ! gh run download "$run" --name review --dir "reviews/$head"; then
              echo "There is no review of $head."
            fi
          done
      # Log in to your cloud here, with a role that can write.
      - name: Apply
        run: exec planwave apply stacks --changed --approve-from reviews --report applied.json --report comment.md
      - name: Comment
        id: report
        if: ${{ !cancelled() && hashFiles('applied.json') != '' }}
        env:
          GH_TOKEN: ${{ github.token }}
        run: |
          cp applied.json reviews/
          cat comment.md >> "$GITHUB_STEP_SUMMARY"
          number=$(gh api "repos/{owner}/{repo}/commits/$(git rev-parse HEAD)/pulls" --jq '.[0].number // empty')
          [ -z "$number" ] || gh pr comment "$number" --body-file comment.md
          echo "number=$number" >> "$GITHUB_OUTPUT"
          echo "awaits-review=$(jq 'any(.workspaces[]; .awaits_review)' applied.json)" >> "$GITHUB_OUTPUT"
      - uses: actions/upload-artifact@v4
        if: ${{ !cancelled() && steps.report.outputs.awaits-review == 'true' }}
        with:
          name: reviews
          path: reviews
          overwrite: true
      - name: End this job's runs
        if: ${{ cancelled() }}
        run: |
          for own in stacks/.planwave/rollouts/[0-9]*/; do
            [ ! -d "$own" ] || planwave cancel "$(basename "$own")" --fleet stacks
          done

  # Give this environment required reviewers. Without them, the held plans are applied unseen.
  # It may wait for days, so it is in no concurrency group: planwave's leases keep it apart from other jobs.
  second-look:
    needs: apply
    if: ${{ !cancelled() && needs.apply.outputs.awaits-review == 'true' }}
    runs-on: ubuntu-latest
    environment: second-look
    permissions:
      actions: write # to start the next round
      contents: read
      id-token: write
      pull-requests: write
    steps:
      - uses: actions/checkout@v4
        with:
          ref: main
          fetch-depth: 0
      - uses: actions/setup-python@v5
        with:
          python-version: "3.12"
      - name: Install planwave
        run: pip install "$PLANWAVE_PACKAGE"
      - uses: actions/download-artifact@v4
        with:
          name: reviews
          path: reviews
      # Log in to your cloud here, with a role that can write.
      - name: Apply
        run: exec planwave apply stacks --changed --approve-from reviews --report applied.json --report comment.md
      - name: Comment, and ask again if the next environment has plans that nobody has seen
        if: ${{ !cancelled() && hashFiles('applied.json') != '' }}
        env:
          GH_TOKEN: ${{ github.token }}
          NUMBER: ${{ needs.apply.outputs.number }}
        run: |
          cat comment.md >> "$GITHUB_STEP_SUMMARY"
          [ -z "$NUMBER" ] || gh pr comment "$NUMBER" --body-file comment.md
          if jq -e 'any(.workspaces[]; .awaits_review)' applied.json; then
            gh workflow run apply.yml
          fi
      - name: End this job's runs
        if: ${{ cancelled() }}
        run: |
          for own in stacks/.planwave/rollouts/[0-9]*/; do
            [ ! -d "$own" ] || planwave cancel "$(basename "$own")" --fleet stacks
          done
