//! What the planner decides.

use std::time::Duration;

use model::{
    AutoscalerStatus, GroupSpec, Key, Meta, Money, NodeState, ObjectRef, Operation, PoolStatus, ProviderId, Reason,
    Symbol, Taint, Time,
};

#[derive(Clone, Debug, Default, PartialEq)]
pub struct Plan {
    pub actions: Vec<Action>,
    /// Events about states rather than actions. Each is worth sending once while it lasts.
    pub notices: Vec<Notice>,
    /// When to plan again if nothing changes.
    pub wake: Option<Time>,
    pub launches: Vec<Launch>,
    pub removals: Vec<Removal>,
    /// Every node that is not in `removals`.
    pub kept: Vec<(Symbol, Reason)>,
    /// Pending pods that will still have no node, in groups that share a reason.
    pub unplaceable: Vec<(Vec<Key>, Reason)>,
    /// Pending pods that will have one.
    pub placed_pods: usize,
    /// Pools that cannot reach their `size` or `minSize`.
    pub undersized: Vec<(Symbol, Reason)>,
    pub cost: Cost,
}

#[derive(Clone, Debug, PartialEq)]
pub struct Launch {
    pub pool: Symbol,
    pub from: u32,
    pub nodes: u32,
    pub node_type: Option<Symbol>,
    pub zone: Option<Symbol>,
    /// Of one node.
    pub hourly_price: Option<Money>,
    pub reason: Reason,
}

#[derive(Clone, Debug, PartialEq)]
pub struct Removal {
    pub node: Symbol,
    pub pool: Symbol,
    pub hourly_price: Option<Money>,
    pub reason: Reason,
    pub evictions: usize,
    /// Pods that are their workload's only replica, so that it is down while they move.
    pub outages: Vec<Key>,
}

/// By the hour.
#[derive(Clone, Debug, Default, PartialEq)]
pub struct Cost {
    pub before: Money,
    pub after: Money,
    pub currency: Symbol,
    /// Nodes, present or planned, that the figures leave out for lack of a price.
    pub unpriced_nodes: u32,
}

#[derive(Clone, Debug, PartialEq)]
pub struct Action {
    pub step: Step,
    pub reason: Reason,
    /// Sent once the step has succeeded.
    pub notices: Vec<Notice>,
}

/// One request. Each can be repeated safely, and carries the precondition under which it was decided.
#[derive(Clone, Debug, PartialEq)]
pub enum Step {
    StartOperation(Box<Operation>),
    UpdateOperation(Box<Operation>),
    ForgetOperation {
        name: Symbol,
        meta: Meta,
    },
    PatchNode(Box<NodePatch>),
    WritePoolStatus {
        pool: Symbol,
        meta: Meta,
        status: Box<PoolStatus>,
    },
    WriteAutoscalerStatus {
        meta: Meta,
        status: AutoscalerStatus,
    },
    Evict {
        pod: Key,
        uid: String,
        grace: Duration,
    },
    /// Read the node and its pods from the API server, past the cache.
    CheckNode {
        operation: Symbol,
        node: Symbol,
    },
    /// Look for the machine's node in the API server, past the cache.
    CheckMachine {
        operation: Symbol,
        provider_id: ProviderId,
    },
    DeleteNode {
        node: Symbol,
        uid: String,
    },
    /// Create the group with no machines, or change what its new ones will be like.
    ConfigureGroup {
        pool: Symbol,
        spec: Box<GroupSpec>,
    },
    /// Set the target to `to` if it is `from`. Lowering it only withdraws orders: it never deletes a machine.
    ResizeGroup {
        pool: Symbol,
        operation: Option<Symbol>,
        from: u32,
        to: u32,
    },
    /// Delete one machine and lower the target by one.
    DeleteMachine {
        pool: Symbol,
        operation: Symbol,
        machine: Symbol,
    },
}

#[derive(Clone, Debug, PartialEq)]
pub struct NodePatch {
    pub node: Symbol,
    pub meta: Meta,
    /// `None` removes the label.
    pub labels: Vec<(Symbol, Option<Symbol>)>,
    /// The whole list, if it changes.
    pub taints: Option<Vec<Taint>>,
    pub state: NodeState,
}

/// A Kubernetes event.
#[derive(Clone, Debug, PartialEq, Eq, PartialOrd, Ord)]
pub struct Notice {
    pub object: ObjectRef,
    pub uid: String,
    /// Cluster Autoscaler's word for it, where it has one.
    pub reason: &'static str,
    pub warning: bool,
    pub message: String,
}

impl Notice {
    pub(crate) fn new(object: ObjectRef, uid: &str, reason: &'static str, why: &Reason) -> Self {
        Self { object, uid: uid.into(), reason, warning: false, message: why.to_string() }
    }

    pub(crate) fn warning(self) -> Self {
        Self { warning: true, ..self }
    }
}
