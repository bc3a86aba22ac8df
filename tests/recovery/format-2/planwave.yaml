rollout:
  check: [test, -e, healthy]
  waves: [{tags: [dev]}, {tags: [prod]}]
workspaces:
  - {name: network, path: network, tags: [dev]}
  - {name: computed, path: computed, tags: [dev], vars: {key: one}}
  - {terragrunt: live/unit, tags: [dev]}
  - {name: queue, path: queue, tags: [dev], depends_on: [network, computed, live/unit]}
  - {name: dns, path: dns, tags: [prod]}
