//! Nodes, and the state that Poolwright keeps on them.

use schemars::JsonSchema;
use serde::{Deserialize, Serialize};

use crate::{Gate, Labels, MachineSpec, Meta, Pod, ProviderId, Resources, Symbol, Taint, TaintKey, Time, well_known};

#[derive(Clone, Debug, Default, PartialEq)]
pub struct Node {
    pub name: Symbol,
    pub meta: Meta,
    pub provider_id: Option<ProviderId>,
    pub labels: Labels,
    pub taints: Vec<Taint>,
    pub cordoned: bool,
    pub allocatable: Resources,
    pub capacity: Resources,
    pub ready: bool,
    /// When `ready` took its present value.
    pub ready_changed: Time,
    /// `None` until Poolwright first manages the node.
    pub state: Option<NodeState>,
    /// The state annotation is present, but corrupt or written by a later version.
    pub state_unreadable: bool,
    pub scale_down_disabled: bool,
    /// Another controller has asked to delay the machine's deletion.
    pub deletion_delayed: bool,
    /// The node's pool according to another tool's label.
    pub foreign_pool: Option<Symbol>,
    /// The `namespace/name` of the node's MachineDeployment, according to Cluster API's annotations.
    pub machine_deployment: Option<Symbol>,
    pub conditions: Vec<NodeCondition>,
    pub kubelet_version: Option<Symbol>,
    pub boot_id: Option<Symbol>,
    pub gates: Vec<Gate>,
    /// The UIDs or names of the bootstrap-only rules that the node has passed.
    pub bootstrapped: Vec<Symbol>,
    pub held_until: Option<Time>,
    pub request: Option<Request>,
    /// The node is marked `karpenter.sh/do-not-disrupt`.
    pub do_not_disrupt: bool,
    pub drain_mark: Option<DrainMark>,
    /// The user allows the data on the node's local volumes to be deleted with the node.
    pub disposable_data: bool,
}

#[derive(Clone, Debug, Default, PartialEq)]
pub struct NodeCondition {
    pub kind: Symbol,
    pub status: ConditionStatus,
    pub since: Time,
    pub heartbeat: Time,
    pub reason: Symbol,
    pub message: Symbol,
}

/// The action that a user has asked for in the `poolwright.dev/request` annotation.
#[derive(Clone, Copy, Debug, PartialEq, Eq, Serialize, Deserialize)]
#[serde(rename_all = "kebab-case")]
pub enum Request {
    Reboot,
    Replace,
    Delete,
}

/// The `poolwright.dev/drain` annotation, which shows that `poolwright drain` is draining the node.
#[derive(Clone, Copy, Debug, PartialEq, Eq, Serialize, Deserialize)]
#[serde(rename_all = "camelCase")]
pub struct DrainMark {
    pub version: u32,
    pub own_cordon: bool,
    /// The command keeps extending this time, so the annotation expires soon after the command is killed.
    pub until: Time,
}

impl DrainMark {
    pub const VERSION: u32 = 1;

    pub fn parse(annotation: &str) -> Option<DrainMark> {
        serde_json::from_str::<DrainMark>(annotation).ok().filter(|mark| mark.version == Self::VERSION)
    }
}

impl Node {
    pub fn zone(&self) -> Option<&Symbol> {
        self.labels
            .value(crate::symbol!(well_known::ZONE))
            .or_else(|| self.labels.value(crate::symbol!(well_known::LEGACY_ZONE)))
    }

    pub fn node_type(&self) -> Option<&Symbol> {
        self.labels
            .value(crate::symbol!(well_known::INSTANCE_TYPE))
            .or_else(|| self.labels.value(crate::symbol!(well_known::LEGACY_INSTANCE_TYPE)))
    }

    pub fn is_control_plane(&self) -> bool {
        ["node-role.kubernetes.io/control-plane", "node-role.kubernetes.io/master"]
            .iter()
            .any(|role| self.labels.get(role).is_some())
    }

    pub fn has_taint(&self, key: &str) -> bool {
        self.taints.iter().any(|taint| taint.key == key)
    }

    pub fn condition(&self, kind: &Symbol) -> Option<&NodeCondition> {
        self.conditions.iter().find(|condition| condition.kind == *kind)
    }

    /// The annotation of a `poolwright drain` that is still running. Uncordoning the node also ends the drain.
    pub fn manual_drain(&self, now: Time) -> Option<DrainMark> {
        self.drain_mark.filter(|mark| self.cordoned && now < mark.until)
    }

    /// Whether Poolwright has cordoned the new node until its DaemonSet pods are bound.
    pub fn is_cordoned_for_daemons(&self) -> bool {
        self.cordoned && self.state.as_ref().is_some_and(|state| state.cordoned && !state.arrived)
    }

    /// Whether Poolwright still keeps pods off this new node, although a running operator would have opened it.
    pub fn has_overdue_reservation(&self, now: Time) -> bool {
        let until = self.state.as_ref().and_then(|state| state.reserved_until.or(state.daemons_until));
        let makes_room = self.cordoned && self.state.as_ref().is_some_and(|state| state.cordoned && until.is_some());
        (self.has_taint(well_known::RESERVED_TAINT) || self.is_cordoned_for_daemons() || makes_room)
            && self.ready
            && now > until.unwrap_or(self.ready_changed) + std::time::Duration::from_mins(1)
    }

    pub fn is_held(&self, now: Time) -> bool {
        self.held_until.is_some_and(|until| now < until)
    }

    pub fn unhealthy_since(&self) -> Option<Time> {
        self.state.as_ref()?.unhealthy_since
    }

    pub fn rebooted_at(&self) -> Option<Time> {
        self.state.as_ref()?.rebooted_at
    }

    /// The provider group that last listed the node's machine.
    pub fn listed_group(&self) -> Option<&Symbol> {
        self.state.as_ref()?.group.as_ref().filter(|group| !group.is_empty())
    }

    pub fn unneeded_since(&self) -> Option<Time> {
        self.state.as_ref()?.unneeded_since
    }
}

/// Stored as JSON in the `poolwright.dev/state` annotation, in the same write as the changes that it records.
#[derive(Clone, Debug, Default, PartialEq, Eq, Serialize, Deserialize)]
#[serde(rename_all = "camelCase", default)]
pub struct NodeState {
    pub version: u32,
    /// The pool's fingerprint when the node was first seen.
    pub fingerprint: String,
    /// Whether the node has finished arriving. Once this is set, the node never counts as arriving again.
    pub arrived: bool,
    /// The labels that Poolwright put on the node, and so may remove.
    #[serde(skip_serializing_if = "Vec::is_empty")]
    pub labels: Vec<Symbol>,
    #[serde(skip_serializing_if = "Vec::is_empty")]
    pub taints: Vec<TaintKey>,
    #[serde(skip_serializing_if = "Option::is_none")]
    pub unneeded_since: Option<Time>,
    #[serde(skip_serializing_if = "Option::is_none")]
    pub removing_since: Option<Time>,
    /// The machine spec that the provider reported, kept for the commands that do not call a provider.
    #[serde(skip_serializing_if = "Option::is_none")]
    #[serde(rename = "make")]
    pub machine_spec: Option<MachineSpec>,
    /// Kept here because a reboot resets the times of the node's conditions.
    #[serde(skip_serializing_if = "Option::is_none")]
    pub unhealthy_since: Option<Time>,
    /// When the node was rebooted for being unhealthy. Kept until the node has proven healthy.
    #[serde(skip_serializing_if = "Option::is_none")]
    pub rebooted_at: Option<Time>,
    /// Whether Poolwright cordoned the node.
    #[serde(skip_serializing_if = "std::ops::Not::not")]
    pub cordoned: bool,
    /// The node's slot in its launch's layout.
    #[serde(skip_serializing_if = "Option::is_none")]
    pub slot: Option<Symbol>,
    /// When the node's reservation ends. Set once the node is usable.
    #[serde(skip_serializing_if = "Option::is_none")]
    pub reserved_until: Option<Time>,
    /// When the node stops waiting for its DaemonSet pods. Set while it waits for nothing else.
    #[serde(skip_serializing_if = "Option::is_none")]
    pub daemons_until: Option<Time>,
    /// The taints that the node still had when it finished arriving, and that its pool does not declare.
    #[serde(skip_serializing_if = "Vec::is_empty")]
    pub undeclared_taints: Vec<TaintKey>,
    /// Since when the node has been NotReady with its machine missing from the provider's list.
    #[serde(skip_serializing_if = "Option::is_none")]
    pub machine_gone_since: Option<Time>,
    /// Since when the node has been Ready although its group has never listed its machine.
    #[serde(skip_serializing_if = "Option::is_none")]
    pub unlisted_since: Option<Time>,
    /// When the machine is taken away, according to an interruption notice.
    #[serde(skip_serializing_if = "Option::is_none")]
    pub interrupted_at: Option<Time>,
    /// Whether the provider gave that notice. It may need a while to find the notice again after a restart.
    #[serde(skip_serializing_if = "std::ops::Not::not")]
    pub interruption_is_certain: bool,
    /// The provider group that last listed the node's machine. Only that group's list can show that the machine is
    /// gone. Empty if the node has stayed Ready without a machine in its group.
    #[serde(skip_serializing_if = "Option::is_none")]
    pub group: Option<Symbol>,
}

impl NodeState {
    pub fn timers(&self) -> [Option<Time>; 9] {
        [
            self.unneeded_since,
            self.removing_since,
            self.unhealthy_since,
            self.rebooted_at,
            self.reserved_until,
            self.daemons_until,
            self.machine_gone_since,
            self.unlisted_since,
            self.interrupted_at,
        ]
    }

    pub const VERSION: u32 = 1;

    pub fn parse(annotation: &str) -> Option<NodeState> {
        serde_json::from_str::<NodeState>(annotation).ok().filter(|state| state.version == Self::VERSION)
    }
}

/// A node and its pods, read from the API server rather than the cache.
#[derive(Clone, Debug)]
pub struct NodeCheck {
    /// When the read was requested.
    pub at: Time,
    pub node: Option<Node>,
    pub pods: Vec<Pod>,
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn stored_state_of_version_1_opens_whole() {
        let stored = r#"{"version":1,"fingerprint":"ab","arrived":true,"labels":["a/b"],"taints":[{"key":"k","effect":"NoSchedule"}],"unneededSince":"2026-07-30T12:00:00Z","removingSince":"2026-07-30T12:10:00.25Z","make":{"nodeType":"t","version":"1.34.3","rootVolumeType":"v","rootVolumeBytes":1,"placementGroup":""},"unhealthySince":"2026-07-30T12:00:00Z","rebootedAt":"2026-07-30T12:15:00Z","cordoned":true,"slot":"0a1b2c3d-4","reservedUntil":"2026-07-30T12:00:20Z"}"#;
        assert_eq!(serde_json::to_string(&NodeState::parse(stored).unwrap()).unwrap(), stored);
    }

    #[test]
    fn state_from_another_version_is_not_guessed_at() {
        for stored in [r#"{"version":2}"#, "{}", "nonsense"] {
            assert_eq!(NodeState::parse(stored), None);
        }
    }
}

#[derive(Clone, Copy, Debug, Default, PartialEq, Eq, Serialize, Deserialize, JsonSchema)]
pub enum ConditionStatus {
    True,
    False,
    #[default]
    Unknown,
}
