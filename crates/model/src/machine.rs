//! Machines and groups of machines, as a provider reports them.

use std::{collections::BTreeMap, sync::Arc};

use schemars::JsonSchema;
use serde::{Deserialize, Serialize};

use crate::{Code, Labels, MachineSpec, Money, Quantity, Resources, Symbol, Taint, TaintKey, Time};

/// A machine's ID, normalised so that the node's spelling and the provider's spelling are equal.
#[derive(Clone, Debug, PartialEq, Eq, PartialOrd, Ord, Hash, Serialize, Deserialize)]
pub struct ProviderId(Symbol);

impl ProviderId {
    /// Clouds vary the case and the number of slashes. An empty ID identifies nothing.
    pub fn normalise(id: &str) -> Option<ProviderId> {
        let lower = id.trim().to_ascii_lowercase();
        let parts: Vec<&str> = lower.split('/').filter(|part| !part.is_empty()).collect();
        (!parts.is_empty()).then(|| ProviderId(parts.join("/").into()))
    }
}

/// Provider errors, classified by how the caller should respond.
#[derive(Clone, Copy, Debug, PartialEq, Eq, Serialize, Deserialize)]
pub enum ProviderFault {
    /// The call may or may not have taken effect: read again, then try again.
    Retry,
    OutOfStock,
    Quota,
    /// The group or the machine does not exist.
    Gone,
    Misconfigured,
    /// The provider cannot do such a thing at all.
    Unsupported,
}

impl ProviderFault {
    pub fn code(self) -> Code {
        match self {
            ProviderFault::Retry => Code::ProviderUnavailable,
            ProviderFault::OutOfStock => Code::OutOfStock,
            ProviderFault::Quota => Code::QuotaExceeded,
            ProviderFault::Gone => Code::GroupMissing,
            ProviderFault::Misconfigured => Code::ProviderRefused,
            ProviderFault::Unsupported => Code::ProviderUnsupported,
        }
    }
}

#[derive(Clone, Debug, PartialEq, Eq, Serialize, Deserialize, thiserror::Error)]
#[error("{message}")]
pub struct ProviderError {
    pub fault: ProviderFault,
    pub message: String,
}

impl ProviderError {
    pub fn new(fault: ProviderFault, message: impl Into<String>) -> Self {
        Self { fault, message: message.into() }
    }
}

#[derive(Clone, Debug, PartialEq, Eq, Serialize, Deserialize)]
pub enum MachineState {
    Creating,
    Running,
    /// The provider confirms that the machine is off, so nothing runs on it.
    Stopped,
    Failed(ProviderError),
    Deleting,
}

#[derive(Clone, Debug, PartialEq, Eq, Serialize, Deserialize)]
pub struct Machine {
    /// The provider's own ID for the machine.
    pub id: Symbol,
    pub provider_id: Option<ProviderId>,
    pub state: MachineState,
    /// Not every provider reports a creation time.
    pub created: Option<Time>,
    /// The spec that the machine was created with, as far as the provider knows.
    pub machine_spec: MachineSpec,
    /// The token of the last reboot that the provider accepted.
    pub last_reboot: Option<String>,
    /// How the machine differs from the pool's `providerOptions`, where only replacing it can fix that.
    pub outdated: Option<String>,
    /// The token of the order that made the machine, if the provider keeps it.
    pub token: Option<String>,
    /// When the provider will take the machine away.
    pub interrupted_at: Option<Time>,
    /// Whether the machine has ever had a node, if the provider keeps that on the machine.
    pub joined: Option<bool>,
}

impl Machine {
    pub fn new(id: &str, provider_id: &str, state: MachineState, created: impl Into<Option<Time>>) -> Self {
        let (provider_id, machine_spec) = (ProviderId::normalise(provider_id), MachineSpec::default());
        Self {
            id: id.into(),
            provider_id,
            state,
            created: created.into(),
            machine_spec,
            last_reboot: None,
            outdated: None,
            token: None,
            interrupted_at: None,
            joined: None,
        }
    }
}

/// The provider's description of a new node.
#[derive(Clone, Debug, Default, PartialEq, Serialize, Deserialize, JsonSchema)]
#[serde(rename_all = "camelCase", default)]
pub struct ProviderTemplate {
    #[serde(skip_serializing_if = "Option::is_none")]
    pub node_type: Option<Symbol>,
    #[schemars(with = "BTreeMap<Symbol, Quantity>")]
    pub capacity: Resources,
    /// Resources that are not listed are estimated from the capacity.
    #[schemars(with = "BTreeMap<Symbol, Quantity>")]
    pub allocatable: Resources,
    #[schemars(with = "BTreeMap<Symbol, Symbol>")]
    pub labels: Labels,
    pub taints: Vec<Taint>,
    #[serde(skip_serializing_if = "Option::is_none")]
    pub hourly_price: Option<Money>,
    /// How many volumes of each CSI driver a node can attach.
    #[serde(skip_serializing_if = "BTreeMap::is_empty")]
    pub volume_limits: BTreeMap<Symbol, u32>,
}

/// Something at the provider that also changes the group, and so conflicts with Poolwright.
#[derive(Clone, Debug, PartialEq, Serialize, Deserialize)]
pub struct ProviderConflict {
    /// The conflicting feature only repairs machines, so it matters only to a pool with `autohealing`.
    pub only_heals: bool,
    /// Names the conflict, and says how to turn it off.
    pub message: String,
}

/// A feature that some providers lack.
#[derive(Clone, Copy, Debug, PartialEq, Eq, Serialize, Deserialize, JsonSchema)]
pub enum Capability {
    Reboot,
    // Register new nodes with the taints that they are given.
    #[serde(rename = "BirthTaints")]
    RegistrationTaints,
    // Change the `MachineSpec` of a group's new machines.
    #[serde(rename = "Remake")]
    ChangeMachineSpec,
}

#[derive(Clone, Debug, Default, PartialEq, Serialize, Deserialize)]
pub struct Group {
    /// How many machines the group should have, not counting those being deleted.
    pub target: u32,
    /// Shared, so that a large group is cheap to copy and to compare with its copy.
    pub machines: Vec<Arc<Machine>>,
    /// The revision of the `GroupSpec` that new machines are made from.
    pub revision: String,
    /// The capabilities that the group's provider lacks.
    pub lacks: Vec<Capability>,
    /// Why the provider cannot create machines as the spec asks. It keeps using the previous configuration.
    pub unmet: Option<String>,
    pub provider_template: Option<ProviderTemplate>,
    /// The provider expects a scale-up to fail for lack of stock.
    pub sold_out: bool,
    /// Why the provider cannot reach the target, if no machine shows the error.
    pub failure: Option<ProviderError>,
    /// The smallest and the largest target that the provider accepts.
    pub limits: Option<(u32, u32)>,
    /// The group's minimum and maximum for Cluster Autoscaler, where the provider does not enforce them.
    pub suggested_bounds: Option<(u32, u32)>,
    pub conflicts: Vec<ProviderConflict>,
    /// Why the group's machines cannot be deleted right now. No node is then drained or launched for the sake of a
    /// deletion.
    pub cannot_delete: Option<String>,
    /// Poolwright created the group, and may delete it once it is empty.
    pub is_removable: bool,
    /// The provider marks each machine with its order's token, so it can finish an order that was cut short.
    pub resumes_orders: bool,
    /// The provider bills each period that has started in full, counted from the machine's creation.
    pub billing_period: Option<std::time::Duration>,
}

impl Group {
    /// The machines that are not being deleted.
    pub fn live_machines(&self) -> impl Iterator<Item = &Machine> {
        self.machines.iter().map(Arc::as_ref).filter(|machine| machine.state != MachineState::Deleting)
    }

    pub fn machines_mut(&mut self) -> impl Iterator<Item = &mut Machine> {
        self.machines.iter_mut().map(Arc::make_mut)
    }

    /// How many machines an order has made so far, if the provider can finish it.
    pub fn made_for(&self, token: &str) -> u32 {
        let own = self.machines.iter().filter(|machine| self.resumes_orders && machine.token.as_deref() == Some(token));
        own.count() as u32
    }

    /// Whether an order to grow from `from` to `to` machines has yet to be filled, in whole or in part.
    pub fn awaits(&self, (from, to): (u32, u32), token: &str) -> bool {
        match self.made_for(token) {
            _ if !self.resumes_orders || to < from => self.target == from && to != from,
            // Other machines may have gone since the order was recorded.
            made => made < to - from && self.target <= from + made,
        }
    }
}

/// The configuration for a group's new machines.
#[derive(Clone, Debug, PartialEq, Serialize, Deserialize)]
pub struct GroupSpec {
    pub revision: String,
    pub labels: Labels,
    /// The labels that the cloud and the agents are expected to add, while the pool has had no node. Only a virtual
    /// machine, which has neither, is given these.
    pub expected_labels: Option<Labels>,
    pub taints: Vec<Taint>,
    pub startup_taints: Vec<Taint>,
    /// The taints that Poolwright lifts itself: those of readiness rules, and during a launch the reservation.
    pub gates: Vec<Taint>,
    /// The labels and taints that Poolwright set on the group earlier, and so may remove. All others are the user's.
    pub given: RegistrationMetadata,
    /// The provider's own pool labels that pods or DaemonSets select the group's nodes by. New nodes must keep them.
    pub selected_labels: Vec<Symbol>,
    /// The machines that have a node, and that the provider has yet to mark as having joined.
    pub joined: Vec<Symbol>,
    pub capacity: Resources,
    pub allocatable: Resources,
    /// Only a virtual machine, which has no driver, is given these.
    pub resource_slices: Vec<Arc<crate::DeviceSet>>,
    pub machine_spec: MachineSpec,
    /// The pool's `providerOptions`, as JSON.
    pub options: String,
}

/// Machines that carry Poolwright's tags, whether or not a pool still names their group.
#[derive(Clone, Debug, PartialEq)]
pub struct TaggedGroup {
    pub provider: Provider,
    pub name: Symbol,
    /// The pool that the machines were launched for.
    pub pool: Symbol,
    pub machines: Vec<Symbol>,
}

/// The engine's latest knowledge of one pool's group.
#[derive(Clone, Debug, Default, PartialEq)]
pub struct GroupView {
    /// `None` if the provider has no such group, or has never answered.
    pub group: Option<Group>,
    /// What a flexible pool has in place of a group. It stays when a later read fails.
    pub catalogue: Option<Arc<crate::Catalogue>>,
    /// Why the last read failed, or why it is in doubt.
    pub error: Option<ProviderError>,
    /// A change is under way at the provider, so `group` is about to be outdated.
    pub busy: bool,
    /// The provider's refusal of a change, with the operation that asked for the change, if any.
    pub refusal: Option<(Option<Symbol>, ProviderError)>,
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn spellings_of_one_id_are_equal_and_an_empty_id_is_none() {
        assert_eq!(ProviderId::normalise("aws:///eu-1a/I-0ab "), ProviderId::normalise("aws://eu-1a/i-0ab"));
        assert_ne!(ProviderId::normalise("aws:///eu-1a/i-0ab"), ProviderId::normalise("aws:///eu-1b/i-0ab"));
        assert_eq!(ProviderId::normalise(" "), None);
    }
}

/// The labels and taints that upcoming nodes may register with, including those since removed from the spec.
#[derive(Clone, Debug, Default, PartialEq, Serialize, Deserialize, JsonSchema)]
#[serde(rename_all = "camelCase", default)]
pub struct RegistrationMetadata {
    #[serde(skip_serializing_if = "Vec::is_empty")]
    pub labels: Vec<Symbol>,
    #[serde(skip_serializing_if = "Vec::is_empty")]
    pub taints: Vec<TaintKey>,
    #[serde(skip_serializing_if = "Vec::is_empty")]
    pub startup_taints: Vec<TaintKey>,
    /// The taints of readiness rules.
    #[serde(skip_serializing_if = "Vec::is_empty")]
    pub gates: Vec<TaintKey>,
}

#[derive(Clone, Copy, Debug, PartialEq, Eq, PartialOrd, Ord, Hash, Serialize, Deserialize, JsonSchema)]
#[serde(rename_all = "lowercase")]
pub enum Provider {
    Scaleway,
    Aws,
    Hetzner,
    ClusterApi,
    ExternalGrpc,
    Virtual,
}

impl std::fmt::Display for Provider {
    fn fmt(&self, f: &mut std::fmt::Formatter<'_>) -> std::fmt::Result {
        f.write_str(&format!("{self:?}").to_lowercase())
    }
}
