# No pod lands on a node of the pool `web` until its network agent has reported.
apiVersion: readiness.node.x-k8s.io/v1alpha1
kind: NodeReadinessRule
metadata:
  name: network
spec:
  enforcementMode: bootstrap-only
  nodeSelector:
    matchLabels: {poolwright.dev/pool: web}
  conditions:
    - {type: example.com/NetworkReady, requiredStatus: "True"}
  taint: {key: readiness.k8s.io/network-unavailable, effect: NoSchedule}
