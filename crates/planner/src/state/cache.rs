//! What earlier plans have found out about nodes.
//!
//! In a large cluster nearly every node is *at rest*: it is usable, healthy and up to date, nothing is in progress on it,
//! and it has its DaemonSet pods and just its pool's labels and taints. Such a node is judged once, and again only when
//! one of those changes. Most of a plan then passes over it.

use std::{cell::OnceCell, collections::BTreeMap, sync::Arc};

use model::{
    Code, Interned, Key, Labels, Machine, MachineState, Node, PoolSpec, ProviderId, Resources, Settings, Shape,
    Snapshot, Stamp, Symbol, Time, well_known,
};
use rustc_hash::FxHashMap;
use scheduling::{NodeId, NodeInfo};

use crate::{
    plan::builder::PlanBuilder,
    state::{
        membership::{self, MachineMatch},
        node::StateNode,
        node_config,
        node_index::NodeIndex,
        pool::PoolState,
        pool_config::PoolConfig,
    },
};

#[derive(Default)]
pub(crate) struct NodeCache {
    /// These three are in the order of `Snapshot::nodes`.
    seen: Vec<SeenNode>,
    pub rests: Vec<Option<Rest>>,
    pub matches: Vec<Option<MachineMatch>>,
    pub index: NodeIndex,
    /// In the order of the pools.
    groups: Vec<CachedGroup>,
    volume_limits: BTreeMap<Symbol, Vec<(Symbol, u32)>>,
    daemon_sets: BTreeMap<Key, Shape>,
    settings: Settings,
    /// How far the snapshot's log of bindings has been read.
    position: Stamp,
}

struct SeenNode {
    name: Symbol,
    stamp: Stamp,
    provider_id: Option<ProviderId>,
}

/// What is known of a node that is at rest.
pub(crate) struct Rest {
    /// It is new each time that the node comes to rest.
    pub stamp: Stamp,
    pub created: Time,
    pub kind: Interned<NodeKind>,
    /// Whether it is too full to be removed, once that has been asked, and until its pods or the settings change.
    pub is_well_used: OnceCell<bool>,
    group: Stamp,
    machine: Arc<Machine>,
}

/// Nodes at rest that have the same kind differ only in their names, ages, pods and devices.
#[derive(PartialEq, Eq, Hash)]
pub(crate) struct NodeKind {
    group: Stamp,
    /// A label that names the node has no value here.
    labels: Vec<(Symbol, Option<Symbol>)>,
    allocatable: Resources,
    capacity: Resources,
    volume_limits: Option<Vec<(Symbol, u32)>>,
}

impl NodeKind {
    fn of(node: &Node, group: Stamp, snapshot: &Snapshot) -> Self {
        let labels = node.labels.iter().map(|(key, value)| {
            let is_shared = key != well_known::HOSTNAME && !node.is_identified_by(key, value);
            (key.clone(), is_shared.then(|| value.clone()))
        });
        Self {
            group,
            labels: labels.collect(),
            allocatable: node.allocatable.clone(),
            capacity: node.capacity.clone(),
            volume_limits: snapshot.storage.limits.get(&node.name).cloned(),
        }
    }
}

/// The parts of a group's configuration that its nodes are judged by, and its machines.
struct CachedGroup {
    /// It is new whenever the configuration is.
    stamp: Stamp,
    key: Symbol,
    spec: PoolSpec,
    labels: Labels,
    name: Symbol,
    conditions: GroupConditions,
    machines: Vec<Arc<Machine>>,
}

#[derive(PartialEq)]
struct GroupConditions {
    has_version_skew: bool,
    is_duplicate: bool,
    accepts_spot: bool,
    lets_nodes_rest: bool,
}

impl GroupConditions {
    fn of(pool: &PoolConfig<'_>) -> Self {
        Self {
            has_version_skew: pool.version_skew.is_some(),
            is_duplicate: pool.is_duplicate(),
            accepts_spot: pool.flexible().is_some_and(|own| own.accepts(model::CapacityType::Spot)),
            lets_nodes_rest: pool.group.is_some()
                && pool.unmanaged_reason.is_none()
                && !pool.is_retiring()
                && pool.exclusion.as_ref().is_none_or(|why| why.code != Code::ExcludedByRequirement),
        }
    }
}

impl CachedGroup {
    fn of(pool: &PoolConfig<'_>) -> Self {
        Self {
            stamp: Stamp::fresh(),
            key: pool.key.clone(),
            spec: PoolSpec::clone(&pool.spec),
            labels: pool.labels.clone(),
            name: pool.group_name.clone(),
            conditions: GroupConditions::of(pool),
            machines: Vec::new(),
        }
    }

    fn describes(&self, pool: &PoolConfig<'_>) -> bool {
        (&self.spec, &self.labels, &self.name, &self.conditions)
            == (&*pool.spec, &pool.labels, &pool.group_name, &GroupConditions::of(pool))
    }
}

fn lets_its_node_rest(machine: &Machine) -> bool {
    machine.state == MachineState::Running
        && machine.outdated.is_none()
        && machine.interrupted_at.is_none()
        && machine.joined != Some(false)
}

/// For a node that has been judged.
pub(crate) fn has_come_to_rest(state_node: &StateNode<'_>, pool: &PoolState<'_>, snapshot: &Snapshot) -> bool {
    let node = state_node.node;
    let is_served = |(key, shape): (&Key, &Shape)| {
        state_node.pods.has_pod_of(key) || !NodeInfo::of(node, snapshot).admits(&shape.filter)
    };
    GroupConditions::of(pool).lets_nodes_rest
        && state_node.machine.is_some_and(lets_its_node_rest)
        && node_config::is_as_wanted(state_node, pool)
        && pool.is_current(state_node)
        && !(node.cordoned || node.state_unreadable)
        && (node.held_until, node.drain_mark, node.request) == (None, None, None)
        && node.gates.is_empty()
        && !node_config::OWN_TAINTS.iter().any(|key| node.has_taint(key))
        && snapshot.daemon_sets.iter().all(is_served)
}

impl NodeCache {
    /// Forgets what is known about the nodes that may no longer be at rest, apart from those with an operation.
    pub fn follow(
        &mut self,
        snapshot: &Snapshot,
        settings: &Settings,
        pools: &[PoolState<'_>],
        builder: &mut PlanBuilder,
    ) {
        if self.follow_nodes(snapshot) | self.follow_groups(pools) {
            self.matches = membership::match_machines(&self.index, pools);
            for (rest, matched) in self.rests.iter_mut().zip(&self.matches) {
                let now = matched.map(|own| (&self.groups[own.group()], own.position()));
                rest.take_if(|rest| {
                    now.is_none_or(|(group, at)| rest.group != group.stamp || rest.machine != group.machines[at])
                });
            }
        }
        self.follow_pods(snapshot, settings);
        if self.volume_limits != snapshot.storage.limits {
            let (old, new) = (&self.volume_limits, &snapshot.storage.limits);
            let changed = old.keys().chain(new.keys()).filter(|node| old.get(*node) != new.get(*node));
            changed.filter_map(|node| self.index.get(node)).for_each(|&node_id| self.rests[node_id] = None);
            self.volume_limits = new.clone();
        }
        if pools.iter().any(|pool| pool.spec.max_node_age.is_some()) {
            for (rest, matched) in self.rests.iter_mut().zip(&self.matches) {
                rest.take_if(|rest| {
                    matched.and_then(|own| pools[own.group()].expired_age(rest.created, builder)).is_some()
                });
            }
        }
    }

    /// Returns whether the index has changed.
    fn follow_nodes(&mut self, snapshot: &Snapshot) -> bool {
        let mut has_moved = !self.seen.iter().map(|own| &own.name).eq(snapshot.nodes.keys());
        if has_moved {
            let mut old = std::mem::take(&mut self.seen).into_iter().zip(std::mem::take(&mut self.rests)).peekable();
            (self.seen, self.rests) = snapshot
                .nodes
                .keys()
                .map(|name| {
                    while old.next_if(|(own, _)| own.name < *name).is_some() {}
                    let new = || (SeenNode { name: name.clone(), stamp: Stamp::default(), provider_id: None }, None);
                    old.next_if(|(own, _)| own.name == *name).unwrap_or_else(new)
                })
                .unzip();
        }
        for ((own, rest), (_, stamp, node)) in self.seen.iter_mut().zip(&mut self.rests).zip(snapshot.nodes.stamped()) {
            if own.stamp != stamp {
                has_moved |= own.provider_id != node.provider_id;
                (own.stamp, own.provider_id, *rest) = (stamp, node.provider_id.clone(), None);
            }
        }
        if has_moved {
            self.index.follow(self.seen.iter().map(|own| (&own.name, own.provider_id.as_ref())));
        }
        has_moved
    }

    /// Returns whether any group or machine has changed or moved.
    fn follow_groups(&mut self, pools: &[PoolState<'_>]) -> bool {
        let mut has_changed = self.groups.len() != pools.len();
        let mut old = FxHashMap::from_iter(self.groups.drain(..).enumerate().map(|own| (own.1.key.clone(), own)));
        for (at, pool) in pools.iter().enumerate() {
            let known = old.remove(&pool.key).filter(|(_, known)| known.describes(pool));
            has_changed |= known.as_ref().is_none_or(|(before, _)| *before != at);
            let mut known = known.map_or_else(|| CachedGroup::of(pool), |(_, known)| known);
            let machines = pool.group.map_or(&[][..], |group| &group.machines);
            if known.machines != machines {
                (known.machines, has_changed) = (machines.to_vec(), true);
            }
            self.groups.push(known);
        }
        has_changed
    }

    fn follow_pods(&mut self, snapshot: &Snapshot, settings: &Settings) {
        let log = snapshot.pods.bindings();
        let changes = log.since(std::mem::replace(&mut self.position, log.position()));
        let Some(changes) =
            changes.filter(|_| (&self.daemon_sets, &self.settings) == (&snapshot.daemon_sets, settings))
        else {
            (self.daemon_sets, self.settings) = (snapshot.daemon_sets.clone(), settings.clone());
            return self.rests.fill_with(|| None);
        };
        for change in changes {
            let Some(&node_id) = self.index.get(&change.node) else { continue };
            self.rests[node_id].take_if(|rest| {
                rest.is_well_used.take();
                change.is_daemon
            });
        }
    }

    /// Remembers that the node has come to rest.
    pub fn rest(&mut self, node_id: NodeId, snapshot: &Snapshot) {
        let node = snapshot.nodes.at(node_id);
        self.rests[node_id] = self.matches[node_id].map(|matched| {
            let group = &self.groups[matched.group()];
            Rest {
                stamp: Stamp::fresh(),
                created: node.meta.created,
                kind: Interned::new(NodeKind::of(node, group.stamp, snapshot)),
                is_well_used: OnceCell::new(),
                group: group.stamp,
                machine: group.machines[matched.position()].clone(),
            }
        });
    }
}
