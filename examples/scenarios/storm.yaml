# A storm hits the city, and reports come in twenty times as fast.
#   poolwright simulate -f examples/incidents -f examples/scenarios/storm.yaml
# yaml-language-server: $schema=../../schemas/scenario.json
apiVersion: poolwright.dev/v1alpha1
kind: Scenario
metadata:
  name: storm
spec:
  duration: 90m
  events:
    - at: 0s
      load: {workload: deployment/incident-api, to: 500m}
    - at: 10m
      load: {workload: deployment/incident-api, to: 10, over: 5m}
    - at: 50m
      load: {workload: deployment/incident-api, to: 500m, over: 10m}
  expect:
    - minAvailable: {workload: deployment/incident-api, replicas: 2}
    - maxPendingTime: {time: 3m}
    - maxCost: 1.00
---
apiVersion: autoscaling/v2
kind: HorizontalPodAutoscaler
metadata:
  name: incident-api
spec:
  scaleTargetRef: {apiVersion: apps/v1, kind: Deployment, name: incident-api}
  minReplicas: 4
  maxReplicas: 60
  metrics:
    - type: Resource
      resource:
        name: cpu
        target: {type: Utilization, averageUtilization: 70}
