//! Pods after admission, their controllers and their PodDisruptionBudgets.

use std::{borrow::Cow, fmt, str::FromStr, time::Duration};

use serde::{Deserialize, Deserializer, Serialize, Serializer};

use crate::{
    Disk, Interned, Key, Kind, Labels, NodeSelector, ObjectRef, Requirement, Resources, Selector, Symbol, Taint, Time,
    Toleration,
    well_known::{RESERVED_TAINT, TEMPLATE_HASH},
};

/// A pod's requirements on the node itself, regardless of the other pods there.
#[derive(Clone, Debug, Default, PartialEq, Eq, Hash)]
pub struct NodeFilter {
    pub selector: Selector,
    pub affinity: Option<NodeSelector>,
    pub tolerations: Vec<Toleration>,
}

impl NodeFilter {
    pub fn selects(&self, name: &Symbol, labels: &Labels) -> bool {
        self.selector.matches(labels)
            && self.affinity.as_ref().is_none_or(|affinity| affinity.matches(Some(name), labels))
    }

    /// A requirement that these labels fail, and that no other affinity term offers an alternative to.
    pub fn unmet(&self, labels: &Labels) -> Option<&Requirement> {
        let only_term =
            self.affinity.iter().filter(|affinity| affinity.0.len() == 1).flat_map(|affinity| &affinity.0[0].labels.0);
        self.selector.0.iter().chain(only_term).find(|requirement| !requirement.accepts(labels.value(&requirement.key)))
    }

    /// Whether the pod asks for a node by its name.
    pub fn pins_to_one_node(&self) -> bool {
        let is_name = |own: &Requirement| {
            own.operator == crate::Operator::In
                && (own.key == crate::well_known::HOSTNAME || own.key == "metadata.name")
        };
        let pins = |term: &crate::NodeSelectorTerm| term.labels.0.iter().chain(&term.name).any(is_name);
        self.selector.0.iter().any(is_name) || self.affinity.as_ref().is_some_and(|own| own.0.iter().all(pins))
    }

    pub fn tolerates(&self, taint: &Taint) -> bool {
        self.tolerations.iter().any(|toleration| toleration.tolerates(taint))
    }

    /// How long the pod may stay on a node with this taint. `None` means for ever.
    pub fn stays_for(&self, taint: &Taint) -> Option<Duration> {
        let toleration = self.tolerations.iter().find(|toleration| toleration.tolerates(taint));
        let seconds = toleration.map_or(Some(0), |toleration| toleration.seconds);
        seconds.filter(|_| taint.effect == crate::Effect::NoExecute).map(|seconds| Duration::from_secs(seconds.into()))
    }

    pub fn untolerated<'a>(&self, taints: &'a [Taint]) -> Option<&'a Taint> {
        taints.iter().find(|taint| taint.repels() && !self.tolerates(taint))
    }
}

#[derive(Clone, Debug, PartialEq, Eq, Hash)]
pub struct HostPort {
    /// `None` is every address.
    pub address: Option<Symbol>,
    pub protocol: Symbol,
    pub port: u16,
}

impl HostPort {
    pub fn conflicts_with(&self, other: &HostPort) -> bool {
        self.port == other.port
            && self.protocol == other.protocol
            && (self.address.is_none() || other.address.is_none() || self.address == other.address)
    }
}

/// A required pod affinity or anti-affinity term, with its namespaces and label keys resolved.
#[derive(Clone, Debug, PartialEq, Eq, Hash)]
pub struct AffinityTerm {
    pub selector: Option<Selector>,
    pub namespaces: Vec<Symbol>,
    pub namespace_selector: Option<Selector>,
    pub topology_key: Symbol,
}

#[derive(Clone, Debug, PartialEq, Eq, Hash)]
pub struct Spread {
    pub selector: Option<Selector>,
    pub topology_key: Symbol,
    pub max_skew: u32,
    pub min_domains: u32,
    /// `DoNotSchedule` rather than `ScheduleAnyway`.
    pub hard: bool,
    pub honours_node_affinity: bool,
    pub honours_taints: bool,
}

/// A constraint that the scheduling model cannot see.
#[derive(Clone, Debug, PartialEq, Eq, Hash)]
pub enum Unmodelled {
    ResourceClaims,
    /// Its PodGroup restricts where its pods go.
    PodGroup,
    Scheduler(Symbol),
    /// Only nodes that declare this feature can take the pod.
    NodeFeature(&'static str),
}

impl fmt::Display for Unmodelled {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        match self {
            Unmodelled::ResourceClaims => f.write_str("it uses DRA resource claims, and no DeviceClass is known"),
            Unmodelled::PodGroup => f.write_str("its PodGroup restricts where it goes, which is not modelled"),
            Unmodelled::NodeFeature(name) => write!(f, "it needs a node that declares {name}, which is not modelled"),
            Unmodelled::Scheduler(name) => write!(f, "it is placed by the scheduler {name}, which is not modelled"),
        }
    }
}

/// Soft constraints, which only affect the scheduler's choice among the nodes that fit.
#[derive(Clone, Debug, Default, PartialEq, Eq, Hash)]
pub struct Preferences {
    /// Preferred node affinity terms, each with its weight.
    pub nodes: Vec<(i32, NodeSelector)>,
    /// Preferred pod affinity terms, each with its weight. Anti-affinity has a negative weight.
    pub pods: Vec<(i32, AffinityTerm)>,
    /// The default requests that the scheduler adds when scoring, for containers that request nothing.
    pub assumed_cpu: i64,
    pub assumed_memory: i64,
}

/// Everything that the scheduler looks at, except volume claims. Replicas share the same shape.
#[derive(Clone, Debug, Default, PartialEq, Eq, Hash)]
pub struct PodShape {
    pub namespace: Symbol,
    pub labels: Labels,
    /// Includes 1 of the `pods` resource.
    pub requests: Resources,
    pub filter: Interned<NodeFilter>,
    pub host_ports: Vec<HostPort>,
    pub affinity: Vec<AffinityTerm>,
    pub anti_affinity: Vec<AffinityTerm>,
    pub spreads: Vec<Spread>,
    pub disks: Vec<Disk>,
    pub device_claims: Vec<crate::ClaimSource>,
    pub gang: Option<crate::Gang>,
    pub priority: i32,
    pub never_preempts: bool,
    /// See `Snapshot::unmodelled`, which knows more.
    pub unmodelled: Option<Unmodelled>,
    pub preferences: Preferences,
}

impl PodShape {
    /// A copy with a new value for a label, including in selectors that got the label from `matchLabelKeys`.
    pub fn relabelled(&self, key: &str, value: &Symbol) -> Shape {
        let (mut shape, old) = (self.clone(), self.labels.get(key));
        let preferred = shape.preferences.pods.iter_mut().map(|(_, term)| term);
        let terms = shape.affinity.iter_mut().chain(&mut shape.anti_affinity).chain(preferred);
        let selectors =
            terms.map(|term| &mut term.selector).chain(shape.spreads.iter_mut().map(|spread| &mut spread.selector));
        let requirements = selectors.flatten().flat_map(|selector| &mut selector.0).filter(|found| found.key == key);
        requirements
            .flat_map(|found| &mut found.values)
            .filter(|known| Some(&**known) == old)
            .for_each(|known| *known = value.clone());
        shape.labels.insert(key, value.clone());
        Shape::new(shape)
    }
}

pub type Shape = Interned<PodShape>;

#[derive(Clone, Copy, Debug, Default, PartialEq, Eq)]
pub enum PodPhase {
    #[default]
    Pending,
    Running,
    Finished,
}

#[derive(Clone, Copy, Debug, Default, PartialEq, Eq)]
pub enum PodRole {
    #[default]
    Ordinary,
    Daemon,
    /// The API's copy of a kubelet's static pod.
    Mirror,
}

#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub enum SafeToEvict {
    Yes,
    No,
    OnCompletion,
}

/// When a ReplicaSet scales down, it deletes the pods with the lowest cost first.
#[derive(Clone, Copy, Debug, Default, PartialEq, Eq)]
pub enum DeletionCost {
    #[default]
    Unset,
    /// Set by Poolwright.
    Own(i32),
    /// Set by anyone else.
    Foreign(i32),
}

impl DeletionCost {
    pub fn value(self) -> i32 {
        match self {
            DeletionCost::Unset => 0,
            DeletionCost::Own(value) | DeletionCost::Foreign(value) => value,
        }
    }
}

#[derive(Clone, Debug, PartialEq, Eq, PartialOrd, Ord, Hash)]
pub struct Owner {
    /// `None` for a kind that Poolwright does not read.
    pub kind: Option<Kind>,
    pub name: Symbol,
}

/// The larger fields that nearly all pods have in common. They are shared, because pods are most of the operator's memory.
#[derive(Clone, Debug, Default, PartialEq, Eq, Hash)]
pub struct PodOptions {
    pub grace: Duration,
    /// A volume whose data would be lost with the node, and that no annotation marks as safe to lose.
    pub local_volume: Option<Symbol>,
    pub scale_up_delay: Duration,
    /// Until when `karpenter.sh/do-not-disrupt` protects the pod.
    pub undisturbed_until: Option<Time>,
}

#[derive(Clone, Debug, Default, PartialEq)]
pub struct Pod {
    pub key: Key,
    pub uid: String,
    pub created: Time,
    pub shape: Shape,
    /// Names of the PersistentVolumeClaims that the pod mounts.
    pub claims: Vec<Symbol>,
    /// The ResourceClaims that were made for the pod: one for each of the shape's entries, then one for its extended
    /// resources. A name is empty where there is none.
    pub made_claims: Box<[Symbol]>,
    pub node: Option<Symbol>,
    /// The node on which the scheduler is preempting other pods for this pod.
    pub nominated_node: Option<Symbol>,
    pub gated: bool,
    /// The scheduler has tried the pod and found no node for it.
    pub unschedulable: bool,
    pub phase: PodPhase,
    pub ready: bool,
    /// The end of the grace period. Set once the pod is terminating.
    pub stops_by: Option<Time>,
    pub options: Interned<PodOptions>,
    /// The number of containers, sidecars included.
    pub containers: u16,
    pub role: PodRole,
    pub owner: Option<Owner>,
    pub safe_to_evict: Option<SafeToEvict>,
    pub evict_daemon: Option<bool>,
    /// The pod has an `emptyDir` volume, which `kubectl drain` asks about.
    pub empty_dir: bool,
    /// Whether the pod asks for its replacement to be Ready before it is evicted. `None` if it does not say.
    pub surges: Option<bool>,
    pub released: Option<Box<Release>>,
    pub deletion_cost: DeletionCost,
    /// For a pending pod: the slots whose reserved nodes it tolerates, oldest first. The shape omits these tolerations.
    pub reservations: Box<[Symbol]>,
}

/// The `poolwright.dev/released` annotation. The same write removes the pod's `pod-template-hash` label, so the
/// ReplicaSet starts a replacement while the released pod keeps serving.
#[derive(Clone, Debug, PartialEq, Serialize, Deserialize)]
#[serde(rename_all = "camelCase")]
pub struct Release {
    pub version: u32,
    pub replica_set: Symbol,
    pub hash: Symbol,
}

impl Release {
    pub const VERSION: u32 = 1;

    pub fn parse(annotation: &str) -> Option<Release> {
        serde_json::from_str::<Release>(annotation).ok().filter(|release| release.version == Self::VERSION)
    }
}

impl Pod {
    /// Whether a ResourceClaim has yet to be made from one of the pod's templates.
    pub fn lacks_a_claim(&self) -> bool {
        let mut sources = self.shape.device_claims.iter().enumerate();
        sources.any(|(at, source)| {
            matches!(source, crate::ClaimSource::Template(_))
                && self.made_claims.get(at).is_none_or(|own| own.is_empty())
        })
    }

    /// An extended resource may be served from a node's devices.
    pub fn may_hold_volumes_or_devices(&self) -> bool {
        let PodShape { disks, device_claims, requests, .. } = &*self.shape;
        !(self.claims.is_empty() && disks.is_empty() && device_claims.is_empty() && requests.extended.is_empty())
    }

    /// Its controller, if that is one of Kubernetes' own that replaces an evicted pod on another node.
    pub fn built_in_controller(&self) -> Option<ObjectRef> {
        self.controller().filter(|id| {
            matches!(id.kind, Kind::ReplicaSet | Kind::ReplicationController | Kind::StatefulSet | Kind::Job)
        })
    }

    pub fn is_pending(&self) -> bool {
        self.node.is_none() && self.phase != PodPhase::Finished && self.stops_by.is_none()
    }

    /// Whether anti-affinity keeps the pod's replacement off this node. A ReplicaSet creates the replacement while the
    /// pod is still terminating.
    pub fn repels_its_replacement(&self) -> bool {
        let is_own = |term: &AffinityTerm| {
            term.topology_key == crate::well_known::HOSTNAME
                && term.namespaces.contains(&self.key.namespace)
                && term.selector.as_ref().is_some_and(|selector| selector.matches(&self.shape.labels))
        };
        self.owner.as_ref().is_some_and(|owner| owner.kind == Some(Kind::ReplicaSet))
            && self.shape.anti_affinity.iter().any(is_own)
    }

    /// Whether pod affinity requires this pod to run on the same node as a pod like `other`.
    pub fn needs_to_be_beside(&self, other: &Pod) -> bool {
        self.shape.affinity.iter().any(|term| {
            term.topology_key == crate::well_known::HOSTNAME
                && (term.namespaces.contains(&other.key.namespace) || term.namespace_selector.is_some())
                && term.selector.as_ref().is_some_and(|selector| selector.matches(&other.shape.labels))
        })
    }

    /// Whether the pod has been given the toleration for the reserved node that has these taints.
    pub fn is_expected_by(&self, taints: &[Taint]) -> bool {
        taints.iter().any(|taint| taint.key == RESERVED_TAINT && self.reservations.contains(&taint.value))
    }

    /// A copy of the pod that tolerates the reserved taint, for testing it against the node that is reserved for it.
    pub fn admitted_to_reserved(&self) -> Pod {
        let (mut shape, mut filter) = ((*self.shape).clone(), (*self.shape.filter).clone());
        filter.tolerations.push(Toleration {
            key: Some(RESERVED_TAINT.into()),
            value: None,
            effect: None,
            seconds: None,
            ordering: None,
        });
        shape.filter = Interned::new(filter);
        Pod { shape: Shape::new(shape), ..self.clone() }
    }

    pub fn reference(&self) -> ObjectRef {
        ObjectRef { kind: Kind::Pod, key: self.key.clone() }
    }

    pub fn controller(&self) -> Option<ObjectRef> {
        let owner = self.owner.as_ref()?;
        Some(ObjectRef { kind: owner.kind?, key: Key::new(&self.key.namespace, &owner.name) })
    }

    /// The pod's Deployment, guessed from its ReplicaSet's name. For use when the ReplicaSet is not known.
    pub fn deployment_by_name(&self) -> Option<ObjectRef> {
        let hash = self.shape.labels.get(TEMPLATE_HASH)?;
        let name = self.owner.as_ref()?.name.strip_suffix(hash.as_str())?.strip_suffix('-')?;
        Some(ObjectRef { kind: Kind::Deployment, key: Key::new(&self.key.namespace, &name.into()) })
    }
}

/// A Deployment, ReplicaSet, ReplicationController, StatefulSet or Job.
#[derive(Clone, Debug, Default, PartialEq, Eq)]
pub struct Controller {
    pub replicas: u32,
    /// The Deployment of a ReplicaSet.
    pub deployment: Option<Symbol>,
    /// A Deployment whose strategy is Recreate.
    pub recreates: bool,
    /// A Deployment whose `maxSurge` is 0.
    pub never_surges: bool,
    /// Whether each pod's replacement must be Ready before the pod is evicted. `None` if the controller does not say.
    pub surges: Option<bool>,
    /// A Job: how many more of its pods can be evicted without failing it.
    pub retries: u32,
    /// A Job whose `podFailurePolicy` counts no eviction as a failure.
    pub ignores_evictions: bool,
    /// The pod template sets `nodeName`.
    pub pinned: bool,
    /// The conflicting controller that this workload runs, if it wants at least one replica.
    pub conflicting: Option<crate::ConflictingController>,
}

#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub enum IntOrPercent {
    Count(u32),
    Percent(u32),
}

impl IntOrPercent {
    /// Percentages round up.
    pub fn of(self, total: u32) -> u32 {
        match self {
            IntOrPercent::Count(count) => count,
            IntOrPercent::Percent(percent) => (u64::from(total) * u64::from(percent)).div_ceil(100) as u32,
        }
    }

    pub fn rounded_down(self, total: u32) -> u32 {
        match self {
            IntOrPercent::Count(count) => count,
            IntOrPercent::Percent(percent) => (u64::from(total) * u64::from(percent) / 100) as u32,
        }
    }
}

impl FromStr for IntOrPercent {
    type Err = String;

    fn from_str(text: &str) -> Result<Self, String> {
        let parsed = match text.strip_suffix('%') {
            Some(number) => number.parse().ok().filter(|percent| *percent <= 100).map(IntOrPercent::Percent),
            None => text.parse().ok().map(IntOrPercent::Count),
        };
        parsed.ok_or_else(|| format!("{text:?} is neither a count nor a percentage; write it like 2 or 10%"))
    }
}

impl Serialize for IntOrPercent {
    fn serialize<S: Serializer>(&self, serializer: S) -> Result<S::Ok, S::Error> {
        match self {
            IntOrPercent::Count(count) => serializer.serialize_u32(*count),
            IntOrPercent::Percent(percent) => serializer.collect_str(&format_args!("{percent}%")),
        }
    }
}

impl<'de> Deserialize<'de> for IntOrPercent {
    fn deserialize<D: Deserializer<'de>>(deserializer: D) -> Result<Self, D::Error> {
        crate::quantity::string_or_number(deserializer, "a count or a percentage")
    }
}

impl schemars::JsonSchema for IntOrPercent {
    fn schema_name() -> Cow<'static, str> {
        "IntOrPercent".into()
    }

    fn json_schema(_: &mut schemars::SchemaGenerator) -> schemars::Schema {
        schemars::json_schema!({"x-kubernetes-int-or-string": true, "pattern": "^([0-9]+|(100|[0-9]{1,2})%)$"})
    }
}

/// A PodDisruptionBudget.
#[derive(Clone, Debug, PartialEq)]
pub struct DisruptionBudget {
    pub selector: Option<Selector>,
    pub min_available: Option<IntOrPercent>,
    pub max_unavailable: Option<IntOrPercent>,
    pub always_allows_unready: bool,
    /// The operator that manages this PDB. Such a PDB allows an eviction once that operator sees the cordon or the
    /// eviction request.
    pub operator: Option<Symbol>,
    /// The PDB's status, from the disruption controller. A manifest has none.
    pub desired_healthy: Option<u32>,
    pub disruptions_allowed: Option<u32>,
    pub expected_pods: Option<u32>,
}
