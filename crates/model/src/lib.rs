//! Compact domain types. Nothing here knows Kubernetes' wire format, files or the clock.

pub mod catalogue;
mod code;
mod labels;
mod machine;
mod money;
mod node;
mod object;
mod operation;
mod pod;
mod pool;
mod quantity;
mod resources;
mod settings;
mod snapshot;
mod status;
mod storage;
mod symbol;
mod taint;
mod text;
mod time;
pub mod well_known;

pub use code::{Code, Reason};
pub use labels::{Labels, NodeSelector, NodeSelectorTerm, Operator, Requirement, Selector};
pub use machine::{Group, GroupSpec, GroupView, Machine, MachineState, ProviderError, ProviderFault, ProviderId};
pub use money::Money;
pub use node::{Node, NodeCheck, NodeState, TaintKey};
pub use object::{Key, Kind, Meta, Object, ObjectRef};
pub use operation::{Operation, OperationSpec, OperationStatus, OperationType, Phase};
pub use pod::{
    AffinityTerm, Controller, DisruptionBudget, HostPort, IntOrPercent, NodeFilter, Owner, Pod, PodPhase, PodRole,
    PodShape, SafeToEvict, Shape, Spread, Unmodelled,
};
pub use pool::{Mode, Pool, PoolSpec, Provider, Sizing};
pub use quantity::{Quantity, QuantityError};
pub use resources::Resources;
pub use settings::{Autoscaler, Expander, Limits, Settings};
pub use snapshot::Snapshot;
pub use status::{AutoscalerStatus, Birthmarks, Condition, HeldSize, Learned, PoolStatus, Unmatched};
pub use storage::{
    AccessModes, Attachment, Claim, ClaimState, CsiVolume, Disk, Storage, StorageCapacity, StorageClass, Volume,
};
pub use symbol::{Interned, Symbol, stable_hash};
pub use taint::{Effect, Taint, Toleration};
pub use text::{counted, printable, some_of};
pub use time::{Time, format_duration, parse_duration};
