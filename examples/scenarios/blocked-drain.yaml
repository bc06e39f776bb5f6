# A budget of 100% lets no node be drained. This one fails on purpose, with exit status 1.
#   poolwright simulate -f examples/incidents/pools.yaml -f examples/incidents/api.yaml -f examples/scenarios/blocked-drain.yaml
# yaml-language-server: $schema=../../schemas/scenario.json
apiVersion: poolwright.dev/v1alpha1
kind: Scenario
metadata:
  name: blocked-drain
spec:
  duration: 20m
  events:
    - at: 1m
      apply:
        objects:
          - apiVersion: policy/v1
            kind: PodDisruptionBudget
            metadata: {name: incident-api}
            spec:
              minAvailable: 100%
              selector:
                matchLabels: {app: incident-api}
    - at: 2m
      drain: {pool: general-1, count: 1, timeout: 10m}
  expect:
    - drainsComplete: true
