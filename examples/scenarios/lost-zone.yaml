# One of the two zones goes dark for half an hour.
#   poolwright simulate -f examples/incidents/pools.yaml -f examples/incidents/api.yaml -f examples/scenarios/lost-zone.yaml
# yaml-language-server: $schema=../../schemas/scenario.json
apiVersion: poolwright.dev/v1alpha1
kind: Scenario
metadata:
  name: lost-zone
spec:
  duration: 1h
  events:
    - at: 0s
      scale: {workload: deployment/incident-api, replicas: 24}
    - at: 5m
      loseZone: {zone: fr-par-1, for: 30m}
  expect:
    - minAvailable: {workload: deployment/incident-api, replicas: 2}
    - maxPendingTime: {time: 3m}
