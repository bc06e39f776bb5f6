---
apiVersion: apiextensions.k8s.io/v1
kind: CustomResourceDefinition
metadata:
  name: nodepools.poolwright.dev
spec:
  group: poolwright.dev
  names:
    categories:
    - poolwright
    kind: NodePool
    plural: nodepools
    shortNames:
    - pwpool
    - pwpools
    singular: nodepool
  scope: Cluster
  versions:
  - additionalPrinterColumns:
    - jsonPath: .spec.nodeType
      name: Type
      type: string
    - jsonPath: .spec.zone
      name: Zone
      type: string
    - jsonPath: .spec.minSize
      name: Min
      type: integer
    - jsonPath: .spec.maxSize
      name: Max
      type: integer
    - jsonPath: .status.target
      name: Target
      type: integer
    - jsonPath: .status.usable
      name: Usable
      type: integer
    - jsonPath: .status.conditions[?(@.type=="Ready")].status
      name: Ready
      type: string
    - jsonPath: .status.conditions[?(@.type=="CanGrow")].reason
      name: Growth
      type: string
    - jsonPath: .status.roll.remaining
      name: To-roll
      type: integer
    - jsonPath: .status.state
      name: State
      type: string
    - jsonPath: .status.hourlyCost
      name: Hourly
      priority: 1
      type: string
    - jsonPath: .status.conditions[?(@.type=="Ready")].message
      name: Message
      priority: 1
      type: string
    - jsonPath: .metadata.creationTimestamp
      name: Age
      type: date
    name: v1alpha1
    schema:
      openAPIV3Schema:
        description: Nodes that are sized, healed and rolled together.
        properties:
          spec:
            description: >-
              Identical nodes in one zone, or with `requirements` the cheapest nodes that
              meet them.
            properties:
              allocatable:
                additionalProperties:
                  pattern: ^\+?([0-9]+(\.[0-9]*)?|\.[0-9]+)([KMGTPE]i|[numkMGTPE]|[eE][+-]?[0-9]+)?$
                  x-kubernetes-int-or-string: true
                description: |-
                  The resources that pods can use on one node. Default: learned from the nodes, or else estimated from the
                  catalogue.
                type: object
              autohealing:
                description: "Whether unhealthy nodes are repaired. Default: false."
                type: boolean
              autoscaling:
                description: "Whether the pool grows and shrinks to fit the pods. Default: false."
                type: boolean
              committed:
                description: On-demand capacity that is paid for already. A flexible pool uses it first.
                items:
                  description: Give either nodes, with a nodeType, or hourlyAmount.
                  properties:
                    hourlyAmount:
                      description: >-
                        How much on-demand capacity a savings plan covers each hour, at on-demand
                        prices.
                      pattern: ^[0-9]+(\.[0-9]+)?$
                      type: string
                    nodeType:
                      description: "The type that is reserved. Default: any."
                      type: string
                    nodes:
                      description: How many machines are reserved.
                      format: int32
                      minimum: 0
                      type: integer
                    zone:
                      description: "The zone that it is reserved in. Default: any."
                      type: string
                  type: object
                type: array
              deletionPolicy:
                description: >-
                  Retain (the default) leaves the nodes running when the pool is deleted. Delete
                  drains and deletes them.
                enum:
                - Retain
                - Delete
                type: string
              disruptionBudget:
                description: >-
                  How many of the pool's nodes may be disrupted at once. The Autoscaler's budget
                  applies too.
                pattern: ^([0-9]+|(100|[0-9]{1,2})%)$
                x-kubernetes-int-or-string: true
              freezes:
                description: >-
                  Periods in which no planned disruption may start. The Autoscaler's freezes
                  apply too.
                items:
                  properties:
                    appliesTo:
                      description: "The activities that the freeze blocks. Default: all of them."
                      items:
                        enum:
                        - ScaleDown
                        - Roll
                        - Taint
                        type: string
                      type: array
                    from:
                      description: "When the freeze begins. Default: it has already begun."
                      format: date-time
                      type: string
                    reason:
                      maxLength: 256
                      type: string
                    until:
                      format: date-time
                      type: string
                  required:
                  - until
                  type: object
                type: array
              healingPolicy:
                description: When an unhealthy node is rebooted or replaced.
                properties:
                  conditions:
                    description: |-
                      Node conditions that make a node unhealthy, besides not being Ready, like {type: KernelDeadlock, status:
                      "True"}.
                    items:
                      description: A node condition that makes the node count as unhealthy, just as NotReady does.
                      properties:
                        status:
                          enum:
                          - "True"
                          - "False"
                          - Unknown
                          type: string
                        type:
                          type: string
                      required:
                      - type
                      - status
                      type: object
                    type: array
                  healthyAfter:
                    description: "How long a node must be healthy for its repair to be over. Default: 2m."
                    maxLength: 32
                    pattern: ^(0|([0-9]+(\.[0-9]+)?(h|m|s|ms))+)$
                    type: string
                  rebootAfter:
                    description: |-
                      How long a node must be unhealthy before it is rebooted, once. A value of replaceAfter or more turns reboots
                      off. Default: 15m.
                    maxLength: 32
                    pattern: ^(0|([0-9]+(\.[0-9]+)?(h|m|s|ms))+)$
                    type: string
                  replaceAfter:
                    description: "How long a node must be unhealthy before it is replaced. Default: 30m."
                    maxLength: 32
                    pattern: ^(0|([0-9]+(\.[0-9]+)?(h|m|s|ms))+)$
                    type: string
                type: object
              hourlyPrice:
                description: "The price of one node for one hour. Default: from the catalogue."
                pattern: ^[0-9]+(\.[0-9]+)?$
                type: string
              labels:
                additionalProperties:
                  type: string
                description: Labels that are kept on every node of the pool.
                type: object
              limits:
                additionalProperties:
                  pattern: ^\+?([0-9]+(\.[0-9]*)?|\.[0-9]+)([KMGTPE]i|[numkMGTPE]|[eE][+-]?[0-9]+)?$
                  x-kubernetes-int-or-string: true
                description: >-
                  The most capacity that all the pool's machines may have together, like cpu,
                  memory or nvidia.com/gpu.
                type: object
              maintenanceWindows:
                description: When planned disruptions may start. The Autoscaler's windows apply too.
                items:
                  properties:
                    appliesTo:
                      description: "The activities that must wait for the window. Default: all of them."
                      items:
                        enum:
                        - ScaleDown
                        - Roll
                        - Taint
                        type: string
                      type: array
                    days:
                      description: "The days on which the window opens. Default: every day."
                      items:
                        enum:
                        - Mon
                        - Tue
                        - Wed
                        - Thu
                        - Fri
                        - Sat
                        - Sun
                        type: string
                      type: array
                    duration:
                      description: How long the window stays open. At most 168h.
                      maxLength: 32
                      pattern: ^(0|([0-9]+(\.[0-9]+)?(h|m|s|ms))+)$
                      type: string
                    start:
                      description: The local time at which the window opens, like "02:00".
                      pattern: ^([01]?[0-9]|2[0-3]):[0-5][0-9]$
                      type: string
                    timeZone:
                      description: An IANA name, like Europe/Paris or UTC.
                      type: string
                  required:
                  - start
                  - duration
                  - timeZone
                  type: object
                type: array
              maxNodeAge:
                description: The age at which a node is replaced.
                maxLength: 32
                pattern: ^(0|([0-9]+(\.[0-9]+)?(h|m|s|ms))+)$
                type: string
              maxSize:
                description: The most nodes under autoscaling.
                format: int32
                maximum: 10000
                minimum: 0
                type: integer
              maxTerminationGracePeriod:
                description: |-
                  How long a node's drain waits before it deletes the remaining pods, ignoring their PodDisruptionBudgets. Never
                  applies to a reboot or a removal for cost. At most 1h. Default: no deadline.
                maxLength: 32
                pattern: ^(0|([0-9]+(\.[0-9]+)?(h|m|s|ms))+)$
                type: string
                x-kubernetes-validations:
                - message: must be at most 1h
                  rule: duration(self) <= duration('1h')
              minSize:
                description: "The fewest nodes under autoscaling. Default: 0."
                format: int32
                maximum: 10000
                minimum: 0
                type: integer
              mode:
                description: >-
                  Manage (the default) adds and removes nodes, ScaleUpOnly only adds them,
                  Observe only reports.
                enum:
                - Manage
                - ScaleUpOnly
                - Observe
                type: string
              nodeType:
                description: The provider's name for the machine type. A change rolls the pool.
                type: string
              placementGroup:
                description: The provider's placement group, or "" for none. A change rolls the pool.
                type: string
              priority:
                description: |-
                  The priority expander tries the pool with the highest priority first. A flexible pool's priority turns that expander on.
                  Default: 0.
                format: int32
                type: integer
              provider:
                description: >-
                  The provider that creates the machines. The operator leaves a pool without a
                  provider alone.
                enum:
                - scaleway
                - aws
                - hetzner
                - clusterapi
                - externalgrpc
                - virtual
                type: string
              providerGroup:
                description: "The provider's name for the group. Default: the pool's name."
                type: string
              providerOptions:
                description: |-
                  Settings that only one provider has.
                  For scaleway: securityGroupId, kubeletArgs, publicIpDisabled, privateNetworkId, userData.
                  For aws: subnets, securityGroups, instanceProfile, imageFamily, imageVersion, images, kubelet, userData, volumes, instanceStore, metadataHopLimit, publicIp, detailedMonitoring, tags, capacityType.
                  For hetzner: image, armImage, userDataKey, networks, firewalls, sshKeys, publicIpv4, publicIpv6, labels.
                  For virtual: bootTime, startupTime, answerTime, stock, soldOut, quota, fault, allocatable, undeclaredTaints, lacks, resourceSlices.
                type: object
                x-kubernetes-preserve-unknown-fields: true
              requirements:
                description: |-
                  Makes the pool flexible: each purchase chooses among the types, zones and capacity types that meet all of these.
                  Unless they say otherwise, machines are amd64 and on-demand. A node that no longer meets them is rolled.
                items:
                  properties:
                    key:
                      description: A label that a machine would have.
                      type: string
                    operator:
                      enum:
                      - In
                      - NotIn
                      - Exists
                      - DoesNotExist
                      - Gt
                      - Lt
                      - Gte
                      - Lte
                      type: string
                    values:
                      description: Gt, Lt, Gte and Lte take one whole number, in quotes.
                      items:
                        type: string
                      type: array
                  required:
                  - key
                  - operator
                  type: object
                type: array
              resourceSlices:
                description: |-
                  The devices that a node offers through DRA, by driver. They let a pool grow for claims before it has had a node.
                  Default: learned from the nodes.
                items:
                  description: The devices of one driver on a node.
                  properties:
                    devices:
                      description: The devices, as in a ResourceSlice.
                      items:
                        properties:
                          allowMultipleAllocations:
                            type: boolean
                          attributes:
                            additionalProperties:
                              description: One of the four fields.
                              properties:
                                bool:
                                  type: boolean
                                int:
                                  format: int64
                                  type: integer
                                string:
                                  type: string
                                version:
                                  type: string
                              type: object
                            type: object
                          capacity:
                            additionalProperties:
                              properties:
                                value:
                                  pattern: ^\+?([0-9]+(\.[0-9]*)?|\.[0-9]+)([KMGTPE]i|[numkMGTPE]|[eE][+-]?[0-9]+)?$
                                  x-kubernetes-int-or-string: true
                              required:
                              - value
                              type: object
                            type: object
                          consumesCounters:
                            description: What a partition takes of the shared counters.
                            items:
                              properties:
                                counterSet:
                                  type: string
                                counters:
                                  additionalProperties:
                                    properties:
                                      value:
                                        pattern: ^\+?([0-9]+(\.[0-9]*)?|\.[0-9]+)([KMGTPE]i|[numkMGTPE]|[eE][+-]?[0-9]+)?$
                                        x-kubernetes-int-or-string: true
                                    required:
                                    - value
                                    type: object
                                  type: object
                              required:
                              - counterSet
                              - counters
                              type: object
                            type: array
                          name:
                            type: string
                        required:
                        - name
                        type: object
                      type: array
                    driver:
                      description: The DRA driver's name.
                      type: string
                    nodeTypes:
                      description: "In a flexible pool, the types that have these devices. Default: all."
                      items:
                        type: string
                      type: array
                    sharedCounters:
                      description: The counters that partitions draw from, as in a ResourceSlice.
                      items:
                        properties:
                          counters:
                            additionalProperties:
                              properties:
                                value:
                                  pattern: ^\+?([0-9]+(\.[0-9]*)?|\.[0-9]+)([KMGTPE]i|[numkMGTPE]|[eE][+-]?[0-9]+)?$
                                  x-kubernetes-int-or-string: true
                              required:
                              - value
                              type: object
                            type: object
                          name:
                            type: string
                        required:
                        - name
                        - counters
                        type: object
                      type: array
                  required:
                  - driver
                  - devices
                  type: object
                type: array
              rootVolume:
                description: The system disk of the nodes. A change rolls the pool.
                properties:
                  size:
                    pattern: ^\+?([0-9]+(\.[0-9]*)?|\.[0-9]+)([KMGTPE]i|[numkMGTPE]|[eE][+-]?[0-9]+)?$
                    x-kubernetes-int-or-string: true
                  type:
                    type: string
                type: object
              scaleDownPolicy:
                description: "Which nodes may be removed to save money: WhenUnneeded (the default), WhenEmpty or Never."
                enum:
                - WhenUnneeded
                - WhenEmpty
                - Never
                type: string
              scaleDownUnneededTime:
                description: "How long a node must be unneeded before it is removed. Default: the Autoscaler's."
                maxLength: 32
                pattern: ^(0|([0-9]+(\.[0-9]+)?(h|m|s|ms))+)$
                type: string
              size:
                description: >-
                  The number of nodes without autoscaling. With autoscaling, only the initial
                  size of a new group.
                format: int32
                maximum: 10000
                minimum: 0
                type: integer
              sizeSchedule:
                description: A different minSize or maxSize at certain times. The first active entry applies.
                items:
                  properties:
                    days:
                      description: "The days on which the period begins. Default: every day."
                      items:
                        enum:
                        - Mon
                        - Tue
                        - Wed
                        - Thu
                        - Fri
                        - Sat
                        - Sun
                        type: string
                      type: array
                    duration:
                      description: How long the period lasts. At most 168h.
                      maxLength: 32
                      pattern: ^(0|([0-9]+(\.[0-9]+)?(h|m|s|ms))+)$
                      type: string
                    maxSize:
                      description: At most the pool's maxSize, which is the default.
                      format: int32
                      minimum: 0
                      type: integer
                    minSize:
                      description: "Default: the pool's minSize, or this entry's maxSize if that is lower."
                      format: int32
                      minimum: 0
                      type: integer
                    start:
                      description: The local time at which the period begins, like "08:00".
                      pattern: ^([01]?[0-9]|2[0-3]):[0-5][0-9]$
                      type: string
                    timeZone:
                      description: An IANA name, like Europe/Paris or UTC.
                      type: string
                  required:
                  - start
                  - duration
                  - timeZone
                  type: object
                type: array
              spot:
                description: A flexible pool's exposure to spot machines.
                properties:
                  diversify:
                    description: "Whether a workload is kept from having all its replicas on one spot offering. Default: true."
                    type: boolean
                  maxShare:
                    description: "The most of the pool's CPU that may be spot, like 70%. Default: 100%."
                    pattern: ^(100|[1-9]?[0-9])%$
                    type: string
                  maxSharePerType:
                    description: "The most of the pool's CPU that may be spot machines of one type. Default: 100%."
                    pattern: ^(100|[1-9]?[0-9])%$
                    type: string
                type: object
              startupTaints:
                description: >-
                  Taints that are set once, when a node is created. The node is not usable until
                  something else removes them.
                items:
                  properties:
                    effect:
                      enum:
                      - NoSchedule
                      - PreferNoSchedule
                      - NoExecute
                      type: string
                    key:
                      type: string
                    value:
                      type: string
                  required:
                  - key
                  - effect
                  type: object
                type: array
              taints:
                description: Taints that are kept on every node of the pool.
                items:
                  properties:
                    effect:
                      enum:
                      - NoSchedule
                      - PreferNoSchedule
                      - NoExecute
                      type: string
                    key:
                      type: string
                    value:
                      type: string
                  required:
                  - key
                  - effect
                  type: object
                type: array
              upgradePolicy:
                description: How a roll replaces nodes.
                properties:
                  maxSurge:
                    description: |-
                      How many replacements may be bought before the old nodes are drained. A percentage is rounded up. The canary is
                      always bought first. Default: 0.
                    pattern: ^([0-9]+|(100|[0-9]{1,2})%)$
                    x-kubernetes-int-or-string: true
                  maxUnavailable:
                    description: "How many nodes may be drained before their replacements exist. A percentage is rounded down. Default: 1."
                    pattern: ^([0-9]+|(100|[0-9]{1,2})%)$
                    x-kubernetes-int-or-string: true
                  onBlocked:
                    description: |-
                      Whether a blocked roll overrides a PodDisruptionBudget. Wait (the default) never does. Force does, after
                      maxTerminationGracePeriod or 15m.
                    enum:
                    - Wait
                    - Force
                    type: string
                type: object
              version:
                description: The Kubernetes version of the nodes. A change rolls the pool.
                type: string
              zone:
                description: The zone of every node.
                type: string
            type: object
            x-kubernetes-validations:
            - message: autoscaling needs maxSize
              rule: "!has(self.autoscaling) || !self.autoscaling || has(self.maxSize)"
            - message: minSize must not be above maxSize
              rule: "!has(self.minSize) || !has(self.maxSize) || self.minSize <= self.maxSize"
            - message: requirements take the place of nodeType, zone and hourlyPrice
              rule: "!has(self.requirements) || !(has(self.nodeType) || has(self.zone) || has(self.hourlyPrice))"
            - message: a placement group holds at most 20 nodes
              rule: "!has(self.placementGroup) || self.placementGroup == '' || (has(self.autoscaling) && self.autoscaling ? !has(self.maxSize) || self.maxSize <= 20 : !has(self.size) || self.size <= 20)"
          status:
            properties:
              apiServerVersion:
                description: The API server version that spec.version was checked against.
                type: string
              arriving:
                description: Machines that have been requested and are not yet usable.
                format: int32
                minimum: 0
                type: integer
              birthmarks:
                description: >-
                  The labels and taints that upcoming nodes may register with, including those
                  since removed from the spec.
                properties:
                  gates:
                    description: The taints of readiness rules.
                    items:
                      properties:
                        effect:
                          enum:
                          - NoSchedule
                          - PreferNoSchedule
                          - NoExecute
                          type: string
                        key:
                          type: string
                      required:
                      - key
                      - effect
                      type: object
                    type: array
                  labels:
                    items:
                      type: string
                    type: array
                  startupTaints:
                    items:
                      properties:
                        effect:
                          enum:
                          - NoSchedule
                          - PreferNoSchedule
                          - NoExecute
                          type: string
                        key:
                          type: string
                      required:
                      - key
                      - effect
                      type: object
                    type: array
                  taints:
                    items:
                      properties:
                        effect:
                          enum:
                          - NoSchedule
                          - PreferNoSchedule
                          - NoExecute
                          type: string
                        key:
                          type: string
                      required:
                      - key
                      - effect
                      type: object
                    type: array
                type: object
              conditions:
                items:
                  properties:
                    lastTransitionTime:
                      format: date-time
                      type: string
                    message:
                      type: string
                    reason:
                      description: A reason code, in CamelCase.
                      type: string
                    status:
                      type: string
                    type:
                      type: string
                  required:
                  - type
                  - status
                  - reason
                  - message
                  - lastTransitionTime
                  type: object
                type: array
              expiryRound:
                description: >-
                  When the latest round of replacing expired nodes began. Newer nodes wait for
                  the next round.
                format: date-time
                type: string
              heldSize:
                description: The size that the pool is kept at, and the inputs that it was derived from.
                properties:
                  flexible:
                    description: Whether the pool had requirements, and so a group for each offering.
                    type: boolean
                  group:
                    description: The provider group that was adopted or created.
                    type: string
                  lowered:
                    description: Whether the pool is above that size because spec.size was lowered.
                    type: boolean
                  minSize:
                    description: The largest minSize, of the spec or its schedule, that has been accepted.
                    format: int32
                    minimum: 0
                    type: integer
                  nodes:
                    description: >-
                      The number of nodes to keep. With autoscaling, a new group's initial size,
                      until that size is reached.
                    format: int32
                    minimum: 0
                    type: integer
                  provider:
                    description: The provider of that group.
                    enum:
                    - scaleway
                    - aws
                    - hetzner
                    - clusterapi
                    - externalgrpc
                    - virtual
                    type: string
                  specSize:
                    description: The last value of spec.size that was seen.
                    format: int32
                    minimum: 0
                    type: integer
                required:
                - group
                type: object
              hourlyCost:
                pattern: ^[0-9]+(\.[0-9]+)?$
                type: string
              learned:
                description: >-
                  The properties observed on the pool's nodes. Scale-up assumes that new nodes
                  will have them too.
                properties:
                  allocatable:
                    additionalProperties:
                      pattern: ^\+?([0-9]+(\.[0-9]*)?|\.[0-9]+)([KMGTPE]i|[numkMGTPE]|[eE][+-]?[0-9]+)?$
                      x-kubernetes-int-or-string: true
                    type: object
                  capacity:
                    additionalProperties:
                      pattern: ^\+?([0-9]+(\.[0-9]*)?|\.[0-9]+)([KMGTPE]i|[numkMGTPE]|[eE][+-]?[0-9]+)?$
                      x-kubernetes-int-or-string: true
                    type: object
                  fingerprint:
                    description: >-
                      Identifies the node type, version, root volume and provider options that these
                      values are valid for.
                    type: string
                  labels:
                    additionalProperties:
                      type: string
                    description: The labels that all of the pool's nodes share.
                    type: object
                  resourceSlices:
                    description: The devices that a node offers through DRA, if they are at most 256.
                    items:
                      description: The devices of one driver on a node.
                      properties:
                        devices:
                          description: The devices, as in a ResourceSlice.
                          items:
                            properties:
                              allowMultipleAllocations:
                                type: boolean
                              attributes:
                                additionalProperties:
                                  description: One of the four fields.
                                  properties:
                                    bool:
                                      type: boolean
                                    int:
                                      format: int64
                                      type: integer
                                    string:
                                      type: string
                                    version:
                                      type: string
                                  type: object
                                type: object
                              capacity:
                                additionalProperties:
                                  properties:
                                    value:
                                      pattern: ^\+?([0-9]+(\.[0-9]*)?|\.[0-9]+)([KMGTPE]i|[numkMGTPE]|[eE][+-]?[0-9]+)?$
                                      x-kubernetes-int-or-string: true
                                  required:
                                  - value
                                  type: object
                                type: object
                              consumesCounters:
                                description: What a partition takes of the shared counters.
                                items:
                                  properties:
                                    counterSet:
                                      type: string
                                    counters:
                                      additionalProperties:
                                        properties:
                                          value:
                                            pattern: ^\+?([0-9]+(\.[0-9]*)?|\.[0-9]+)([KMGTPE]i|[numkMGTPE]|[eE][+-]?[0-9]+)?$
                                            x-kubernetes-int-or-string: true
                                        required:
                                        - value
                                        type: object
                                      type: object
                                  required:
                                  - counterSet
                                  - counters
                                  type: object
                                type: array
                              name:
                                type: string
                            required:
                            - name
                            type: object
                          type: array
                        driver:
                          description: The DRA driver's name.
                          type: string
                        nodeTypes:
                          description: "In a flexible pool, the types that have these devices. Default: all."
                          items:
                            type: string
                          type: array
                        sharedCounters:
                          description: The counters that partitions draw from, as in a ResourceSlice.
                          items:
                            properties:
                              counters:
                                additionalProperties:
                                  properties:
                                    value:
                                      pattern: ^\+?([0-9]+(\.[0-9]*)?|\.[0-9]+)([KMGTPE]i|[numkMGTPE]|[eE][+-]?[0-9]+)?$
                                      x-kubernetes-int-or-string: true
                                  required:
                                  - value
                                  type: object
                                type: object
                              name:
                                type: string
                            required:
                            - name
                            - counters
                            type: object
                          type: array
                      required:
                      - driver
                      - devices
                      type: object
                    type: array
                  volumeLimits:
                    additionalProperties:
                      format: int32
                      minimum: 0
                      type: integer
                    description: How many volumes of each CSI driver a node can attach.
                    type: object
                required:
                - fingerprint
                - allocatable
                - capacity
                - labels
                type: object
              learnedTypes:
                additionalProperties:
                  description: >-
                    The properties observed on the pool's nodes. Scale-up assumes that new nodes
                    will have them too.
                  properties:
                    allocatable:
                      additionalProperties:
                        pattern: ^\+?([0-9]+(\.[0-9]*)?|\.[0-9]+)([KMGTPE]i|[numkMGTPE]|[eE][+-]?[0-9]+)?$
                        x-kubernetes-int-or-string: true
                      type: object
                    capacity:
                      additionalProperties:
                        pattern: ^\+?([0-9]+(\.[0-9]*)?|\.[0-9]+)([KMGTPE]i|[numkMGTPE]|[eE][+-]?[0-9]+)?$
                        x-kubernetes-int-or-string: true
                      type: object
                    fingerprint:
                      description: >-
                        Identifies the node type, version, root volume and provider options that these
                        values are valid for.
                      type: string
                    labels:
                      additionalProperties:
                        type: string
                      description: The labels that all of the pool's nodes share.
                      type: object
                    resourceSlices:
                      description: The devices that a node offers through DRA, if they are at most 256.
                      items:
                        description: The devices of one driver on a node.
                        properties:
                          devices:
                            description: The devices, as in a ResourceSlice.
                            items:
                              properties:
                                allowMultipleAllocations:
                                  type: boolean
                                attributes:
                                  additionalProperties:
                                    description: One of the four fields.
                                    properties:
                                      bool:
                                        type: boolean
                                      int:
                                        format: int64
                                        type: integer
                                      string:
                                        type: string
                                      version:
                                        type: string
                                    type: object
                                  type: object
                                capacity:
                                  additionalProperties:
                                    properties:
                                      value:
                                        pattern: ^\+?([0-9]+(\.[0-9]*)?|\.[0-9]+)([KMGTPE]i|[numkMGTPE]|[eE][+-]?[0-9]+)?$
                                        x-kubernetes-int-or-string: true
                                    required:
                                    - value
                                    type: object
                                  type: object
                                consumesCounters:
                                  description: What a partition takes of the shared counters.
                                  items:
                                    properties:
                                      counterSet:
                                        type: string
                                      counters:
                                        additionalProperties:
                                          properties:
                                            value:
                                              pattern: ^\+?([0-9]+(\.[0-9]*)?|\.[0-9]+)([KMGTPE]i|[numkMGTPE]|[eE][+-]?[0-9]+)?$
                                              x-kubernetes-int-or-string: true
                                          required:
                                          - value
                                          type: object
                                        type: object
                                    required:
                                    - counterSet
                                    - counters
                                    type: object
                                  type: array
                                name:
                                  type: string
                              required:
                              - name
                              type: object
                            type: array
                          driver:
                            description: The DRA driver's name.
                            type: string
                          nodeTypes:
                            description: "In a flexible pool, the types that have these devices. Default: all."
                            items:
                              type: string
                            type: array
                          sharedCounters:
                            description: The counters that partitions draw from, as in a ResourceSlice.
                            items:
                              properties:
                                counters:
                                  additionalProperties:
                                    properties:
                                      value:
                                        pattern: ^\+?([0-9]+(\.[0-9]*)?|\.[0-9]+)([KMGTPE]i|[numkMGTPE]|[eE][+-]?[0-9]+)?$
                                        x-kubernetes-int-or-string: true
                                    required:
                                    - value
                                    type: object
                                  type: object
                                name:
                                  type: string
                              required:
                              - name
                              - counters
                              type: object
                            type: array
                        required:
                        - driver
                        - devices
                        type: object
                      type: array
                    volumeLimits:
                      additionalProperties:
                        format: int32
                        minimum: 0
                        type: integer
                      description: How many volumes of each CSI driver a node can attach.
                      type: object
                  required:
                  - fingerprint
                  - allocatable
                  - capacity
                  - labels
                  type: object
                description: "By node type: what a flexible pool's nodes have shown."
                type: object
              leaving:
                description: Nodes that are being drained or deleted.
                format: int32
                minimum: 0
                type: integer
              nodes:
                description: Nodes that are registered.
                format: int32
                minimum: 0
                type: integer
              observedGeneration:
                format: int64
                type: integer
              offer:
                description: The provider's description of a new node.
                properties:
                  allocatable:
                    additionalProperties:
                      pattern: ^\+?([0-9]+(\.[0-9]*)?|\.[0-9]+)([KMGTPE]i|[numkMGTPE]|[eE][+-]?[0-9]+)?$
                      x-kubernetes-int-or-string: true
                    description: Resources that are not listed are estimated from the capacity.
                    type: object
                  capacity:
                    additionalProperties:
                      pattern: ^\+?([0-9]+(\.[0-9]*)?|\.[0-9]+)([KMGTPE]i|[numkMGTPE]|[eE][+-]?[0-9]+)?$
                      x-kubernetes-int-or-string: true
                    type: object
                  hourlyPrice:
                    pattern: ^[0-9]+(\.[0-9]+)?$
                    type: string
                  labels:
                    additionalProperties:
                      type: string
                    type: object
                  nodeType:
                    type: string
                  taints:
                    items:
                      properties:
                        effect:
                          enum:
                          - NoSchedule
                          - PreferNoSchedule
                          - NoExecute
                          type: string
                        key:
                          type: string
                        timeAdded:
                          description: Kept so that writing a node's taints back leaves other people's as they were.
                          format: date-time
                          type: string
                        value:
                          type: string
                      required:
                      - key
                      - effect
                      type: object
                    type: array
                  volumeLimits:
                    additionalProperties:
                      format: int32
                      minimum: 0
                      type: integer
                    description: How many volumes of each CSI driver a node can attach.
                    type: object
                type: object
              offerings:
                description: >-
                  A flexible pool's offerings in use. An offering is listed before a machine of
                  it is ordered.
                items:
                  description: An offering that a flexible pool has machines of, or has lately ordered.
                  properties:
                    capacityType:
                      enum:
                      - on-demand
                      - spot
                      type: string
                    group:
                      type: string
                    hourlyPrice:
                      description: The price of one node.
                      pattern: ^[0-9]+(\.[0-9]+)?$
                      type: string
                    nodeType:
                      type: string
                    nodes:
                      description: Nodes that are registered.
                      format: int32
                      minimum: 0
                      type: integer
                    target:
                      description: How many machines the provider has been asked for.
                      format: int32
                      minimum: 0
                      type: integer
                    unmatched:
                      description: Machines that have not registered a node and belong to no launch.
                      properties:
                        digest:
                          description: A digest of the machines' IDs.
                          type: string
                        since:
                          description: When this set of machines was first seen.
                          format: date-time
                          type: string
                      required:
                      - digest
                      - since
                      type: object
                    zone:
                      type: string
                  required:
                  - group
                  - nodeType
                  - zone
                  - capacityType
                  - target
                  - nodes
                  type: object
                type: array
              previous:
                description: >-
                  The nodes' machine spec before the last roll. `poolwright pool revert` goes
                  back to it.
                properties:
                  nodeType:
                    type: string
                  placementGroup:
                    description: Empty if the machine is in no placement group.
                    type: string
                  rootVolumeBytes:
                    format: int64
                    type: integer
                  rootVolumeType:
                    type: string
                  version:
                    type: string
                type: object
              providerLacks:
                description: The capabilities that the pool's provider lacks.
                items:
                  description: A feature that some providers lack.
                  enum:
                  - Reboot
                  - BirthTaints
                  - Remake
                  type: string
                type: array
              roll:
                description: The replacement of a pool's outdated and expired nodes.
                properties:
                  blocked:
                    description: A node that cannot be drained.
                    properties:
                      node:
                        type: string
                      since:
                        format: date-time
                        type: string
                    required:
                    - node
                    - since
                    type: object
                  halted:
                    description: >-
                      Why something is done, awaited or refused. Events, statuses and `plan` all show
                      the same reasons.
                    properties:
                      code:
                        type: string
                      message:
                        type: string
                    required:
                    - code
                    - message
                    type: object
                  id:
                    description: >-
                      Identifies the configuration that the pool is rolling to. A new ID starts a new
                      canary.
                    type: string
                  proven:
                    description: Whether the canary has succeeded.
                    type: boolean
                  remaining:
                    description: How many nodes are still to be replaced.
                    format: int32
                    minimum: 0
                    type: integer
                  since:
                    format: date-time
                    type: string
                required:
                - id
                - since
                - remaining
                - proven
                type: object
              state:
                description: What is wrong or under way, in a few words.
                type: string
              target:
                description: How many machines the provider has been asked for.
                format: int32
                minimum: 0
                type: integer
              undeclaredTaints:
                description: |-
                  Taints that stay on the pool's new nodes although the pool does not declare them. Scale-up assumes that new nodes
                  will have them too.
                properties:
                  generation:
                    description: >-
                      The pool's generation when it last had such a node. A later edit makes the pool
                      try again.
                    format: int64
                    type: integer
                  since:
                    description: When the latest node with these taints registered.
                    format: date-time
                    type: string
                  taints:
                    items:
                      properties:
                        effect:
                          enum:
                          - NoSchedule
                          - PreferNoSchedule
                          - NoExecute
                          type: string
                        key:
                          type: string
                        timeAdded:
                          description: Kept so that writing a node's taints back leaves other people's as they were.
                          format: date-time
                          type: string
                        value:
                          type: string
                      required:
                      - key
                      - effect
                      type: object
                    type: array
                required:
                - taints
                - since
                - generation
                type: object
              unmatched:
                description: Machines that have not registered a node and belong to no launch.
                properties:
                  digest:
                    description: A digest of the machines' IDs.
                    type: string
                  since:
                    description: When this set of machines was first seen.
                    format: date-time
                    type: string
                required:
                - digest
                - since
                type: object
              usable:
                description: Nodes that are Ready, have finished starting and are not leaving.
                format: int32
                minimum: 0
                type: integer
              version:
                description: "The version that new nodes get: the last spec.version that the version skew policy allowed."
                type: string
            type: object
        required:
        - spec
        type: object
        x-kubernetes-validations:
        - message: the name becomes a label, so it may have at most 63 characters
          rule: size(self.metadata.name) <= 63
    served: true
    storage: true
    subresources:
      status: {}
---
apiVersion: apiextensions.k8s.io/v1
kind: CustomResourceDefinition
metadata:
  name: autoscalers.poolwright.dev
spec:
  group: poolwright.dev
  names:
    categories:
    - poolwright
    kind: Autoscaler
    plural: autoscalers
    singular: autoscaler
  scope: Cluster
  versions:
  - additionalPrinterColumns:
    - jsonPath: .status.nodes
      name: Nodes
      type: integer
    - jsonPath: .status.hourlyCost
      name: Hourly
      type: string
    - jsonPath: .status.conditions[?(@.type=="CanDisrupt")].reason
      name: Disruption
      type: string
    - jsonPath: .status.conditions[?(@.type=="Ready")].status
      name: Ready
      type: string
    - jsonPath: .metadata.creationTimestamp
      name: Age
      type: date
    name: v1alpha1
    schema:
      openAPIV3Schema:
        description: Cluster-wide settings.
        properties:
          spec:
            description: Cluster-wide settings.
            properties:
              balanceSimilarNodeGroups:
                description: "Spread new nodes over pools that differ only in their zone. Default: false."
                type: boolean
              consolidation:
                description: |-
                  Remove nodes whose pods fit elsewhere whatever their utilisation, and replace nodes with cheaper ones. Default:
                  false.
                type: boolean
              consolidationPolicy:
                description: Limits on which pods consolidation may move.
                properties:
                  minSavingPerEviction:
                    description: "The least that consolidation must save per hour for each pod that it evicts. Default: \"0.001\"."
                    pattern: ^[0-9]+(\.[0-9]+)?$
                    type: string
                  movePodsWithVolumes:
                    description: "Also move pods that mount a PersistentVolumeClaim. Default: false."
                    type: boolean
                  setPodDeletionCost:
                    description: "Set the deletion cost of ReplicaSets' pods, so that a scale-in empties whole nodes. Default: true."
                    type: boolean
                type: object
              currency:
                description: "The currency of all prices, for display. Default: EUR."
                type: string
              disruptionBudget:
                description: "How many nodes may be disrupted at once: a count, or a percentage rounded up. Default: 10%."
                pattern: ^([0-9]+|(100|[0-9]{1,2})%)$
                x-kubernetes-int-or-string: true
              drainDelayAfterTaint:
                description: "How long the scheduler and load balancers get to notice that a node is leaving. Default: 5s."
                maxLength: 32
                pattern: ^(0|([0-9]+(\.[0-9]+)?(h|m|s|ms))+)$
                type: string
              expander:
                description: |-
                  How to choose the pool to scale up: cheapest (the default), least-waste, most-pods, least-nodes, priority, price
                  or random. In a chain like "priority,cheapest", each expander breaks the ties of the one before.
                pattern: >-
                  ^( *(cheapest|least[-_]waste|most[-_]pods|least[-_]nodes|priority|price|random)
                  *(,|$))+$
                type: string
              expendablePodsPriorityCutoff:
                description: "Pods with a priority below this neither trigger a scale-up nor block a scale-down. Default: -10."
                format: int32
                type: integer
              freezes:
                description: Periods in which no planned disruption may start.
                items:
                  properties:
                    appliesTo:
                      description: "The activities that the freeze blocks. Default: all of them."
                      items:
                        enum:
                        - ScaleDown
                        - Roll
                        - Taint
                        type: string
                      type: array
                    from:
                      description: "When the freeze begins. Default: it has already begun."
                      format: date-time
                      type: string
                    reason:
                      maxLength: 256
                      type: string
                    until:
                      format: date-time
                      type: string
                  required:
                  - until
                  type: object
                type: array
              headroom:
                description: Capacity to keep free for future pods. The entries add up.
                items:
                  properties:
                    cpu:
                      pattern: ^\+?([0-9]+(\.[0-9]*)?|\.[0-9]+)([KMGTPE]i|[numkMGTPE]|[eE][+-]?[0-9]+)?$
                      x-kubernetes-int-or-string: true
                    during:
                      description: "When this headroom is kept. Default: always."
                      properties:
                        days:
                          description: "The days on which the period begins. Default: every day."
                          items:
                            enum:
                            - Mon
                            - Tue
                            - Wed
                            - Thu
                            - Fri
                            - Sat
                            - Sun
                            type: string
                          type: array
                        duration:
                          description: How long the period lasts. At most 168h.
                          maxLength: 32
                          pattern: ^(0|([0-9]+(\.[0-9]+)?(h|m|s|ms))+)$
                          type: string
                        start:
                          description: The local time at which the period begins, like "08:00".
                          pattern: ^([01]?[0-9]|2[0-3]):[0-5][0-9]$
                          type: string
                        timeZone:
                          description: An IANA name, like Europe/Paris or UTC.
                          type: string
                      required:
                      - start
                      - duration
                      - timeZone
                      type: object
                    memory:
                      pattern: ^\+?([0-9]+(\.[0-9]*)?|\.[0-9]+)([KMGTPE]i|[numkMGTPE]|[eE][+-]?[0-9]+)?$
                      x-kubernetes-int-or-string: true
                    nodeSelector:
                      additionalProperties:
                        type: string
                      description: "The labels of the nodes on which capacity is kept free. Default: all nodes."
                      type: object
                    percent:
                      description: >-
                        Capacity to keep free, as a percentage of the CPU and memory that pods request
                        on the selected nodes.
                      format: int32
                      maximum: 1000
                      minimum: 0
                      type: integer
                    podSize:
                      description: |-
                        The largest size of the equal placeholder pods that cpu, memory and percent are split into. Default: 1 CPU and
                        4Gi.
                      properties:
                        cpu:
                          pattern: ^\+?([0-9]+(\.[0-9]*)?|\.[0-9]+)([KMGTPE]i|[numkMGTPE]|[eE][+-]?[0-9]+)?$
                          x-kubernetes-int-or-string: true
                        memory:
                          pattern: ^\+?([0-9]+(\.[0-9]*)?|\.[0-9]+)([KMGTPE]i|[numkMGTPE]|[eE][+-]?[0-9]+)?$
                          x-kubernetes-int-or-string: true
                      required:
                      - cpu
                      - memory
                      type: object
                    surviveZoneLoss:
                      description: "Keep enough capacity free that the pods of any one zone fit in the other zones. Default: false."
                      type: boolean
                    tolerates:
                      description: "The keys of taints that the selected nodes may have. Default: none."
                      items:
                        type: string
                      type: array
                  type: object
                type: array
              ignoreDaemonSetsUtilization:
                description: "Leave DaemonSet pods out of a node's utilisation. Default: false."
                type: boolean
              limits:
                description: >-
                  Limits for the whole cluster. They count every node, in a pool or not, and
                  every machine that has been ordered.
                properties:
                  maxCpu:
                    pattern: ^\+?([0-9]+(\.[0-9]*)?|\.[0-9]+)([KMGTPE]i|[numkMGTPE]|[eE][+-]?[0-9]+)?$
                    x-kubernetes-int-or-string: true
                  maxHourlyCost:
                    description: >-
                      The most that the cluster may cost per hour. While this is set, a pool without
                      a price does not grow.
                    pattern: ^[0-9]+(\.[0-9]+)?$
                    type: string
                  maxMemory:
                    pattern: ^\+?([0-9]+(\.[0-9]*)?|\.[0-9]+)([KMGTPE]i|[numkMGTPE]|[eE][+-]?[0-9]+)?$
                    x-kubernetes-int-or-string: true
                  maxNodes:
                    format: int32
                    minimum: 0
                    type: integer
                  maxNodesPerMinute:
                    description: "How many machines may be ordered per minute. Further machines are ordered later. Default: 300."
                    format: int32
                    minimum: 1
                    type: integer
                  minCpu:
                    pattern: ^\+?([0-9]+(\.[0-9]*)?|\.[0-9]+)([KMGTPE]i|[numkMGTPE]|[eE][+-]?[0-9]+)?$
                    x-kubernetes-int-or-string: true
                  minMemory:
                    pattern: ^\+?([0-9]+(\.[0-9]*)?|\.[0-9]+)([KMGTPE]i|[numkMGTPE]|[eE][+-]?[0-9]+)?$
                    x-kubernetes-int-or-string: true
                type: object
              maintenanceWindows:
                description: |-
                  When planned disruptions may start. Default: at any time. Repairs and manual requests for one node never wait
                  for a window.
                items:
                  properties:
                    appliesTo:
                      description: "The activities that must wait for the window. Default: all of them."
                      items:
                        enum:
                        - ScaleDown
                        - Roll
                        - Taint
                        type: string
                      type: array
                    days:
                      description: "The days on which the window opens. Default: every day."
                      items:
                        enum:
                        - Mon
                        - Tue
                        - Wed
                        - Thu
                        - Fri
                        - Sat
                        - Sun
                        type: string
                      type: array
                    duration:
                      description: How long the window stays open. At most 168h.
                      maxLength: 32
                      pattern: ^(0|([0-9]+(\.[0-9]+)?(h|m|s|ms))+)$
                      type: string
                    start:
                      description: The local time at which the window opens, like "02:00".
                      pattern: ^([01]?[0-9]|2[0-3]):[0-5][0-9]$
                      type: string
                    timeZone:
                      description: An IANA name, like Europe/Paris or UTC.
                      type: string
                  required:
                  - start
                  - duration
                  - timeZone
                  type: object
                type: array
              maxDrainStall:
                description: "How long a drain may make no progress, beyond its pods' grace periods, before it is aborted. Default: 5m."
                maxLength: 32
                pattern: ^(0|([0-9]+(\.[0-9]+)?(h|m|s|ms))+)$
                type: string
              maxGracefulTermination:
                description: "The longest grace period that an evicted pod gets. Default: 10m."
                maxLength: 32
                pattern: ^(0|([0-9]+(\.[0-9]+)?(h|m|s|ms))+)$
                type: string
              maxNodeProvisionTime:
                description: "How long a machine may take to become a usable node. Default: 15m."
                maxLength: 32
                pattern: ^(0|([0-9]+(\.[0-9]+)?(h|m|s|ms))+)$
                type: string
              minReplicaCount:
                description: "Keep nodes with pods of a ReplicaSet that has fewer replicas than this. Default: 0."
                format: int32
                minimum: 0
                type: integer
              newPodScaleUpDelay:
                description: "How old a pending pod must be before it triggers a scale-up. Default: 0s."
                maxLength: 32
                pattern: ^(0|([0-9]+(\.[0-9]+)?(h|m|s|ms))+)$
                type: string
              nodeTypes:
                description: >-
                  Node types to add to the built-in catalogue. An entry with a built-in name
                  overrides the fields that it sets.
                items:
                  properties:
                    architecture:
                      description: "As in the kubernetes.io/arch label. Default: amd64."
                      type: string
                    cpu:
                      pattern: ^\+?([0-9]+(\.[0-9]*)?|\.[0-9]+)([KMGTPE]i|[numkMGTPE]|[eE][+-]?[0-9]+)?$
                      x-kubernetes-int-or-string: true
                    gpus:
                      description: The number of GPUs, which pods request as nvidia.com/gpu.
                      format: int32
                      minimum: 0
                      type: integer
                    hourlyPrice:
                      pattern: ^[0-9]+(\.[0-9]+)?$
                      type: string
                    memory:
                      pattern: ^\+?([0-9]+(\.[0-9]*)?|\.[0-9]+)([KMGTPE]i|[numkMGTPE]|[eE][+-]?[0-9]+)?$
                      x-kubernetes-int-or-string: true
                    name:
                      type: string
                  required:
                  - name
                  type: object
                type: array
              paused:
                description: "Start no disruption and abort running drains. Scale-up continues. Default: false."
                type: boolean
              protectSingletons:
                description: |-
                  Also block rolls, repairs and manual requests on a node if draining it would take down a workload's only
                  replica. Default: false.
                type: boolean
              scaleDownDelayAfterAdd:
                description: "How long after a pool's launch none of its nodes is removed for being unneeded. Default: 10m."
                maxLength: 32
                pattern: ^(0|([0-9]+(\.[0-9]+)?(h|m|s|ms))+)$
                type: string
              scaleDownDelayAfterFailure:
                description: "How long a node is left alone after its removal failed. The delay doubles with each failure. Default: 5m."
                maxLength: 32
                pattern: ^(0|([0-9]+(\.[0-9]+)?(h|m|s|ms))+)$
                type: string
              scaleDownDisabled:
                description: "Never remove a node for being unneeded. Default: false."
                type: boolean
              scaleDownGpuUtilizationThreshold:
                description: "The utilisation threshold for a node with GPUs. Only its GPU requests count. Default: 0.5."
                format: double
                maximum: 1
                minimum: 0
                type: number
              scaleDownUnneededTime:
                description: "How long a node must be unneeded before it is removed. Default: 10m."
                maxLength: 32
                pattern: ^(0|([0-9]+(\.[0-9]+)?(h|m|s|ms))+)$
                type: string
              scaleDownUnreadyTime:
                description: "How long a node that is not Ready must be unneeded before it is removed. Default: 20m."
                maxLength: 32
                pattern: ^(0|([0-9]+(\.[0-9]+)?(h|m|s|ms))+)$
                type: string
              scaleDownUtilizationThreshold:
                description: "A node may be removed if its pods request at most this fraction of both its CPU and its memory. Default: 0.5."
                format: double
                maximum: 1
                minimum: 0
                type: number
              scaleUpBackoff:
                description: |-
                  How long a pool is skipped after a failed launch. The backoff doubles with each failure, up to six times this
                  value. Default: 5m.
                maxLength: 32
                pattern: ^(0|([0-9]+(\.[0-9]+)?(h|m|s|ms))+)$
                type: string
              skipNodesWithCustomControllerPods:
                description: "Keep nodes with pods whose controller is not one of Kubernetes' own. Default: true."
                type: boolean
              skipNodesWithLocalStorage:
                description: "Keep nodes whose pods use hostPath or emptyDir on disk. Default: true."
                type: boolean
              skipNodesWithSystemPods:
                description: "Keep nodes with kube-system pods that have no PodDisruptionBudget and are under an hour old. Default: true."
                type: boolean
              steering:
                description: "With the cheapest expander, reserve each new node briefly for the pods that it was bought for. Default: true."
                type: boolean
            type: object
          status:
            properties:
              conditions:
                items:
                  properties:
                    lastTransitionTime:
                      format: date-time
                      type: string
                    message:
                      type: string
                    reason:
                      description: A reason code, in CamelCase.
                      type: string
                    status:
                      type: string
                    type:
                      type: string
                  required:
                  - type
                  - status
                  - reason
                  - message
                  - lastTransitionTime
                  type: object
                type: array
              hourlyCost:
                description: The hourly cost of the nodes that have a price.
                pattern: ^[0-9]+(\.[0-9]+)?$
                type: string
              nodes:
                description: All nodes and all requested machines, whether in a pool or not.
                format: int32
                minimum: 0
                type: integer
              observedGeneration:
                format: int64
                type: integer
            type: object
        type: object
        x-kubernetes-validations:
        - message: a cluster has one Autoscaler; name it default
          rule: self.metadata.name == 'default'
    served: true
    storage: true
    subresources:
      status: {}
---
apiVersion: apiextensions.k8s.io/v1
kind: CustomResourceDefinition
metadata:
  name: nodeoperations.poolwright.dev
spec:
  group: poolwright.dev
  names:
    categories:
    - poolwright
    kind: NodeOperation
    plural: nodeoperations
    singular: nodeoperation
  scope: Cluster
  versions:
  - additionalPrinterColumns:
    - jsonPath: .spec.type
      name: Type
      type: string
    - jsonPath: .spec.pool
      name: Pool
      type: string
    - jsonPath: .spec.to
      name: To
      type: integer
    - jsonPath: .spec.node
      name: Node
      type: string
    - jsonPath: .spec.cause
      name: Cause
      type: string
    - jsonPath: .status.phase
      name: Phase
      type: string
    - jsonPath: .status.code
      name: Code
      type: string
    - jsonPath: .status.message
      name: Message
      priority: 1
      type: string
    - jsonPath: .metadata.creationTimestamp
      name: Age
      type: date
    name: v1alpha1
    schema:
      openAPIV3Schema:
        description: The operator's record of one launch, removal, replacement, drain or reboot.
        properties:
          spec:
            properties:
              alternatives:
                description: "Launch: the offerings that hold the same pods, in the order in which they are tried if this one is out of stock."
                items:
                  description: >-
                    An offering that a flexible pool uses, and the provider's group that holds its
                    machines.
                  properties:
                    capacityType:
                      enum:
                      - on-demand
                      - spot
                      type: string
                    group:
                      type: string
                    nodeType:
                      type: string
                    zone:
                      type: string
                  required:
                  - group
                  - nodeType
                  - zone
                  - capacityType
                  type: object
                type: array
              bootId:
                description: "Reboot: the node's boot ID before the reboot."
                type: string
              cause:
                description: The reason code of the decision.
                type: string
              earlierMachines:
                description: |-
                  Launch: the machines that the group already had and that have no creation time, each as a digest of 8
                  hexadecimal digits.
                type: string
              follows:
                description: "Launch: the launch whose offering was out of stock, and whose missing machines this one orders."
                type: string
              from:
                description: "Launch: the group's size before the launch."
                format: int32
                minimum: 0
                type: integer
              layout:
                description: "Launch: which pods each new machine is meant for."
                items:
                  description: A number of machines that will each hold the same mix of pods.
                  properties:
                    nodes:
                      format: int32
                      minimum: 0
                      type: integer
                    pods:
                      additionalProperties:
                        format: int32
                        minimum: 0
                        type: integer
                      description: >-
                        How many pods of each kind a machine holds. A kind is a namespace, a
                        controller, millicores and mebibytes.
                      type: object
                  required:
                  - nodes
                  - pods
                  type: object
                type: array
              load:
                description: |-
                  A digest of the workloads' replica counts and of the settings. An operation that keeps failing is not retried
                  for ever while the digest stays the same.
                type: string
              machine:
                description: The provider's ID of the machine that the operation disrupts.
                type: string
              message:
                type: string
              node:
                description: >-
                  The node that the operation disrupts. Absent if the machine never registered a
                  node.
                type: string
              nodeUid:
                type: string
              offering:
                description: "In a flexible pool: the offering that is bought, or that the node has."
                properties:
                  capacityType:
                    enum:
                    - on-demand
                    - spot
                    type: string
                  group:
                    type: string
                  nodeType:
                    type: string
                  zone:
                    type: string
                required:
                - group
                - nodeType
                - zone
                - capacityType
                type: object
              pods:
                description: Up to 10 of the pods that the operation adds capacity for, or evicts.
                items:
                  type: string
                type: array
              pool:
                type: string
              poolGeneration:
                description: |-
                  The pool's generation when the operation started. After an edit of the pool, its earlier failures no longer
                  count.
                format: int64
                type: integer
              replaces:
                description: "Launch: the Replace operations that the new machines are for."
                items:
                  type: string
                type: array
              roll:
                description: The ID of the roll that the operation is part of.
                type: string
              started:
                format: date-time
                type: string
              surge:
                description: "Replace: whether the new machine is launched before the old node is drained."
                type: boolean
              swaps:
                description: "Launch: up to 100 of the nodes whose pods will move to the new machines."
                items:
                  type: string
                type: array
              to:
                description: "Launch: the group's size after the launch. An absolute size, so that a retry adds no machine twice."
                format: int32
                minimum: 0
                type: integer
              type:
                enum:
                - Launch
                - Remove
                - Replace
                - Reboot
                - Drain
                type: string
              workloads:
                additionalProperties:
                  format: int32
                  minimum: 0
                  type: integer
                description: |-
                  The controllers of the evicted pods, and how many Ready pods each had. A roll keeps the machine until that many
                  are Ready again. Launch: the controllers of the pods that it adds capacity for, and how many pods of each.
                type: object
            required:
            - type
            - pool
            - poolGeneration
            - cause
            - message
            - started
            type: object
          status:
            properties:
              code:
                description: The reason code for what the operation is waiting for, or for how it ended.
                type: string
              deadline:
                description: When the operation stops waiting.
                format: date-time
                type: string
              evidence:
                description: A node's conditions and events, saved before the node was replaced.
                properties:
                  conditions:
                    items:
                      description: One of a node's conditions or events.
                      properties:
                        message:
                          type: string
                        reason:
                          type: string
                        time:
                          format: date-time
                          type: string
                        what:
                          description: Like Ready=Unknown for a condition, or Warning for an event.
                          type: string
                      required:
                      - time
                      - what
                      - reason
                      - message
                      type: object
                    type: array
                  events:
                    items:
                      description: One of a node's conditions or events.
                      properties:
                        message:
                          type: string
                        reason:
                          type: string
                        time:
                          format: date-time
                          type: string
                        what:
                          description: Like Ready=Unknown for a condition, or Warning for an event.
                          type: string
                      required:
                      - time
                      - what
                      - reason
                      - message
                      type: object
                    type: array
                type: object
              forceAt:
                description: "Draining: when the remaining pods are deleted, regardless of their PodDisruptionBudgets."
                format: date-time
                type: string
              machines:
                description: "A failed launch: up to 1000 of its machines that had not registered a node."
                items:
                  type: string
                type: array
              message:
                type: string
              phase:
                enum:
                - Ordering
                - Arriving
                - Surging
                - Draining
                - Deleting
                - Restoring
                - Rebooting
                - Recovering
                - Succeeded
                - Failed
                - Cancelled
                type: string
              repacking:
                description: >-
                  A new choice of pods for machines that were still booting, of this launch or of
                  others.
                properties:
                  at:
                    description: >-
                      When the choice was made. If several launches name a machine, the latest choice
                      holds.
                    format: date-time
                    type: string
                  machines:
                    additionalProperties:
                      additionalProperties:
                        format: int32
                        minimum: 0
                        type: integer
                      type: object
                    description: "By the value of a machine's reservation taint: how many pods of each kind it holds."
                    type: object
                required:
                - at
                - machines
                type: object
              since:
                description: When the phase began.
                format: date-time
                type: string
              stepsLeft:
                description: |-
                  Draining: the work left, counted as 2 for each pod to evict and 1 for each terminating pod or attached volume.
                  The deadline is extended whenever this number falls.
                format: int32
                minimum: 0
                type: integer
            required:
            - phase
            - since
            - code
            - message
            type: object
        required:
        - spec
        - status
        type: object
    served: true
    storage: true
---
apiVersion: apiextensions.k8s.io/v1
kind: CustomResourceDefinition
metadata:
  name: pauses.poolwright.dev
spec:
  group: poolwright.dev
  names:
    categories:
    - poolwright
    kind: Pause
    plural: pauses
    singular: pause
  scope: Cluster
  versions:
  - additionalPrinterColumns:
    - jsonPath: .spec.reason
      name: Reason
      type: string
    - jsonPath: .metadata.creationTimestamp
      name: Age
      type: date
    name: v1alpha1
    schema:
      openAPIV3Schema:
        description: An emergency stop. While one exists, no node is disrupted.
        properties:
          spec:
            properties:
              reason:
                description: Why the cluster is paused, for whoever finds the Pause.
                maxLength: 1024
                type: string
            type: object
        type: object
    served: true
    storage: true
---
apiVersion: apiextensions.k8s.io/v1
kind: CustomResourceDefinition
metadata:
  name: nodereadinessrules.readiness.node.x-k8s.io
spec:
  group: readiness.node.x-k8s.io
  names:
    categories:
    - poolwright
    kind: NodeReadinessRule
    plural: nodereadinessrules
    shortNames:
    - nrr
    singular: nodereadinessrule
  scope: Cluster
  versions:
  - additionalPrinterColumns:
    - jsonPath: .spec.enforcementMode
      name: Mode
      type: string
    - jsonPath: .spec.taint.key
      name: Taint
      type: string
    - jsonPath: .spec.taint.effect
      name: Effect
      type: string
    - jsonPath: .spec.dryRun
      name: DryRun
      type: boolean
    - jsonPath: .metadata.creationTimestamp
      name: Age
      type: date
    name: v1alpha1
    schema:
      openAPIV3Schema:
        description: Keeps pods off nodes that do not meet its conditions.
        properties:
          spec:
            description: Conditions that a node must meet, and the taint that it carries until it does.
            properties:
              conditionPolicy:
                description: Whether all of the conditions must be met (the default), or any one.
                enum:
                - allOf
                - anyOf
                type: string
              conditions:
                items:
                  properties:
                    defaultStatus:
                      description: "The status to assume on a node that lacks the condition. Default: Unknown."
                      enum:
                      - "True"
                      - "False"
                      - Unknown
                      type: string
                    requiredStatus:
                      enum:
                      - "True"
                      - "False"
                      - Unknown
                      type: string
                    type:
                      description: The type of a condition in the node's status.
                      maxLength: 316
                      minLength: 1
                      type: string
                  required:
                  - type
                  - requiredStatus
                  type: object
                maxItems: 32
                minItems: 1
                type: array
                x-kubernetes-list-map-keys:
                - type
                x-kubernetes-list-type: map
                x-kubernetes-validations:
                - message: conditions is immutable; make a new rule
                  rule: self == oldSelf
              dryRun:
                description: Report in the status what would change, and change no node.
                type: boolean
              enforcementMode:
                description: Under bootstrap-only, a node that has passed once is never tainted again.
                enum:
                - bootstrap-only
                - continuous
                type: string
                x-kubernetes-validations:
                - message: enforcementMode is immutable; make a new rule
                  rule: self == oldSelf
              nodeSelector:
                description: The nodes that the rule applies to. An empty selector selects all nodes.
                properties:
                  matchExpressions:
                    items:
                      properties:
                        key:
                          type: string
                        operator:
                          type: string
                        values:
                          items:
                            type: string
                          type: array
                          x-kubernetes-list-type: atomic
                      required:
                      - key
                      - operator
                      type: object
                    type: array
                    x-kubernetes-list-type: atomic
                  matchLabels:
                    additionalProperties:
                      type: string
                    type: object
                type: object
                x-kubernetes-map-type: atomic
                x-kubernetes-validations:
                - message: nodeSelector is immutable; make a new rule
                  rule: self == oldSelf
              taint:
                properties:
                  effect:
                    enum:
                    - NoSchedule
                    - PreferNoSchedule
                    - NoExecute
                    type: string
                  key:
                    type: string
                  timeAdded:
                    format: date-time
                    type: string
                  value:
                    type: string
                required:
                - key
                - effect
                type: object
                x-kubernetes-validations:
                - message: the key must start with readiness.k8s.io/
                  rule: self.key.startsWith('readiness.k8s.io/')
                - message: "Kubernetes allows one slash in a key: write readiness.k8s.io/acme.com-network-unavailable, not readiness.k8s.io/acme.com/network-unavailable"
                  rule: self.key.indexOf('/') == self.key.lastIndexOf('/')
                - message: >-
                    after its slash the key must have 1 to 63 letters, digits, '-', '_' and '.',
                    with a letter or digit at each end
                  rule: self.key.matches('/[A-Za-z0-9]([-A-Za-z0-9_.]{0,61}[A-Za-z0-9])?$')
                - message: the value may have at most 63 characters
                  rule: "!has(self.value) || size(self.value) <= 63"
                - message: the key is immutable; make a new rule
                  rule: self.key == oldSelf.key
                - message: the effect is immutable; make a new rule
                  rule: self.effect == oldSelf.effect
                - message: the value is immutable once it is set; make a new rule
                  rule: "!has(oldSelf.value) || (has(self.value) && self.value == oldSelf.value)"
            required:
            - conditions
            - enforcementMode
            - taint
            - nodeSelector
            type: object
            x-kubernetes-validations:
            - message: conditionPolicy is immutable; make a new rule
              rule: >-
                (has(self.conditionPolicy) && self.conditionPolicy == 'anyOf') ==
                (has(oldSelf.conditionPolicy) && oldSelf.conditionPolicy == 'anyOf')
          status:
            minProperties: 1
            properties:
              appliedNodes:
                description: The selected nodes that were evaluated, tainted or not.
                items:
                  maxLength: 253
                  type: string
                maxItems: 5000
                type: array
                x-kubernetes-list-type: set
              dryRunResults:
                minProperties: 1
                properties:
                  affectedNodes:
                    description: How many nodes the rule selects.
                    format: int32
                    minimum: 0
                    type: integer
                  riskyOperations:
                    description: How many of the selected nodes lack one of the conditions.
                    format: int32
                    minimum: 0
                    type: integer
                  summary:
                    description: The results in words, with the names of the nodes.
                    maxLength: 4096
                    minLength: 1
                    type: string
                  taintsToAdd:
                    format: int32
                    minimum: 0
                    type: integer
                  taintsToRemove:
                    format: int32
                    minimum: 0
                    type: integer
                required:
                - summary
                type: object
              failedNodes:
                description: The selected nodes on which the rule could not be enforced, and why.
                items:
                  properties:
                    lastEvaluationTime:
                      format: date-time
                      type: string
                    message:
                      maxLength: 10240
                      minLength: 1
                      type: string
                    nodeName:
                      maxLength: 253
                      minLength: 1
                      pattern: ^[a-z0-9]([-a-z0-9]*[a-z0-9])?(\.[a-z0-9]([-a-z0-9]*[a-z0-9])?)*$
                      type: string
                    reason:
                      maxLength: 256
                      minLength: 1
                      type: string
                  required:
                  - nodeName
                  - lastEvaluationTime
                  type: object
                maxItems: 5000
                type: array
                x-kubernetes-list-map-keys:
                - nodeName
                x-kubernetes-list-type: map
              nodeEvaluations:
                description: >-
                  The result for each node. In a large cluster, the tainted nodes and as many
                  others as fit.
                items:
                  properties:
                    conditionResults:
                      items:
                        properties:
                          currentStatus:
                            enum:
                            - "True"
                            - "False"
                            - Unknown
                            type: string
                          defaultStatus:
                            enum:
                            - "True"
                            - "False"
                            - Unknown
                            type: string
                          requiredStatus:
                            enum:
                            - "True"
                            - "False"
                            - Unknown
                            type: string
                          type:
                            maxLength: 316
                            minLength: 1
                            type: string
                        required:
                        - type
                        - currentStatus
                        - requiredStatus
                        type: object
                      maxItems: 5000
                      type: array
                      x-kubernetes-list-map-keys:
                      - type
                      x-kubernetes-list-type: map
                    lastEvaluationTime:
                      description: When the result last changed.
                      format: date-time
                      type: string
                    nodeName:
                      maxLength: 253
                      minLength: 1
                      pattern: ^[a-z0-9]([-a-z0-9]*[a-z0-9])?(\.[a-z0-9]([-a-z0-9]*[a-z0-9])?)*$
                      type: string
                    taintStatus:
                      enum:
                      - Present
                      - Absent
                      type: string
                  required:
                  - nodeName
                  - conditionResults
                  - taintStatus
                  - lastEvaluationTime
                  type: object
                maxItems: 5000
                type: array
                x-kubernetes-list-map-keys:
                - nodeName
                x-kubernetes-list-type: map
              observedGeneration:
                format: int64
                minimum: 1
                type: integer
            type: object
        required:
        - spec
        type: object
    selectableFields:
    - jsonPath: .spec.enforcementMode
    - jsonPath: .spec.taint.key
    - jsonPath: .spec.dryRun
    served: true
    storage: true
    subresources:
      status: {}
