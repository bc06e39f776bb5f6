# An HPA with its own pace follows a morning of load from a CSV.
#   poolwright simulate -f examples/incidents/pools.yaml -f examples/incidents/api.yaml -f examples/scenarios/hpa.yaml
# yaml-language-server: $schema=../../schemas/scenario.json
apiVersion: poolwright.dev/v1alpha1
kind: Scenario
metadata:
  name: hpa
spec:
  duration: 1h
  events:
    - at: 0s
      load:
        workload: deployment/incident-api
        csv: {file: morning.csv, column: cores}
  expect:
    - minAvailable: {workload: deployment/incident-api, replicas: 3}
---
apiVersion: autoscaling/v2
kind: HorizontalPodAutoscaler
metadata:
  name: incident-api
spec:
  scaleTargetRef: {apiVersion: apps/v1, kind: Deployment, name: incident-api}
  minReplicas: 3
  maxReplicas: 6
  metrics:
    - type: Resource
      resource:
        name: cpu
        target: {type: Utilization, averageUtilization: 70}
  behavior:
    scaleUp:
      selectPolicy: Max
      policies:
        - {type: Percent, value: 100, periodSeconds: 60}
        - {type: Pods, value: 2, periodSeconds: 60}
    scaleDown:
      stabilizationWindowSeconds: 300
      policies:
        - {type: Percent, value: 25, periodSeconds: 60}
