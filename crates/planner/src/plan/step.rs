//! The requests that a plan asks the executor to make.

use std::time::Duration;

use model::{
    AutoscalerStatus, DrainMark, Gate, GroupSpec, Key, Meta, Node, NodeState, ObjectRef, Operation, PoolStatus,
    ProviderId, Reason, Release, RuleStatus, Symbol, Taint, Time,
};

use crate::plan::event::Event;

#[derive(Clone, Debug, PartialEq)]
pub struct Action {
    pub step: Step,
    pub reason: Reason,
    /// Sent once the step has succeeded.
    pub events: Vec<Event>,
}

/// One request. Every step is safe to repeat, and carries the precondition under which it was decided. A step for a
/// provider names its group in `pool`, by the group's key in `Snapshot::groups`.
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
    /// Delete the pod without the Eviction API, which bypasses its PDB.
    DeletePod {
        pod: Key,
        uid: String,
        grace: Duration,
    },
    /// Detach the pod from its ReplicaSet, which then starts another.
    ReleasePod {
        pod: Key,
        uid: String,
        release: Release,
    },
    /// Return a released pod to its ReplicaSet.
    RestorePod {
        pod: Key,
        uid: String,
        hash: Symbol,
    },
    /// Give the pod a toleration for the node that is reserved for it.
    SteerPod {
        pod: Key,
        uid: String,
        slot: Symbol,
        has_tolerations: bool,
    },
    /// Set or remove the pod's deletion cost, unless someone else has set one.
    SetDeletionCost {
        pod: Key,
        uid: String,
        cost: Option<i32>,
    },
    WriteRuleStatus {
        rule: Symbol,
        meta: Meta,
        status: Box<RuleStatus>,
    },
    /// Write the conditions of a ProvisioningRequest.
    AnswerRequest {
        request: Key,
        meta: Meta,
        conditions: Vec<model::Condition>,
    },
    SetFinalizers {
        object: ObjectRef,
        meta: Meta,
        finalizers: Vec<String>,
    },
    ReadEvents {
        operation: Symbol,
        node: Symbol,
    },
    /// Reboot the machine, at most once for each token.
    RebootMachine {
        pool: Symbol,
        operation: Symbol,
        machine: Symbol,
        token: String,
    },
    /// Read the node and its pods from the API server, bypassing the cache.
    CheckNode {
        operation: Symbol,
        node: Symbol,
    },
    /// Look for the machine's node in the API server, bypassing the cache.
    CheckMachine {
        operation: Symbol,
        provider_id: ProviderId,
    },
    DeleteNode {
        node: Symbol,
        uid: String,
    },
    /// Create the group with no machines, or change the spec of its future machines.
    ConfigureGroup {
        pool: Symbol,
        spec: Box<GroupSpec>,
    },
    /// Set the target to `to` if it is still `from`. Lowering the target only withdraws orders, and deletes no machine.
    ResizeGroup {
        pool: Symbol,
        operation: Option<Symbol>,
        from: u32,
        to: u32,
    },
    /// Delete a flexible pool's group if it is empty.
    DeleteGroup {
        pool: Symbol,
    },
    /// Delete one machine and lower the target by one.
    DeleteMachine {
        pool: Symbol,
        operation: Symbol,
        machine: Symbol,
    },
}

/// Changes to one node. A field that is `None` or empty changes nothing.
#[derive(Clone, Debug, Default, PartialEq)]
pub struct NodePatch {
    pub node: Symbol,
    pub meta: Meta,
    /// `None` removes the label.
    pub labels: Vec<(Symbol, Option<Symbol>)>,
    /// The node's complete list of taints, if the list changes.
    pub taints: Option<Vec<Taint>>,
    pub cordoned: Option<bool>,
    pub state: Option<NodeState>,
    pub gates: Option<Vec<Gate>>,
    pub gate_changes: Vec<GateChange>,
    /// Removes the `poolwright.dev/request` annotation.
    pub request_done: bool,
    pub drain_mark: Option<Option<DrainMark>>,
    /// Removes the `poolwright.dev/state` annotation.
    pub forgets_state: bool,
}

impl NodePatch {
    pub fn of(node: &Node) -> Self {
        Self { node: node.name.clone(), meta: node.meta.clone(), ..Self::default() }
    }

    /// Each bootstrap-only rule that the node has just completed, with the suffix of the rule's annotation key.
    pub fn completions(&self) -> impl Iterator<Item = (&Symbol, &Symbol)> {
        self.gate_changes.iter().filter_map(|change| match &change.event {
            GateEvent::Completed { id, .. } => Some((&change.rule, id)),
            _ => None,
        })
    }

    /// Applies the patch to `node` as the API server would.
    pub fn apply(&self, node: &mut Node) {
        for (key, value) in &self.labels {
            node.labels.retain(|known, _| known != key);
            value.iter().for_each(|value| node.labels.insert(key.clone(), value.clone()));
        }
        self.taints.iter().for_each(|taints| node.taints.clone_from(taints));
        self.gates.iter().for_each(|gates| node.gates.clone_from(gates));
        node.cordoned = self.cordoned.unwrap_or(node.cordoned);
        node.state = self.state.clone().or(node.state.take()).filter(|_| !self.forgets_state);
        node.bootstrapped.extend(self.completions().map(|(_, id)| id.clone()));
        node.request.take_if(|_| self.request_done);
        node.drain_mark = self.drain_mark.unwrap_or(node.drain_mark);
    }
}

#[derive(Clone, Debug, PartialEq)]
pub struct GateChange {
    pub rule: Symbol,
    pub event: GateEvent,
    /// The rule's conditions that the node does not meet.
    pub unmet: Vec<Symbol>,
    /// When one of the rule's conditions last changed.
    pub changed: Option<Time>,
}

#[derive(Clone, Debug, PartialEq)]
pub enum GateEvent {
    Added,
    Adopted,
    Removed,
    /// `took` is the node's age, unless it is older than the rule.
    Completed {
        id: Symbol,
        took: Option<Duration>,
    },
}
