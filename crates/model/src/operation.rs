//! The record of an order or a disruption. Field comments become the CRD's descriptions.

use schemars::JsonSchema;
use serde::{Deserialize, Serialize};

use crate::{Code, Meta, Symbol, Time};

#[derive(Clone, Copy, Debug, PartialEq, Eq, Serialize, Deserialize, JsonSchema)]
pub enum OperationType {
    Launch,
    Remove,
}

// A launch is Ordering, then Arriving. A removal is Draining, then Deleting.
#[derive(Clone, Copy, Debug, PartialEq, Eq, Serialize, Deserialize, JsonSchema)]
pub enum Phase {
    Ordering,
    Arriving,
    Draining,
    Deleting,
    Succeeded,
    Failed,
    Cancelled,
}

#[derive(Clone, Debug, PartialEq, Serialize, Deserialize, JsonSchema)]
#[serde(rename_all = "camelCase")]
pub struct OperationSpec {
    pub r#type: OperationType,
    pub pool: Symbol,
    /// The pool's generation at the time. Editing a pool forgives its earlier failures.
    pub pool_generation: i64,
    /// The reason code of the decision.
    #[schemars(with = "String")]
    pub cause: Code,
    pub message: String,
    pub started: Time,
    /// Launch: the group's size before.
    #[serde(default, skip_serializing_if = "Option::is_none")]
    pub from: Option<u32>,
    /// Launch: the group's size after. It is absolute, so that a retry buys nothing twice.
    #[serde(default, skip_serializing_if = "Option::is_none")]
    pub to: Option<u32>,
    /// Up to ten of the pods that it makes room for, or evicts.
    #[serde(default, skip_serializing_if = "Vec::is_empty")]
    pub pods: Vec<String>,
    /// Remove: the node, unless the machine never had one.
    #[serde(default, skip_serializing_if = "Option::is_none")]
    pub node: Option<Symbol>,
    #[serde(default, skip_serializing_if = "Option::is_none")]
    pub node_uid: Option<String>,
    /// Remove: the provider's ID of the machine.
    #[serde(default, skip_serializing_if = "Option::is_none")]
    pub machine: Option<Symbol>,
}

#[derive(Clone, Debug, PartialEq, Serialize, Deserialize, JsonSchema)]
#[serde(rename_all = "camelCase")]
pub struct OperationStatus {
    pub phase: Phase,
    /// When the phase began.
    pub since: Time,
    /// The reason code of what it waits for, or of how it ended.
    #[schemars(with = "String")]
    pub code: Code,
    pub message: String,
    /// When the wait is given up.
    #[serde(default, skip_serializing_if = "Option::is_none")]
    pub deadline: Option<Time>,
    /// Draining: two for each pod to evict and one for each that is stopping. The deadline moves when it falls.
    #[serde(default, skip_serializing_if = "Option::is_none")]
    pub steps_left: Option<u32>,
}

#[derive(Clone, Debug, PartialEq)]
pub struct Operation {
    pub name: Symbol,
    pub meta: Meta,
    pub spec: OperationSpec,
    pub status: OperationStatus,
}

impl Operation {
    pub const MAX_PODS: usize = 10;

    pub fn is_open(&self) -> bool {
        !matches!(self.status.phase, Phase::Succeeded | Phase::Failed | Phase::Cancelled)
    }

    /// Whether the cluster is known to hold it. Nothing is done for an operation before that.
    pub fn is_stored(&self) -> bool {
        !self.meta.uid.is_empty()
    }

    pub fn is_launch(&self) -> bool {
        self.spec.r#type == OperationType::Launch
    }

    /// How many machines a launch adds.
    pub fn count(&self) -> u32 {
        self.spec.to.unwrap_or(0).saturating_sub(self.spec.from.unwrap_or(0))
    }
}
