---
apiVersion: scheduling.k8s.io/v1
kind: PriorityClass
metadata: {name: poolwright}
value: 1000000000
description: A full cluster cannot grow unless Poolwright runs.
---
# A share of the API server of its own: it neither starves others nor is starved.
apiVersion: flowcontrol.apiserver.k8s.io/v1
kind: PriorityLevelConfiguration
metadata: {name: poolwright}
spec:
  type: Limited
  limited:
    nominalConcurrencyShares: 20
    lendablePercent: 50
    limitResponse: {type: Queue, queuing: {queues: 16, handSize: 4, queueLengthLimit: 100}}
---
# The Lease must not queue behind the operator's own work.
apiVersion: flowcontrol.apiserver.k8s.io/v1
kind: FlowSchema
metadata: {name: poolwright-leader}
spec:
  priorityLevelConfiguration: {name: leader-election}
  matchingPrecedence: 250
  distinguisherMethod: {type: ByUser}
  rules:
    - subjects: [{kind: ServiceAccount, serviceAccount: {name: poolwright, namespace: {{ toJson .Release.Namespace }}}}]
      resourceRules:
        - {apiGroups: [coordination.k8s.io], resources: [leases], verbs: ["*"], namespaces: [{{ toJson .Release.Namespace }}]}
---
apiVersion: flowcontrol.apiserver.k8s.io/v1
kind: FlowSchema
metadata: {name: poolwright}
spec:
  priorityLevelConfiguration: {name: poolwright}
  matchingPrecedence: 850
  distinguisherMethod: {type: ByNamespace}
  rules:
    - subjects: [{kind: ServiceAccount, serviceAccount: {name: poolwright, namespace: {{ toJson .Release.Namespace }}}}]
      resourceRules: [{apiGroups: ["*"], resources: ["*"], verbs: ["*"], namespaces: ["*"], clusterScope: true}]
