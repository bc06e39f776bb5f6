# A pool is rolled to a new version of Kubernetes while the API keeps answering.
#   poolwright simulate -f examples/incidents/pools.yaml -f examples/incidents/api.yaml -f examples/scenarios/pool-upgrade.yaml
# yaml-language-server: $schema=../../schemas/scenario.json
apiVersion: poolwright.dev/v1alpha1
kind: Scenario
metadata:
  name: pool-upgrade
spec:
  duration: 1h
  events:
    - at: 0s
      scale: {workload: deployment/incident-api, replicas: 56}
    - at: 5m
      pool:
        name: general-1
        set:
          version: 1.35.0
          upgradePolicy: {maxSurge: 1, maxUnavailable: 0}
  expect:
    - rollCompletes: general-1
    - minAvailable: {workload: deployment/incident-api, replicas: 2}
