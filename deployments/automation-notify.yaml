# Sends one message for a rollout that needs people, as the fleet file's `notify` does without a server. Save a
# notification block in Prefect's UI (Slack, Teams, email or a webhook), put its id below, and then:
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
    - planwave.rollout.needs-attention
  threshold: 1
  within: 0
actions:
  - type: send-notification
    block_document_id: 00000000-0000-0000-0000-000000000000
    subject: "planwave {{ event.payload.operation }} {{ event.payload.rollout_id }}"
    body: "{{ event.payload.summary }}"
