# Save as .gitlab-ci.yml. GITLAB_TOKEN is a project access token with the api scope.
variables:
  GIT_DEPTH: 0 # for the merge base, and to tell which commit is newer

default:
  image: python:3.12
  id_tokens:
    CLOUD_TOKEN: # to log in to your cloud
      aud: $CI_SERVER_URL
  before_script:
    - apt-get update -q && apt-get install -qy jq
    - pip install "$PLANWAVE_PACKAGE"
    - |
      api() { curl -fsSL --header "PRIVATE-TOKEN: $GITLAB_TOKEN" "$CI_API_V4_URL/projects/$CI_PROJECT_ID/$1" "${@:2}"; }
      comment() { [ ! -e comment.md ] || [ -z "$1" ] || api "merge_requests/$1/notes" --data-urlencode body@comment.md --output /dev/null; }
      merged() { api "repository/commits/$1/merge_requests" | jq -r ".[] | select(.state == \"merged\" and .target_branch == \"$CI_DEFAULT_BRANCH\") | $2"; }
    # Log in to your cloud here: to read in `plan`, and to write in the other jobs.
  after_script:
    - |
      if [ "$CI_JOB_STATUS" = canceled ]; then
        for own in stacks/.planwave/rollouts/[0-9]*/; do
          [ ! -d "$own" ] || planwave cancel "$(basename "$own")" --fleet stacks
        done
      fi

plan:
  rules:
    # A fork's merge request gets no credentials. Its plans get a second look after the merge.
    - if: $CI_PIPELINE_SOURCE == "merge_request_event" && $CI_MERGE_REQUEST_SOURCE_PROJECT_ID == $CI_MERGE_REQUEST_PROJECT_ID
  interruptible: true
  variables:
    BASE: $CI_MERGE_REQUEST_DIFF_BASE_SHA
  script:
    - planwave plan stacks --since "$BASE" --no-lock --report review.json --report comment.md || status=$?
    - comment "$CI_MERGE_REQUEST_IID"
    - exit "${status:-0}"
  artifacts:
    paths: [review.json]

.apply:
  # Not a deployment, which "Prevent outdated deployment jobs" would block. Each job applies the branch as it is now.
  environment: {name: production, action: prepare}
  resource_group: apply
  script:
    - planwave apply stacks --changed --approve-from reviews --report applied.json --report comment.md || status=$?
    - comment "$(merged "$(git rev-parse HEAD)" .iid | sed -n 1p)"

apply:
  extends: .apply
  rules:
    - if: $CI_COMMIT_BRANCH == $CI_DEFAULT_BRANCH
  script:
    - git fetch origin "$CI_DEFAULT_BRANCH"
    - git checkout --detach FETCH_HEAD
    - |
      mkdir reviews
      for commit in $(git rev-list --first-parent --max-count 30 HEAD); do
        merged "$commit" 'select(.source_project_id == .target_project_id) | .iid'
      done | sort -u | while read -r number; do
        # Nobody reads the plans of a merge train.
        pipeline=$(api "merge_requests/$number/pipelines" | jq -r 'map(select(.ref | test("^refs/merge-requests/.*/(head|merge)$")))[0] | select(.status == "success") | .id')
        job=${pipeline:+$(api "pipelines/$pipeline/jobs" | jq -r '.[] | select(.name == "plan") | .id')}
        if [ -z "$job" ] || ! api "jobs/$job/artifacts/review.json" --output "reviews/$number.json"; then
          echo "There is no review of !$number."
        fi
      done
    - !reference [.apply, script]
    - cp applied.json reviews/
    - |
      if jq -e '(.checks | all(.passed)) and (.workspaces | any(.awaits_review) and all(.outcome != "failed" and .outcome != "unknown"))' applied.json; then
        exit 75
      fi
    - exit "${status:-0}"
  allow_failure:
    exit_codes: [75] # some plans await a second look
  artifacts:
    when: always
    paths: [reviews]

# Start this job once you have read the comment that `apply` left. If it holds further plans, run the pipeline again.
second-look:
  extends: .apply
  needs: [apply]
  rules:
    - if: $CI_COMMIT_BRANCH == $CI_DEFAULT_BRANCH
      when: manual
      allow_failure: true
  script:
    - git fetch origin "$CI_DEFAULT_BRANCH"
    - git checkout --detach FETCH_HEAD
    - !reference [.apply, script]
    - exit "${status:-0}"
