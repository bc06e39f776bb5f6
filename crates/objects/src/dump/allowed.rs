//! The fields that a snapshot keeps of each kind. Whatever is not named here is left out.

use model::Kind;

#[derive(Clone, Copy)]
pub(super) enum Keep {
    /// A string, a number or a boolean.
    Plain,
    /// A map of plain values under keys that the user chose, like labels or resources.
    Pairs,
    Annotations,
    /// Text that some program wrote. The `reason` field beside it decides how much is safe to keep.
    Message,
    Whole,
    /// Each entry has one or more field names, separated by spaces. For a list, the rules apply to each item.
    Fields(&'static [(&'static str, Keep)]),
}

use Keep::{Annotations, Fields, Message, Pairs, Plain, Whole};

/// Keeps the field, but none of its contents.
const PRESENCE: Keep = Fields(&[]);

pub(super) const METADATA: Keep = Fields(&[
    ("name generateName namespace uid resourceVersion generation finalizers", Plain),
    ("creationTimestamp deletionTimestamp deletionGracePeriodSeconds", Plain),
    ("labels", Pairs),
    ("annotations", Annotations),
    ("ownerReferences", Fields(&[("apiVersion kind name uid controller blockOwnerDeletion", Plain)])),
]);
const CONDITIONS: Keep =
    Fields(&[("type status reason lastTransitionTime lastHeartbeatTime lastUpdateTime", Plain), ("message", Message)]);
const REFERENCE: Keep = Fields(&[("apiVersion kind namespace name uid", Plain)]);

const EXPRESSION: Keep = Fields(&[("key operator values", Plain)]);
const SELECTOR: Keep = Fields(&[("matchLabels", Pairs), ("matchExpressions", EXPRESSION)]);
const NODE_TERM: Keep = Fields(&[("matchExpressions matchFields", EXPRESSION)]);
const NODE_SELECTOR: Keep = Fields(&[("nodeSelectorTerms", NODE_TERM)]);
const POD_TERM: Keep = Fields(&[
    ("labelSelector namespaceSelector", SELECTOR),
    ("namespaces topologyKey matchLabelKeys mismatchLabelKeys", Plain),
]);
const REQUIRED: &str = "requiredDuringSchedulingIgnoredDuringExecution";
const PREFERRED: &str = "preferredDuringSchedulingIgnoredDuringExecution";
const AFFINITY: Keep = Fields(&[
    (
        "nodeAffinity",
        Fields(&[(REQUIRED, NODE_SELECTOR), (PREFERRED, Fields(&[("weight", Plain), ("preference", NODE_TERM)]))]),
    ),
    (
        "podAffinity podAntiAffinity",
        Fields(&[(REQUIRED, POD_TERM), (PREFERRED, Fields(&[("weight", Plain), ("podAffinityTerm", POD_TERM)]))]),
    ),
]);
const TOLERATIONS: Keep = Fields(&[("key operator value effect tolerationSeconds", Plain)]);
const RESOURCES: Keep = Fields(&[("requests limits", Pairs)]);

const CLAIM: &[(&str, Keep)] = &[
    ("metadata", METADATA),
    (
        "spec",
        Fields(&[
            ("accessModes storageClassName volumeMode volumeAttributesClassName volumeName", Plain),
            ("resources", RESOURCES),
            ("selector", SELECTOR),
        ]),
    ),
    ("status", Fields(&[("phase", Plain)])),
];
const AWS_DISK: Keep = Fields(&[("volumeID readOnly", Plain)]);
const GCE_DISK: Keep = Fields(&[("pdName readOnly", Plain)]);
const VOLUME: Keep = Fields(&[
    ("name", Plain),
    ("persistentVolumeClaim", Fields(&[("claimName readOnly", Plain)])),
    ("ephemeral", Fields(&[("volumeClaimTemplate", Fields(CLAIM))])),
    ("hostPath", Fields(&[("path", Plain)])),
    ("emptyDir", Fields(&[("medium sizeLimit", Plain)])),
    ("awsElasticBlockStore", AWS_DISK),
    ("gcePersistentDisk", GCE_DISK),
    ("iscsi", Fields(&[("iqn lun targetPortal readOnly", Plain)])),
    ("rbd", Fields(&[("monitors pool image readOnly", Plain)])),
]);
/// The fields that Pod Security admission checks when a sandbox recreates the pods.
const SECURITY: Keep = Fields(&[
    ("runAsNonRoot runAsUser allowPrivilegeEscalation", Plain),
    ("capabilities", Fields(&[("drop", Plain)])),
    ("seccompProfile", Fields(&[("type localhostProfile", Plain)])),
]);
const COUNTERS: Keep = Fields(&[("name counterSet compatibilityGroups", Plain), ("counters", Whole)]);
const DEVICE_TAINT: Keep = Fields(&[("key value effect", Plain)]);
const DEVICE: Keep = Fields(&[
    ("name nodeName allNodes allowMultipleAllocations", Plain),
    ("attributes capacity basic nodeAllocatableResources", Whole),
    ("consumesCounters", COUNTERS),
    ("nodeSelector", NODE_SELECTOR),
    ("taints", DEVICE_TAINT),
]);
/// A claim's `config` goes to the driver, and may hold anything.
const DEVICE_CLAIM: Keep = Fields(&[("devices", Fields(&[("requests constraints", Whole)]))]);
const MADE_CLAIM: Keep = Fields(&[("name resourceClaimName", Plain)]);
const CONTAINER: Keep = Fields(&[
    ("restartPolicyRules", Fields(&[("action", Plain), ("exitCodes", Whole)])),
    ("name image restartPolicy", Plain),
    ("volumeMounts", Fields(&[("bindMountOptions", Plain)])),
    ("resources", RESOURCES),
    ("ports", Fields(&[("containerPort hostPort hostIP protocol", Plain)])),
    ("securityContext", SECURITY),
]);
const POD_SPEC: Keep = Fields(&[
    ("nodeName hostNetwork restartPolicy priority priorityClassName preemptionPolicy runtimeClassName", Plain),
    ("schedulerName terminationGracePeriodSeconds activeDeadlineSeconds dnsPolicy", Plain),
    ("containers initContainers", CONTAINER),
    ("resources", RESOURCES),
    ("overhead nodeSelector", Pairs),
    ("affinity", AFFINITY),
    ("tolerations", TOLERATIONS),
    (
        "topologySpreadConstraints",
        Fields(&[
            (
                "maxSkew topologyKey whenUnsatisfiable minDomains nodeAffinityPolicy nodeTaintsPolicy matchLabelKeys",
                Plain,
            ),
            ("labelSelector", SELECTOR),
        ]),
    ),
    ("volumes", VOLUME),
    ("hostUsers", Plain),
    ("schedulingGroup workloadRef", Pairs),
    ("schedulingGates", Fields(&[("name", Plain)])),
    ("resourceClaims", Fields(&[("name resourceClaimName resourceClaimTemplateName", Plain)])),
    ("dnsConfig", Fields(&[("nameservers", Plain), ("options", Fields(&[("name value", Plain)]))])),
    ("securityContext", SECURITY),
]);
const CONTAINER_STATE: Keep = Fields(&[(
    "running waiting terminated",
    Fields(&[("startedAt finishedAt exitCode reason", Plain), ("message", Message)]),
)]);
const POD_STATUS: Keep = Fields(&[
    ("phase reason nominatedNodeName startTime", Plain),
    ("resources", RESOURCES),
    ("allocatedResources", Pairs),
    ("resourceClaimStatuses extendedResourceClaimStatus", MADE_CLAIM),
    ("conditions", CONDITIONS),
    (
        "containerStatuses initContainerStatuses",
        Fields(&[
            ("name image ready started restartCount", Plain),
            ("state lastState", CONTAINER_STATE),
            ("resources", RESOURCES),
            ("allocatedResources", Pairs),
        ]),
    ),
]);
const TEMPLATE: Keep = Fields(&[("metadata", METADATA), ("spec", POD_SPEC)]);

const WORKLOAD_SPEC: Keep = Fields(&[
    (
        "replicas minReadySeconds progressDeadlineSeconds paused revisionHistoryLimit podManagementPolicy serviceName",
        Plain,
    ),
    ("parallelism completions completionMode suspend backoffLimit backoffLimitPerIndex maxFailedIndexes", Plain),
    ("activeDeadlineSeconds podReplacementPolicy ttlSecondsAfterFinished manualSelector", Plain),
    ("selector", SELECTOR),
    ("template", TEMPLATE),
    ("volumeClaimTemplates", Fields(CLAIM)),
    ("ordinals", Fields(&[("start", Plain)])),
    (
        "strategy updateStrategy",
        Fields(&[("type", Plain), ("rollingUpdate", Fields(&[("maxSurge maxUnavailable partition", Plain)]))]),
    ),
    (
        "podFailurePolicy",
        Fields(&[(
            "rules",
            Fields(&[
                ("action", Plain),
                ("onExitCodes", Fields(&[("containerName operator values", Plain)])),
                ("onPodConditions", Fields(&[("type status", Plain)])),
            ]),
        )]),
    ),
]);
const WORKLOAD_STATUS: Keep = Fields(&[
    ("observedGeneration replicas currentReplicas updatedReplicas readyReplicas availableReplicas", Plain),
    ("currentNumberScheduled desiredNumberScheduled updatedNumberScheduled numberReady numberAvailable", Plain),
    ("active ready succeeded failed startTime completionTime lastScheduleTime currentRevision updateRevision", Plain),
    ("conditions", CONDITIONS),
]);

const AMOUNT: Keep = Fields(&[("type averageUtilization averageValue value", Plain)]);
const METRIC: Keep = Fields(&[
    ("type", Plain),
    (
        "resource containerResource pods object external",
        Fields(&[
            ("name container", Plain),
            ("metric", Fields(&[("name", Plain)])),
            ("describedObject", REFERENCE),
            ("target current", AMOUNT),
        ]),
    ),
]);

const NODE_CLAIM: Keep = Fields(&[
    ("expireAfter terminationGracePeriod", Plain),
    ("nodeClassRef", Fields(&[("group kind name", Plain)])),
    ("requirements", Fields(&[("key operator values minValues", Plain)])),
    ("taints startupTaints", Fields(&[("key value effect", Plain)])),
]);

/// Leaves out user data, kubelet arguments, and any option that is not known to be harmless.
pub(super) const PROVIDER_OPTIONS: Keep = Fields(&[
    ("securityGroupId publicIpDisabled privateNetworkId", Plain),
    ("imageFamily imageVersion instanceProfile instanceStore metadataHopLimit publicIp capacityType", Plain),
    ("subnets securityGroups images kubelet", Whole),
    ("volumes", Fields(&[("deviceName size type", Plain)])),
    ("image armImage userDataKey networks firewalls publicIpv4 publicIpv6", Plain),
    ("bootTime startupTime answerTime stock quota fault allocatable undeclaredTaints lacks", Whole),
]);

/// The fields to keep besides `apiVersion`, `kind` and `metadata`.
pub(super) fn fields_of(kind: Kind) -> &'static [(&'static str, Keep)] {
    match kind {
        Kind::NodePool | Kind::Autoscaler | Kind::NodeOperation | Kind::Pause | Kind::NodeReadinessRule => {
            &[("spec status", Whole)]
        }
        Kind::KarpenterNodePool => &[
            (
                "spec",
                Fields(&[
                    ("weight replicas", Plain),
                    ("limits", Pairs),
                    (
                        "disruption",
                        Fields(&[
                            ("consolidationPolicy consolidateAfter", Plain),
                            ("budgets", Fields(&[("nodes reasons schedule duration", Plain)])),
                        ]),
                    ),
                    ("template", Fields(&[("metadata", METADATA), ("spec", NODE_CLAIM)])),
                ]),
            ),
            ("status", Fields(&[("resources", Pairs), ("conditions", CONDITIONS)])),
        ],
        Kind::NodeClaim => &[
            ("spec", NODE_CLAIM),
            (
                "status",
                Fields(&[("nodeName providerID", Plain), ("capacity allocatable", Pairs), ("conditions", CONDITIONS)]),
            ),
        ],
        Kind::EC2NodeClass => &[
            ("spec", Fields(&[("amiFamily instanceStorePolicy", Plain), ("kubelet", Fields(&[("maxPods", Plain)]))])),
            ("status", Fields(&[("subnets", Fields(&[("zone", Plain)])), ("conditions", CONDITIONS)])),
        ],
        Kind::Namespace | Kind::Scenario | Kind::Component => &[],
        Kind::Node => &[
            (
                "spec",
                Fields(&[
                    ("providerID unschedulable", Plain),
                    ("taints", Fields(&[("key value effect timeAdded", Plain)])),
                ]),
            ),
            (
                "status",
                Fields(&[
                    ("allocatable capacity", Pairs),
                    ("conditions", CONDITIONS),
                    ("nodeInfo", Fields(&[("kubeletVersion bootID architecture operatingSystem", Plain)])),
                ]),
            ),
        ],
        Kind::Pod => &[("spec", POD_SPEC), ("status", POD_STATUS)],
        Kind::Deployment | Kind::ReplicaSet | Kind::StatefulSet | Kind::DaemonSet | Kind::Job => {
            &[("spec", WORKLOAD_SPEC), ("status", WORKLOAD_STATUS)]
        }
        Kind::ReplicationController => &[
            ("spec", Fields(&[("replicas minReadySeconds", Plain), ("selector", Pairs), ("template", TEMPLATE)])),
            ("status", WORKLOAD_STATUS),
        ],
        Kind::CronJob => &[
            (
                "spec",
                Fields(&[
                    ("schedule timeZone concurrencyPolicy suspend", Plain),
                    ("jobTemplate", Fields(&[("metadata", METADATA), ("spec", WORKLOAD_SPEC)])),
                ]),
            ),
            ("status", WORKLOAD_STATUS),
        ],
        Kind::PodDisruptionBudget => &[
            (
                "spec",
                Fields(&[("minAvailable maxUnavailable unhealthyPodEvictionPolicy", Plain), ("selector", SELECTOR)]),
            ),
            (
                "status",
                Fields(&[
                    ("observedGeneration currentHealthy desiredHealthy disruptionsAllowed expectedPods", Plain),
                    ("conditions", CONDITIONS),
                ]),
            ),
        ],
        Kind::PersistentVolumeClaim => CLAIM,
        Kind::PersistentVolume => &[
            (
                "spec",
                Fields(&[
                    (
                        "accessModes storageClassName volumeMode volumeAttributesClassName persistentVolumeReclaimPolicy",
                        Plain,
                    ),
                    ("capacity", Pairs),
                    ("claimRef", REFERENCE),
                    ("nodeAffinity", Fields(&[("required", NODE_SELECTOR)])),
                    (
                        "csi",
                        Fields(&[
                            ("driver volumeHandle", Plain),
                            ("volumeAttributes", Fields(&[("numberOfReplicas", Plain)])),
                        ]),
                    ),
                    ("awsElasticBlockStore", AWS_DISK),
                    ("gcePersistentDisk", GCE_DISK),
                    ("local hostPath azureDisk azureFile cinder portworxVolume vsphereVolume", PRESENCE),
                ]),
            ),
            ("status", Fields(&[("phase", Plain)])),
        ],
        Kind::StorageClass => &[
            ("provisioner volumeBindingMode reclaimPolicy", Plain),
            ("allowedTopologies", Fields(&[("matchLabelExpressions", EXPRESSION)])),
        ],
        Kind::CSINode => &[(
            "spec",
            Fields(&[(
                "drivers",
                Fields(&[("name topologyKeys", Plain), ("allocatable", Fields(&[("count", Plain)]))]),
            )]),
        )],
        Kind::CSIDriver => {
            &[("spec", Fields(&[("storageCapacity attachRequired preventPodSchedulingIfMissing", Plain)]))]
        }
        Kind::DeviceClass => &[("spec", Fields(&[("selectors", Whole), ("extendedResourceName", Plain)]))],
        Kind::DeviceTaintRule => &[(
            "spec",
            Fields(&[("deviceSelector", Fields(&[("driver pool device", Plain)])), ("taint", DEVICE_TAINT)]),
        )],
        Kind::ResourceSlice => &[(
            "spec",
            Fields(&[
                ("driver nodeName allNodes perDeviceNodeSelection", Plain),
                ("pool", Pairs),
                ("nodeSelector", NODE_SELECTOR),
                ("devices", DEVICE),
                ("sharedCounters", COUNTERS),
            ]),
        )],
        Kind::ResourceClaimTemplate => &[("spec", Fields(&[("spec", DEVICE_CLAIM)]))],
        Kind::ResourceClaim => &[
            ("spec", DEVICE_CLAIM),
            (
                "status",
                Fields(&[(
                    "allocation",
                    Fields(&[
                        (
                            "devices",
                            Fields(&[("results", Fields(&[("request driver pool device adminAccess", Plain)]))]),
                        ),
                        ("nodeSelector", NODE_SELECTOR),
                    ]),
                )]),
            ),
        ],
        Kind::PodGroup | Kind::CoschedulingGroup => &[(
            "spec",
            Fields(&[
                ("minMember parentCompositePodGroupName", Plain),
                ("schedulingPolicy schedulingConstraints resourceClaims", Whole),
            ]),
        )],
        Kind::ProvisioningRequest => &[
            ("spec", Fields(&[("provisioningClassName", Plain), ("podSets", Whole)])),
            ("status", Fields(&[("conditions", CONDITIONS)])),
        ],
        Kind::PodTemplate => &[("template", TEMPLATE)],
        Kind::CSIStorageCapacity => {
            &[("storageClassName capacity maximumVolumeSize", Plain), ("nodeTopology", SELECTOR)]
        }
        Kind::VolumeAttachment => &[
            ("spec", Fields(&[("attacher nodeName", Plain), ("source", Fields(&[("persistentVolumeName", Plain)]))])),
            ("status", Fields(&[("attached", Plain)])),
        ],
        Kind::LimitRange => {
            &[("spec", Fields(&[("limits", Fields(&[("type", Plain), ("min max default defaultRequest", Pairs)]))]))]
        }
        Kind::RuntimeClass => &[
            ("handler", Plain),
            ("overhead", Fields(&[("podFixed", Pairs)])),
            ("scheduling", Fields(&[("nodeSelector", Pairs), ("tolerations", TOLERATIONS)])),
        ],
        Kind::PriorityClass => &[("value globalDefault preemptionPolicy", Plain)],
        Kind::HorizontalPodAutoscaler => &[
            (
                "spec",
                Fields(&[
                    ("minReplicas maxReplicas targetCPUUtilizationPercentage", Plain),
                    ("scaleTargetRef", REFERENCE),
                    ("metrics", METRIC),
                    (
                        "behavior",
                        Fields(&[(
                            "scaleUp scaleDown",
                            Fields(&[
                                ("stabilizationWindowSeconds selectPolicy tolerance", Plain),
                                ("policies", Fields(&[("type value periodSeconds", Plain)])),
                            ]),
                        )]),
                    ),
                ]),
            ),
            (
                "status",
                Fields(&[
                    ("currentReplicas desiredReplicas currentCPUUtilizationPercentage", Plain),
                    ("currentMetrics", METRIC),
                    ("conditions", CONDITIONS),
                ]),
            ),
        ],
        Kind::VerticalPodAutoscaler => &[(
            "spec",
            Fields(&[
                ("targetRef", REFERENCE),
                ("updatePolicy", Fields(&[("updateMode minReplicas", Plain)])),
                (
                    "resourcePolicy",
                    Fields(&[(
                        "containerPolicies",
                        Fields(&[("containerName mode controlledResources", Plain), ("minAllowed maxAllowed", Pairs)]),
                    )]),
                ),
            ]),
        )],
        Kind::ResourceQuota => &[
            (
                "spec",
                Fields(&[
                    ("hard", Pairs),
                    ("scopes", Plain),
                    ("scopeSelector", Fields(&[("matchExpressions", Fields(&[("scopeName operator values", Plain)]))])),
                ]),
            ),
            ("status", Fields(&[("hard used", Pairs)])),
        ],
        Kind::Event => &[
            ("type reason count lastTimestamp eventTime reportingComponent", Plain),
            ("source", Fields(&[("component", Plain)])),
            ("involvedObject", REFERENCE),
            ("message", Message),
        ],
    }
}
