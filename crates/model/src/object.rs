//! An object of any kind, as the cache receives it.

use crate::{
    Attachment, Autoscaler, Claim, Controller, DisruptionBudget, Labels, Meta, Node, Operation, Pod, Pool, Rule, Shape,
    StorageCapacity, StorageClass, Symbol, Volume,
};

#[derive(Clone, Debug)]
pub enum Object {
    Pool(Box<Pool>),
    Autoscaler(Box<Autoscaler>),
    Operation(Box<Operation>),
    /// An emergency stop, and the reason given for it.
    Pause(String),
    Rule(Box<Rule>),
    Node(Box<Node>),
    Pod(Box<Pod>),
    Namespace(Labels),
    Controller(Controller),
    DaemonSet(Shape),
    Budget(DisruptionBudget),
    Claim(Claim),
    Volume(Volume),
    StorageClass(StorageClass),
    /// How many volumes of each driver a node can attach.
    VolumeLimits(Vec<(Symbol, u32)>),
    Driver(crate::CsiDriver),
    DeviceClass(crate::DeviceClass),
    DeviceTaintRule(crate::DeviceTaintRule),
    ResourceSlice(crate::ResourceSlice),
    ResourceClaimTemplate(crate::Interned<crate::ClaimSpec>),
    ResourceClaim(crate::ResourceClaim),
    PodGroup(crate::PodGroup),
    ProvisioningRequest(Box<crate::ProvisioningRequest>),
    PodTemplate(Box<Pod>),
    StorageCapacity(StorageCapacity),
    Attachment(Attachment),
    /// The object exists but could not be parsed. A pod's node is kept if known, so that only that node is affected.
    Unreadable {
        problem: String,
        node: Option<Symbol>,
    },
}

impl Object {
    /// Only the kinds that Poolwright writes keep their metadata.
    pub fn meta(&self) -> Option<&Meta> {
        match self {
            Object::Pool(pool) => Some(&pool.meta),
            Object::Autoscaler(autoscaler) => Some(&autoscaler.meta),
            Object::Operation(operation) => Some(&operation.meta),
            Object::Rule(rule) => Some(&rule.meta),
            Object::Node(node) => Some(&node.meta),
            Object::ProvisioningRequest(request) => Some(&request.meta),
            _ => None,
        }
    }
}
