# planwave's deployments, for a process work pool named planwave whose workers have planwave installed.
# PLANWAVE_ROOT is the fleet's folder as the workers see it. No run can read a fleet outside it.
#
#   prefect work-pool create planwave --type process
#   PLANWAVE_ROOT=/srv/fleet prefect deploy --all --prefect-file deployments/prefect.yaml

name: planwave

# The flows come from the installed package. To fetch the fleet for each run instead, add a git_clone step
# here, drop PLANWAVE_ROOT below, and set PLANWAVE_HOME to a folder that outlives the clone.
pull: []

definitions:
  common: &common
    tags: [planwave]
    work_pool:
      name: planwave
      job_variables:
        env:
          PLANWAVE_ROOT: "{{ $PLANWAVE_ROOT }}"
          # automation-crashed.yaml counts on this.
          PREFECT_FLOWS_HEARTBEAT_FREQUENCY: "30"
          PREFECT_LOGGING_TO_API_BATCH_INTERVAL: "0.25"

deployments:
  - <<: *common
    name: plan
    entrypoint: flows.deployed.plan

  - <<: *common
    name: apply
    entrypoint: flows.deployed.apply

  - <<: *common
    name: promote
    entrypoint: flows.deployed.promote

  - <<: *common
    name: rollback
    entrypoint: flows.deployed.rollback

  - <<: *common
    name: destroy
    entrypoint: flows.deployed.destroy

  - <<: *common
    name: drift
    entrypoint: flows.deployed.drift
    schedules:
      - slug: nightly
        cron: "0 3 * * *"
        timezone: UTC

  - <<: *common
    name: freeze
    entrypoint: flows.deployed.freeze

  - <<: *common
    name: unfreeze
    entrypoint: flows.deployed.unfreeze

  - <<: *common
    name: cleanup
    entrypoint: flows.deployed.cleanup
    schedules:
      # Ends planwave's own abandoned runs, and no apply. Younger ones stay for `planwave resume`.
      - slug: hourly
        cron: "30 * * * *"
        timezone: UTC
        parameters:
          older_than: 2h
          auto_approve: true
