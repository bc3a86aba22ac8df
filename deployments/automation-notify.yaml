# Tells people when a rollout needs them. Save a notification block in Prefect's UI (Slack, Teams, email or a
# webhook), put its id below, and then:
#
#   prefect automation create --from-file deployments/automation-notify.yaml

name: planwave - notify
trigger:
  type: event
  posture: Reactive
  match:
    prefect.resource.id: planwave.*
  for_each: [prefect.resource.id]
  expect:
    - planwave.workspace.failed
    - planwave.workspace.needs-attention
    - planwave.rollout.approval-requested
    - planwave.rollout.drift-found
  threshold: 1
  within: 0
actions:
  - type: send-notification
    block_document_id: 00000000-0000-0000-0000-000000000000
    subject: "planwave {{ event.payload.operation }} {{ event.payload.rollout_id }}"
    body: |
      {{ event.payload.summary }}
      {{ event.payload.flow_run_url or "" }}
