//! The identity of an object: its kind, its name and its metadata.

use std::fmt;

use crate::{Symbol, Time};

macro_rules! kinds {
    ($($kind:ident $api_version:literal $plural:literal $namespaced:literal,)*) => {
        /// The kinds that Poolwright reads, spelt as Kubernetes spells them.
        #[derive(Clone, Copy, Debug, PartialEq, Eq, PartialOrd, Ord, Hash)]
        pub enum Kind {
            $($kind,)*
            /// A control plane component, as the subject of a finding. No API object has this kind.
            Component,
        }

        impl Kind {
            pub const ALL: &[Kind] = &[$(Kind::$kind,)*];

            /// Unique among the kinds, and understood by kubectl.
            pub fn name(self) -> &'static str {
                if self == Kind::KarpenterNodePool {
                    return "NodePool.karpenter.sh";
                }
                if self == Kind::CoschedulingGroup {
                    return "PodGroup.scheduling.x-k8s.io";
                }
                match self { $(Kind::$kind => stringify!($kind),)* Kind::Component => "Component" }
            }

            pub fn api_version(self) -> &'static str {
                match self { $(Kind::$kind => $api_version,)* Kind::Component => "" }
            }

            pub fn plural(self) -> &'static str {
                match self { $(Kind::$kind => $plural,)* Kind::Component => "components" }
            }

            pub fn is_namespaced(self) -> bool {
                match self { $(Kind::$kind => $namespaced,)* Kind::Component => false }
            }
        }
    };
}

kinds! {
    NodePool "poolwright.dev/v1alpha1" "nodepools" false,
    Autoscaler "poolwright.dev/v1alpha1" "autoscalers" false,
    NodeOperation "poolwright.dev/v1alpha1" "nodeoperations" false,
    Pause "poolwright.dev/v1alpha1" "pauses" false,
    NodeReadinessRule "readiness.node.x-k8s.io/v1alpha1" "nodereadinessrules" false,
    Node "v1" "nodes" false,
    Pod "v1" "pods" true,
    Namespace "v1" "namespaces" false,
    Deployment "apps/v1" "deployments" true,
    ReplicaSet "apps/v1" "replicasets" true,
    ReplicationController "v1" "replicationcontrollers" true,
    StatefulSet "apps/v1" "statefulsets" true,
    DaemonSet "apps/v1" "daemonsets" true,
    Job "batch/v1" "jobs" true,
    PodDisruptionBudget "policy/v1" "poddisruptionbudgets" true,
    PersistentVolumeClaim "v1" "persistentvolumeclaims" true,
    PersistentVolume "v1" "persistentvolumes" false,
    StorageClass "storage.k8s.io/v1" "storageclasses" false,
    CSINode "storage.k8s.io/v1" "csinodes" false,
    CSIDriver "storage.k8s.io/v1" "csidrivers" false,
    CSIStorageCapacity "storage.k8s.io/v1" "csistoragecapacities" true,
    VolumeAttachment "storage.k8s.io/v1" "volumeattachments" false,
    LimitRange "v1" "limitranges" true,
    RuntimeClass "node.k8s.io/v1" "runtimeclasses" false,
    PriorityClass "scheduling.k8s.io/v1" "priorityclasses" false,
    DeviceClass "resource.k8s.io/v1" "deviceclasses" false,
    DeviceTaintRule "resource.k8s.io/v1" "devicetaintrules" false,
    ResourceSlice "resource.k8s.io/v1" "resourceslices" false,
    ResourceClaimTemplate "resource.k8s.io/v1" "resourceclaimtemplates" true,
    ResourceClaim "resource.k8s.io/v1" "resourceclaims" true,
    PodGroup "scheduling.k8s.io/v1beta1" "podgroups" true,
    CoschedulingGroup "scheduling.x-k8s.io/v1alpha1" "podgroups" true,
    ProvisioningRequest "autoscaling.x-k8s.io/v1" "provisioningrequests" true,
    PodTemplate "v1" "podtemplates" true,
    KarpenterNodePool "karpenter.sh/v1" "nodepools" false,
    NodeClaim "karpenter.sh/v1" "nodeclaims" false,
    EC2NodeClass "karpenter.k8s.aws/v1" "ec2nodeclasses" false,
    CronJob "batch/v1" "cronjobs" true,
    HorizontalPodAutoscaler "autoscaling/v2" "horizontalpodautoscalers" true,
    VerticalPodAutoscaler "autoscaling.k8s.io/v1" "verticalpodautoscalers" true,
    ResourceQuota "v1" "resourcequotas" true,
    Scenario "poolwright.dev/v1alpha1" "scenarios" false,
    Event "v1" "events" true,
}

impl Kind {
    /// The kinds that a plan depends on, which the operator therefore watches.
    pub const WATCHED: &[Kind] = Kind::ALL.split_at(Kind::KarpenterNodePool as usize).0;
    /// The kinds that a read-only command plans with.
    pub const PREVIEWED: &[Kind] = Kind::ALL.split_at(Kind::CronJob as usize).0;

    /// The kinds that a simulation reads.
    pub const DESCRIBED: &[Kind] = Kind::ALL.split_at(Kind::Event as usize).0;

    pub fn named(name: &str) -> Option<Kind> {
        Kind::ALL.iter().copied().find(|kind| kind.name() == name)
    }

    /// The kind with this name in the API group of `api_version`, whatever the version.
    pub fn find(api_version: &str, name: &str) -> Option<Kind> {
        fn group(api_version: &str) -> &str {
            api_version.rsplit_once('/').map_or("", |(group, _)| group)
        }
        Kind::ALL
            .iter()
            .copied()
            .find(|kind| kind.bare_name() == name && group(kind.api_version()) == group(api_version))
    }

    /// The name in an object's `kind` field.
    pub fn bare_name(self) -> &'static str {
        self.name().split('.').next().unwrap_or_default()
    }

    /// The versions to try where the server does not have `api_version`.
    pub fn older_api_versions(self) -> &'static [&'static str] {
        match self {
            Kind::PodGroup => &["scheduling.k8s.io/v1alpha2"],
            Kind::ProvisioningRequest => &["autoscaling.x-k8s.io/v1beta1"],
            Kind::DeviceTaintRule => &["resource.k8s.io/v1beta2", "resource.k8s.io/v1alpha3"],
            _ if self.is_of_devices() => &["resource.k8s.io/v1beta1"],
            _ => &[],
        }
    }

    pub fn is_of_devices(self) -> bool {
        (Kind::DeviceClass..=Kind::ResourceClaim).contains(&self)
    }

    /// The kinds of DRA and of gangs, which many clusters do not serve or do not use.
    pub fn is_optional(self) -> bool {
        (Kind::DeviceClass..=Kind::PodTemplate).contains(&self)
    }

    pub fn is_karpenters(self) -> bool {
        matches!(self, Kind::KarpenterNodePool | Kind::NodeClaim | Kind::EC2NodeClass)
    }

    /// Whether Poolwright installs this kind's CRD.
    pub fn is_ours(self) -> bool {
        matches!(self, Kind::NodePool | Kind::Autoscaler | Kind::NodeOperation | Kind::Pause | Kind::NodeReadinessRule)
    }
}

/// Parses a kind as kubectl does: in any case, singular, plural or short, with or without its API group.
impl std::str::FromStr for Kind {
    type Err = String;

    fn from_str(text: &str) -> Result<Self, String> {
        use Kind::*;
        let short = [
            ("deploy", Deployment),
            ("rs", ReplicaSet),
            ("sts", StatefulSet),
            ("ds", DaemonSet),
            ("cj", CronJob),
            ("po", Pod),
            ("no", Node),
            ("pool", NodePool),
            ("pwpool", NodePool),
            ("pdb", PodDisruptionBudget),
            ("hpa", HorizontalPodAutoscaler),
            ("vpa", VerticalPodAutoscaler),
            ("quota", ResourceQuota),
            ("nrr", NodeReadinessRule),
            ("pvc", PersistentVolumeClaim),
        ];
        let names = || Kind::ALL.iter().flat_map(|kind| [(kind.name(), *kind), (kind.plural(), *kind)]).chain(short);
        let word = text.split('.').next().unwrap_or_default();
        if text.ends_with(".karpenter.sh") && word.trim_end_matches('s').eq_ignore_ascii_case("nodepool") {
            return Ok(KarpenterNodePool);
        }
        names().find(|(name, _)| name.eq_ignore_ascii_case(word)).map(|(_, kind)| kind).ok_or_else(|| {
            let meant = crate::likely(word, Kind::ALL.iter().map(|kind| kind.name()));
            format!(
                "unknown kind {text:?}; {}",
                meant.map_or("write one like deployment".into(), |meant| format!("did you mean {meant}?"))
            )
        })
    }
}

impl fmt::Display for Kind {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        f.write_str(self.name())
    }
}

/// The namespace is empty for cluster-scoped objects.
#[derive(Clone, Debug, Default, PartialEq, Eq, PartialOrd, Ord, Hash)]
pub struct Key {
    pub namespace: Symbol,
    pub name: Symbol,
}

impl Key {
    pub fn new(namespace: &Symbol, name: &Symbol) -> Self {
        Self { namespace: namespace.clone(), name: name.clone() }
    }
}

impl fmt::Display for Key {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        let slash = if self.namespace.is_empty() { "" } else { "/" };
        write!(f, "{}{slash}{}", self.namespace, self.name)
    }
}

#[derive(Clone, Debug, PartialEq, Eq, PartialOrd, Ord, Hash)]
pub struct ObjectRef {
    pub kind: Kind,
    pub key: Key,
}

impl ObjectRef {
    pub fn cluster_scoped(kind: Kind, name: &Symbol) -> Self {
        Self { kind, key: Key::new(&Symbol::default(), name) }
    }
}

impl fmt::Display for ObjectRef {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        write!(f, "{}/{}", self.kind, self.key)
    }
}

/// The metadata that a write needs for its precondition. Empty for an object that no cluster has stored.
#[derive(Clone, Debug, Default, PartialEq, Eq)]
pub struct Meta {
    pub uid: String,
    pub version: u64,
    pub generation: i64,
    pub created: Time,
    pub deleting: bool,
    pub finalizers: Vec<String>,
}
