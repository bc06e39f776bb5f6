//! Compact domain types. Nothing here knows Kubernetes' wire format, files or the clock.

mod bindings;
mod budgets;
mod capacity_type;
pub mod catalogue;
mod code;
mod conflict;
mod control_plane;
mod device;
mod device_claim;
mod devices;
mod flexible;
mod gang;
mod gate;
mod group_call;
mod labels;
mod layout_key;
mod machine;
mod machine_spec;
mod meta;
mod money;
mod node;
pub mod node_labels;
mod nodes;
mod object;
mod offering;
mod offerings_in_use;
mod operation;
mod overload;
mod pod;
mod pod_autoscaler;
mod pods;
mod pool;
mod quantity;
mod readiness;
mod report;
mod resources;
mod scenario;
mod schedule;
mod settings;
mod snapshot;
mod stamp;
mod status;
mod storage;
pub mod supported;
mod symbol;
mod taint;
mod text;
mod time;
mod usage;
mod version;
mod virtual_group;
pub mod well_known;
mod workload;

pub use bindings::{BindingChange, BindingLog};
pub use budgets::DisruptionBudgets;
pub use capacity_type::CapacityType;
pub use code::{Code, Reason};
pub use conflict::{ClusterAutoscalerStatus, ConflictingController};
pub use control_plane::{AuditLog, Lister, Measurements, MetricLabels, ObjectCounts, Scrape};
pub use device::{
    Attribute, Consumption, Counter, CounterSet, Device, DevicePool, DeviceSet, DeviceTaintRule, ResourceSlice,
    Verdicts,
};
pub use device_claim::{
    Allocation, Alternative, ClaimSource, ClaimSpec, DeviceClass, DeviceConstraint, DeviceId, ResourceClaim,
};
pub use devices::Devices;
pub use flexible::{Commitment, Committed, Flexible, SpotPolicy};
pub use gang::{Gang, PodGroup, ProvisioningClass, ProvisioningRequest};
pub use gate::Gate;
pub use group_call::{GroupCall, GroupRef, LATEST_INCREASE};
pub use labels::{Labels, NodeSelector, NodeSelectorTerm, Operator, Requirement, Selector};
pub use machine::{
    Capability, Group, GroupSpec, GroupView, Machine, MachineState, Provider, ProviderConflict, ProviderError,
    ProviderFault, ProviderId, ProviderTemplate, RegistrationMetadata, TaggedGroup,
};
pub use machine_spec::MachineSpec;
pub use meta::{Key, Kind, Meta, ObjectRef};
pub use money::Money;
pub use node::{ConditionStatus, DrainMark, Node, NodeCheck, NodeCondition, NodeState, Request};
pub use nodes::Nodes;
pub use object::Object;
pub use offering::{Catalogue, ExistingGroup, MachineType, Offer, Offering, OfferingRef, Specialty};
pub use offerings_in_use::OfferingsInUse;
pub use operation::{
    Evidence, NodeAssignment, Observation, Operation, OperationSpec, OperationStatus, OperationType, Phase, Repacking,
};
pub use overload::Overload;
pub use pod::{
    AffinityTerm, Controller, DeletionCost, DisruptionBudget, HostPort, IntOrPercent, NodeFilter, Owner, Pod,
    PodOptions, PodPhase, PodRole, PodShape, Preferences, Release, SafeToEvict, Shape, Spread, Unmodelled,
};
pub use pod_autoscaler::{
    ContainerPolicy, HorizontalAutoscaler, Metric, MetricSource, MetricTarget, ScalingPolicy, ScalingRules,
    SelectPolicy, VerticalAutoscaler, VerticalMode,
};
pub use pods::{NodePods, Pods, Replica, namespace_label};
pub use pool::{HealingPolicy, Mode, Pool, PoolControls, PoolSpec, ScaleDownPolicy, Sizing, Symptom, UpgradePolicy};
pub use quantity::{Quantity, QuantityError};
pub use readiness::{
    ConditionResult, DryRunResults, FailedNode, NodeEvaluation, RequiredCondition, Rule, RuleSpec, RuleStatus,
    TaintStatus,
};
pub use report::{ClusterReport, ContainerState, Counts, Facts, Reading, SnapshotInfo, Visibility};
pub use resources::Resources;
pub use scenario::{AtRest, Expectation, LoadCurve, MachineBehaviour, NodeChoice, Placed, Scenario, ScenarioEvent};
pub use schedule::{Activity, Cron, Freeze, Schedule, ScheduledSize, Window};
pub use settings::{Autoscaler, Expander, Headroom, Limits, Settings};
pub use snapshot::Snapshot;
pub use stamp::Stamp;
pub use status::{
    AutoscalerStatus, Blocked, Condition, DesiredSize, Learned, OfferingStatus, PoolStatus, RollStatus,
    UndeclaredTaints, Unmatched,
};
pub use storage::{
    AccessModes, Attachment, Claim, ClaimState, CsiDriver, CsiVolume, Disk, Storage, StorageCapacity, StorageClass,
    Volume,
};
pub use symbol::{Interned, Symbol, stable_hash};
pub use taint::{Effect, Taint, TaintKey, Toleration};
pub use text::{counted, likely, printable, shell_word, some_of};
pub use time::{Time, format_duration, parse_duration, roughly};
pub use usage::Usage;
pub use version::{SkewPolicy, minor_version};
pub use virtual_group::VirtualGroup;
pub use workload::{
    Batch, Behaviour, Concurrency, Container, Description, Identity, PodFault, PodTemplate, Strategy, Workload,
};
