# Short waits, so that you can watch a repair. In production keep the defaults of 15m, 30m and 2m.
apiVersion: poolwright.dev/v1alpha1
kind: NodePool
metadata:
  name: web
spec:
  provider: virtual
  nodeType: POP2-2C-8G
  zone: fr-par-1
  size: 3
  version: 1.34.3
  autohealing: true
  healingPolicy:
    rebootAfter: 10s
    replaceAfter: 30s
    healthyAfter: 5s
    conditions:
      - {type: KernelDeadlock, status: "True"}
  upgradePolicy: {maxUnavailable: 0, maxSurge: 1}
  maxTerminationGracePeriod: 1m
