# Two general pools, one in each zone, and a memory pool that is empty between reports.
# `provider: virtual` is the sandbox's. `plan` and `fit` need no provider.
apiVersion: poolwright.dev/v1alpha1
kind: NodePool
metadata:
  name: general-1
spec:
  provider: virtual
  nodeType: POP2-4C-16G
  zone: fr-par-1
  autoscaling: true
  minSize: 1
  maxSize: 4
---
apiVersion: poolwright.dev/v1alpha1
kind: NodePool
metadata:
  name: general-2
spec:
  provider: virtual
  nodeType: POP2-4C-16G
  zone: fr-par-2
  autoscaling: true
  minSize: 1
  maxSize: 4
---
apiVersion: poolwright.dev/v1alpha1
kind: NodePool
metadata:
  name: memory
spec:
  provider: virtual
  nodeType: POP2-HM-8C-64G
  zone: fr-par-1
  autoscaling: true
  minSize: 0
  maxSize: 3
  # The label draws the report here, and the taint keeps everything else away.
  labels:
    example.com/profile: memory
  taints:
    - key: example.com/profile
      value: memory
      effect: NoSchedule
