# New nodes take no pod until their network agent says that it works.
#   poolwright simulate -f examples/incidents/pools.yaml -f examples/incidents/api.yaml -f examples/scenarios/readiness-gate.yaml
# yaml-language-server: $schema=../../schemas/scenario.json
apiVersion: poolwright.dev/v1alpha1
kind: Scenario
metadata:
  name: readiness-gate
spec:
  duration: 15m
  machines:
    - conditions:
        - {type: example.com/NetworkReady, after: 75s}
  events:
    - at: 1m
      scale: {workload: deployment/incident-api, replicas: 40}
  expect:
    - maxPendingTime: {time: 4m}
    - maxHourlyCost: 0.60
---
apiVersion: readiness.node.x-k8s.io/v1alpha1
kind: NodeReadinessRule
metadata:
  name: network
spec:
  enforcementMode: bootstrap-only
  nodeSelector:
    matchExpressions:
      - {key: poolwright.dev/pool, operator: Exists}
  conditions:
    - {type: example.com/NetworkReady, requiredStatus: "True"}
  taint: {key: readiness.k8s.io/network-unavailable, effect: NoSchedule}
