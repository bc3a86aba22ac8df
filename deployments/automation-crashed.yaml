# A flow run whose machine dies stays Running for ever. This marks it Crashed after three missed heartbeats.
# It ends none of the rollout's runs: they stay for a retry or `planwave resume`, until `cleanup` finds them old enough.
#
#   prefect automation create --from-file deployments/automation-crashed.yaml

name: planwave - mark silent runs Crashed
trigger:
  type: event
  posture: Proactive
  match:
    prefect.resource.id: prefect.flow-run.*
  match_related:
    prefect.resource.role: flow
    # Add the --name of any `planwave serve`.
    prefect.resource.name: [planwave, planwave-cleanup]
  for_each: [prefect.resource.id]
  after: [prefect.flow-run.heartbeat]
  expect:
    - prefect.flow-run.heartbeat
    - prefect.flow-run.Completed
    - prefect.flow-run.Failed
    - prefect.flow-run.Cancelled
    - prefect.flow-run.Skipped
    - prefect.flow-run.Crashed
    - prefect.flow-run.AwaitingRetry
  threshold: 1
  within: 100
actions:
  - type: change-flow-run-state
    state: CRASHED
    message: Its heartbeats stopped. Retry this run, or use `planwave resume`.
