//! The state of every node. That of a node [at rest](super::cache) is worked out only if a plan asks for it.

use std::{
    cell::OnceCell,
    ops::{Index, IndexMut},
    sync::Arc,
};

use model::{Machine, Money, Operation, Settings, Snapshot, Stamp, Time};
use rustc_hash::FxHashMap;
use scheduling::NodeId;

use crate::{
    plan::{builder::PlanBuilder, mode::PlanMode},
    state::{
        cache::{NodeCache, Rest, has_come_to_rest},
        membership::{self, MachineMatch},
        node::{NodePhase, StateNode},
        node_index::NodeIndex,
        pool::PoolState,
        samples::{self, Sample},
    },
};

/// What a group's nodes have from the group.
struct GroupFacts<'a> {
    owner: usize,
    machines: &'a [Arc<Machine>],
    price: Option<Money>,
    is_spot: bool,
}

/// A node's position is that in `Snapshot::nodes`.
pub(crate) struct StateNodes<'a> {
    snapshot: &'a Snapshot,
    settings: &'a Settings,
    /// Only a node at rest may be missing.
    made: Vec<OnceCell<Box<StateNode<'a>>>>,
    matches: Vec<Option<MachineMatch>>,
    groups: Vec<GroupFacts<'a>>,
    /// Empty without a cache.
    rests: &'a [Option<Rest>],
    pub index: NodeIndex,
    samples: Vec<Sample>,
}

fn open_operations<'a>(snapshot: &'a Snapshot, index: &NodeIndex) -> FxHashMap<NodeId, &'a Operation> {
    let on_its_node = |operation: &'a Operation| {
        let node_id = *index.get(operation.spec.node.as_ref()?)?;
        (operation.spec.node_uid.as_ref() == Some(&snapshot.nodes.at(node_id).meta.uid)).then_some((node_id, operation))
    };
    snapshot.operations.values().filter(|operation| operation.is_open()).filter_map(on_its_node).collect()
}

impl<'a> StateNodes<'a> {
    /// Gives each of the pools its nodes, and judges them. The first `node_pools` are the NodePools. Without a cache, no
    /// node is at rest.
    pub fn survey(
        (snapshot, settings, mode): (&'a Snapshot, &'a Settings, PlanMode),
        (pools, node_pools): (&mut [PoolState<'a>], usize),
        mut cache: Option<&'a mut NodeCache>,
        builder: &mut PlanBuilder,
    ) -> Self {
        let mut nodes = Self::unjudged(snapshot, settings, pools, cache.as_deref_mut(), builder);
        let operations = open_operations(snapshot, &nodes.index);
        cache.iter_mut().for_each(|cache| operations.keys().for_each(|&node_id| cache.rests[node_id] = None));
        for node_id in 0..nodes.len() {
            let (node, matched) = (snapshot.nodes.at(node_id), nodes.matches[node_id]);
            let by_labels = || membership::group_by_labels(node, pools, node_pools, mode);
            let group = matched.map(MachineMatch::group).or_else(by_labels);
            if let Some(at) = group {
                let owner = pools[at].owner;
                pools[at].node_ids.push(node_id);
                pools[owner].node_ids.extend((owner != at).then_some(node_id));
                matched.into_iter().for_each(|own| pools[at].has_node[own.position()] = true);
            }
            let was_at_rest = cache.as_ref().is_some_and(|cache| cache.rests[node_id].is_some());
            let judged = |builder: &mut PlanBuilder| {
                let mut own = StateNode { operation: operations.get(&node_id).copied(), ..nodes.blank(node_id, group) };
                own.evaluate_rules(snapshot, builder);
                own.judge(group.map(|at| &pools[at].config), snapshot, settings, mode, builder);
                own
            };
            let rests = |own: &StateNode<'_>| group.is_some_and(|at| has_come_to_rest(own, &pools[at], snapshot));
            debug_assert!(!was_at_rest || rests(&judged(builder)), "{} is no longer at rest", node.name);
            let mut own = match was_at_rest {
                true if snapshot.rules.is_empty() => continue,
                true => nodes.at_rest(node_id),
                false => judged(builder),
            };
            if was_at_rest {
                own.evaluate_rules(snapshot, builder);
            } else if let Some(cache) = cache.as_mut().filter(|_| rests(&own)) {
                cache.rest(node_id, snapshot);
                own.is_at_rest = true;
            }
            // A heartbeat can go stale while the node stays the same.
            own.is_at_rest &= !own.rule_evaluations.iter().any(|evaluation| evaluation.wants_taint());
            nodes.made[node_id] = Box::new(own).into();
        }
        nodes.rests = cache.map_or(&[], |cache| &cache.rests);
        nodes.samples = samples::choose((0..nodes.len()).map(|node_id| nodes.rest(node_id)));
        for &sample in &nodes.samples {
            let StateNode { pool, node_pool, .. } = nodes[sample.node_id];
            let own = pool.into_iter().chain(node_pool.filter(|owner| Some(*owner) != pool));
            own.for_each(|at| pools[at].samples.push(sample));
        }
        nodes
    }

    fn unjudged(
        snapshot: &'a Snapshot,
        settings: &'a Settings,
        pools: &[PoolState<'a>],
        cache: Option<&mut NodeCache>,
        builder: &mut PlanBuilder,
    ) -> Self {
        let mut index = NodeIndex::default();
        let matches = match cache {
            Some(cache) => {
                cache.follow(snapshot, settings, pools, builder);
                index = cache.index.clone();
                cache.matches.clone()
            }
            None => {
                index.follow(snapshot.nodes.iter().map(|(name, node)| (name, node.provider_id.as_ref())));
                membership::match_machines(&index, pools)
            }
        };
        let groups = pools.iter().map(|pool| GroupFacts {
            owner: pool.owner,
            machines: pool.group.map_or(&[], |group| &group.machines),
            price: pool.template.price,
            is_spot: pool.spec.is_spot,
        });
        let made = std::iter::repeat_with(OnceCell::new).take(matches.len()).collect();
        Self { snapshot, settings, made, matches, groups: groups.collect(), rests: &[], index, samples: Vec::new() }
    }

    fn blank(&self, node_id: NodeId, group: Option<usize>) -> StateNode<'a> {
        let node = self.snapshot.nodes.at(node_id);
        StateNode {
            pool: group,
            node_pool: group.map(|at| self.groups[at].owner),
            machine: self.matches[node_id].map(|own| &*self.groups[own.group()].machines[own.position()]),
            ..StateNode::new(node, self.snapshot.pods.on(&node.name))
        }
    }

    /// What judging a node that is at rest would give.
    fn at_rest(&self, node_id: NodeId) -> StateNode<'a> {
        let mut own = self.blank(node_id, self.matches[node_id].map(MachineMatch::group));
        let group = own.pool.map(|at| &self.groups[at]);
        let listed = || own.listed_price(group.map(|group| group.is_spot), self.snapshot, self.settings);
        own.price = group.and_then(|group| group.price).or_else(listed);
        (own.phase, own.has_arrived, own.is_at_rest) = (NodePhase::Usable, true, true);
        own
    }

    fn rest(&self, node_id: NodeId) -> Option<&'a Rest> {
        self.rests.get(node_id)?.as_ref().filter(|_| self.unless_at_rest(node_id).is_none())
    }

    pub fn len(&self) -> usize {
        self.made.len()
    }

    pub fn get(&self, node_id: NodeId) -> Option<&StateNode<'a>> {
        (node_id < self.len()).then(|| &self[node_id])
    }

    /// This is slow in a large cluster. Most questions can be put to the nodes that are not at rest, or to the samples.
    pub fn iter(&self) -> impl ExactSizeIterator<Item = &StateNode<'a>> + Clone {
        (0..self.len()).map(|node_id| &self[node_id])
    }

    pub fn unless_at_rest(&self, node_id: NodeId) -> Option<&StateNode<'a>> {
        self.made[node_id].get().map(Box::as_ref).filter(|own| !own.is_at_rest)
    }

    /// Those of the nodes that are not at rest.
    pub fn not_at_rest<'s>(&'s self, node_ids: &'s [NodeId]) -> impl Iterator<Item = &'s StateNode<'a>> + Clone {
        node_ids.iter().filter_map(|&node_id| self.unless_at_rest(node_id))
    }

    /// Whether the node is at rest and `is_well_used`. The answer is kept, unless it may depend on devices.
    pub fn rests_well_used(&self, node_id: NodeId, is_well_used: impl Fn(&StateNode<'a>) -> bool) -> bool {
        let is_well_used = || is_well_used(&self[node_id]);
        let Some(rest) = self.rest(node_id) else { return false };
        if !self.snapshot.devices.slices().is_empty() {
            return is_well_used();
        }
        debug_assert!(rest.is_well_used.get().is_none_or(|known| *known == is_well_used()));
        *rest.is_well_used.get_or_init(is_well_used)
    }

    /// It stays the same while the node stays at rest.
    pub fn rest_stamp(&self, node_id: NodeId) -> Option<Stamp> {
        self.rest(node_id).map(|rest| rest.stamp)
    }

    pub fn created(&self, node_id: NodeId) -> Time {
        let known = self.rests.get(node_id).and_then(Option::as_ref);
        known.map_or_else(|| self.snapshot.nodes.at(node_id).meta.created, |rest| rest.created)
    }

    /// The samples of the whole cluster, each with the number of nodes that it stands for.
    pub fn samples(&self) -> impl Iterator<Item = (&StateNode<'a>, u32)> + Clone {
        self.of_samples(&self.samples)
    }

    pub fn of_samples<'s>(&'s self, samples: &'s [Sample]) -> impl Iterator<Item = (&'s StateNode<'a>, u32)> + Clone {
        samples.iter().map(|sample| (&self[sample.node_id], sample.nodes))
    }
}

impl<'a> Index<NodeId> for StateNodes<'a> {
    type Output = StateNode<'a>;

    fn index(&self, node_id: NodeId) -> &StateNode<'a> {
        self.made[node_id].get_or_init(|| Box::new(self.at_rest(node_id)))
    }
}

impl IndexMut<NodeId> for StateNodes<'_> {
    fn index_mut(&mut self, node_id: NodeId) -> &mut Self::Output {
        _ = &self[node_id];
        self.made[node_id].get_mut().expect("the state has just been made")
    }
}
