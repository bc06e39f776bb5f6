# A release whose image does not exist stalls without harm, and is undone.
#   poolwright simulate -f examples/incidents/pools.yaml -f examples/scenarios/broken-image.yaml
# yaml-language-server: $schema=../../schemas/scenario.json
apiVersion: poolwright.dev/v1alpha1
kind: Scenario
metadata:
  name: broken-image
spec:
  duration: 30m
  events:
    - at: 2m
      rollout: {workload: deployment/web, image: example.com/web:2.0, fault: ImagePull}
    - at: 15m
      undo: {workload: deployment/web}
  expect:
    - minAvailable: {workload: deployment/web, replicas: 3}
    - rolloutCompletes: {workload: deployment/web, within: 1m}
---
apiVersion: apps/v1
kind: Deployment
metadata:
  name: web
spec:
  replicas: 3
  strategy:
    rollingUpdate: {maxSurge: 1, maxUnavailable: 0}
  selector:
    matchLabels: {app: web}
  template:
    metadata:
      labels: {app: web}
    spec:
      containers:
        - name: web
          image: example.com/web:1.0
          resources:
            requests: {cpu: 250m, memory: 256Mi}
