//! The result of planning: the actions, and the summaries that commands and metrics show.

use std::time::Duration;

use model::{Code, DryRunResults, Key, Money, ObjectRef, Reason, Symbol, Time};

use crate::plan::{event::Event, step::Action};

#[derive(Clone, Debug, Default, PartialEq)]
pub struct Plan {
    pub actions: Vec<Action>,
    /// Writes that no decision waits for. Only a plan that searches for savings has any.
    pub background: Vec<Action>,
    /// Events that describe a state rather than an action. Each should be sent once while its state lasts.
    pub events: Vec<Event>,
    /// When to plan again if nothing changes.
    pub wake: Option<Time>,
    /// How often to look for savings.
    pub scan_interval: Duration,
    /// Whether something is in progress or waiting, so that a change to a bound pod could let it advance.
    pub is_busy: bool,
    pub launches: Vec<Launch>,
    pub removals: Vec<Removal>,
    pub replacements: Vec<Removal>,
    pub reboots: Vec<Removal>,
    /// Nodes that are kept, but lose some pods: before a NoExecute taint is added, or to another spot offering.
    pub drains: Vec<Removal>,
    /// Every node that is not removed, replaced, rebooted or drained, with the reason.
    pub kept: Vec<(Symbol, Reason)>,
    /// Pending pods that will still have no node, grouped by reason.
    pub unplaceable: Vec<(Vec<Key>, Reason)>,
    /// How many pending pods will have a node.
    pub placed_pods: usize,
    /// Pools that cannot reach their `size` or `minSize`.
    pub undersized: Vec<(Symbol, Reason)>,
    /// Flexible pools that have no offering at all.
    pub misfits: Vec<(Symbol, Reason)>,
    /// By pool: a field that has no effect with the catalogue at hand.
    pub cautions: Vec<(Symbol, String)>,
    /// Why some of the headroom cannot be provided.
    pub headroom_short: Option<Reason>,
    /// Set when the cluster is near or beyond the largest size that Kubernetes supports.
    pub size_warning: Option<Reason>,
    pub cost: Cost,
    pub gauges: Gauges,
}

/// The current state, for metrics.
#[derive(Clone, Debug, Default, PartialEq)]
pub struct Gauges {
    pub rules: Vec<RuleTally>,
    pub blocked_rolls: Vec<RollBlocker>,
    /// Why all disruption is halted.
    pub halt: Option<Code>,
    pub is_near_limits: bool,
    pub conflicts: Vec<model::ConflictingController>,
    /// By reason: how many pending pods will have no node. `placed_pods` counts the rest.
    pub unplaceable: std::collections::BTreeMap<Code, usize>,
    pub placed_pods: usize,
    /// By pool: how many nodes are neither usable, arriving nor leaving. A pool without such nodes is left out.
    pub unusable_nodes: std::collections::BTreeMap<Symbol, u32>,
}

/// Counts of the nodes that a readiness rule selects.
#[derive(Clone, Debug, Default, PartialEq)]
pub struct RuleTally {
    pub rule: Symbol,
    pub bootstrap_only: bool,
    /// How many nodes have the rule's taint. `released` counts the rest.
    pub gated: u32,
    pub released: u32,
    pub dry_run: Option<DryRunResults>,
}

/// The object that has blocked a roll for longer than the roll's deadline.
#[derive(Clone, Debug, PartialEq)]
pub struct RollBlocker {
    pub pool: Symbol,
    pub code: Code,
    /// The PDB if a PDB blocks the roll, and otherwise the node.
    pub blocker: ObjectRef,
}

#[derive(Clone, Debug, PartialEq)]
pub struct Launch {
    pub pool: Symbol,
    pub from: u32,
    pub nodes: u32,
    pub node_type: Option<Symbol>,
    pub zone: Option<Symbol>,
    pub capacity_type: model::CapacityType,
    /// The capacity of one node.
    pub capacity: model::Resources,
    /// The price of one node.
    pub hourly_price: Option<Money>,
    /// How many of the nodes are for headroom.
    pub for_headroom: u32,
    /// Whether an unused commitment covers such a node.
    pub is_committed: bool,
    pub reason: Reason,
}

#[derive(Clone, Debug, PartialEq)]
pub struct Removal {
    pub node: Symbol,
    pub pool: Symbol,
    pub hourly_price: Option<Money>,
    /// The price of the replacement's machine.
    pub new_price: Option<Money>,
    pub reason: Reason,
    pub evictions: usize,
    /// Pods that are their workload's only replica, so the workload is down while they move.
    pub outages: Vec<Key>,
}

/// The cluster's hourly cost before and after the plan.
#[derive(Clone, Debug, Default, PartialEq)]
pub struct Cost {
    pub before: Money,
    pub after: Money,
    pub currency: Symbol,
    /// How many existing or planned nodes the figures leave out because they have no price.
    pub unpriced_nodes: u32,
}
