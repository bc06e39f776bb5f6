//! The packer, which places pod groups on existing and new nodes in the scheduling simulation, and can undo placements.

mod buying;
mod existing;

use std::cmp::Reverse;

use model::{Pod, Resources, Sizing};
use rustc_hash::{FxHashMap, FxHashSet};
use scheduling::{Cluster, FilterFailure, NodeId, TemplateNodes};

use crate::{
    packing::{appraisal, demand::PodEquivalenceGroup, diversity::Diversity},
    state::{cluster::ClusterState, limits::ScaleUpLimits},
};

pub(crate) struct Choice {
    /// The chosen pool, and the similar pools that its new nodes are balanced across.
    pub pools: Vec<usize>,
    pub most_nodes: u32,
    /// Buying stops at a node whose pods are worth less than this.
    pub least_value: f64,
}

#[derive(Clone, Copy)]
pub(crate) struct Rules {
    /// Whether a pod may use a pool that has failed since the pod was created.
    pub retry: bool,
    /// Whether zone spreads, including soft spreads, count every zone in which a pool could add a node.
    pub balanced: bool,
}

#[derive(Clone, Copy, PartialEq)]
enum Origin {
    Ordered,
    /// Bought whether or not these pods need it, for example to replace a node or to bring the pool up to its size.
    Required,
    /// Bought for pods, and kept whatever the rest of the packing is.
    Kept,
    Bought,
}

#[derive(Clone, Copy)]
struct UpcomingNode {
    node_id: NodeId,
    pool: usize,
    origin: Origin,
}

/// A number of pods from one pod group on one node.
#[derive(Clone, Copy)]
pub(crate) struct Share {
    pub pod_group: usize,
    pub node_id: NodeId,
    pub pods: usize,
}

/// The pods that some new nodes of one pool would take.
#[derive(Default)]
pub(crate) struct Load {
    pub nodes: u32,
    pub pods: usize,
    pub value: f64,
    pub requests: Resources,
}

pub(crate) struct Packer<'f, 'a> {
    cluster_state: &'f ClusterState<'a>,
    pub cluster: &'f mut Cluster<'a>,
    pub pod_groups: Vec<PodEquivalenceGroup<'a>>,
    pub usable: Vec<NodeId>,
    upcoming: Vec<UpcomingNode>,
    pub room: ScaleUpLimits<'f, 'a>,
    /// By pool.
    template_nodes: Vec<TemplateNodes>,
    /// By pool: an absent node that stands for the pool's zone.
    samples: Vec<NodeId>,
    /// By pool: the first pool that is in the same topology domains, as far as that is known without comparing labels.
    places: Vec<usize>,
    /// The pool of each node that has been opened.
    pool_of: FxHashMap<NodeId, usize>,
    pub diversity: Diversity,
    /// Every placement, in order, as a pod group and a node.
    pub log: Vec<(usize, NodeId)>,
}

impl<'f, 'a> Packer<'f, 'a> {
    pub fn new(
        cluster_state: &'f ClusterState<'a>,
        cluster: &'f mut Cluster<'a>,
        pod_groups: Vec<PodEquivalenceGroup<'a>>,
        usable: Vec<NodeId>,
    ) -> Self {
        let (samples, template_nodes) = cluster_state
            .pools
            .iter()
            .map(|pool| {
                let sample = cluster.add_node(pool.template.node_info(0));
                cluster.set_present(sample, false);
                (sample, pool.template.nodes_in(cluster))
            })
            .unzip();
        let mut first = FxHashMap::default();
        let places = cluster_state.pools.iter().enumerate().map(|(at, pool)| match &pool.offering {
            Some(own) => *first.entry((pool.owner, &own.zone, own.capacity_type)).or_insert(at),
            None => at,
        });
        let room = ScaleUpLimits::new(cluster_state);
        let mut packer = Self {
            places: places.collect(),
            pool_of: FxHashMap::default(),
            diversity: Diversity::default(),
            cluster_state,
            cluster,
            pod_groups,
            usable,
            upcoming: Vec::new(),
            room,
            template_nodes,
            samples,
            log: Vec::new(),
        };
        packer.appraise();
        packer
    }

    fn appraise(&mut self) {
        let samples = Vec::from_iter((0..self.cluster_state.pools.len()).map(|pool| self.open(pool)));
        appraisal::appraise(self.cluster_state, self.cluster, &mut self.pod_groups, &samples);
        samples.into_iter().enumerate().for_each(|(pool, node_id)| self.close(pool, node_id));
        self.diversity = Diversity::of(self.cluster_state, &self.pod_groups);
    }

    pub fn open(&mut self, pool: usize) -> NodeId {
        let node_id = self.template_nodes[pool].add(self.cluster);
        self.pool_of.insert(node_id, pool);
        node_id
    }

    pub fn spot_offering(&self, node_id: NodeId) -> Option<usize> {
        let real = self.cluster_state.nodes.get(node_id).map(|state_node| state_node.pool);
        self.cluster_state.spot_offering(real.unwrap_or_else(|| self.pool_of.get(&node_id).copied()))
    }

    pub fn close(&mut self, pool: usize, node_id: NodeId) {
        self.template_nodes[pool].remove(self.cluster, node_id);
    }

    /// Adds the machines that are already ordered, and the machines that replacements and undersized pools must order.
    pub fn add_upcoming_nodes(&mut self) {
        for (at, pool) in self.cluster_state.groups() {
            let registered = pool.node_ids.iter().filter(|&&node_id| {
                self.cluster_state.nodes.unless_at_rest(node_id).is_some_and(|own| own.is_arriving())
            });
            self.upcoming.extend(registered.map(|&node_id| UpcomingNode {
                node_id,
                pool: at,
                origin: Origin::Ordered,
            }));
            for _ in 0..pool.expected {
                let node_id = self.open(at);
                self.upcoming.push(UpcomingNode { node_id, pool: at, origin: Origin::Ordered });
            }
        }
        for (pool, view) in self.cluster_state.groups() {
            for _ in &view.pending_replacements {
                self.add_required_node(pool);
            }
        }
        // The pools take turns, so that they share a cluster-wide limit.
        let mut short =
            Vec::from_iter(self.cluster_state.groups().filter(|(_, pool)| pool.parent.is_none()).map(|(at, _)| at));
        while !short.is_empty() {
            short.retain(|&pool| {
                self.room.size(pool) < self.cluster_state.pools[pool].bounds().0 && self.add_required_node(pool)
            });
        }
    }

    pub fn add_required_node(&mut self, pool: usize) -> bool {
        let grows = self.room.can_add(pool);
        if grows {
            let node_id = self.open(pool);
            self.room.add(pool, 1);
            self.upcoming.push(UpcomingNode { node_id, pool, origin: Origin::Required });
        }
        grows
    }

    /// Each upcoming node, with its pool.
    pub fn upcoming(&self) -> impl Iterator<Item = (NodeId, usize)> {
        self.upcoming.iter().map(|upcoming| (upcoming.node_id, upcoming.pool))
    }

    /// Runs `work` as if these upcoming nodes were not there to take pods.
    pub fn without<T>(&mut self, nodes: &[(NodeId, usize)], work: impl FnOnce(&mut Self) -> T) -> T {
        let hidden = Vec::from_iter(self.upcoming.extract_if(.., |own| nodes.contains(&(own.node_id, own.pool))));
        let result = work(self);
        self.upcoming.extend(hidden);
        result
    }

    pub fn mark(&self) -> usize {
        self.log.len()
    }

    pub fn place(&mut self, pod_group: usize, node_id: NodeId) {
        self.cluster.place(&self.pod_groups[pod_group].pod_info, node_id);
        self.pod_groups[pod_group].placed += 1;
        self.log.push((pod_group, node_id));
    }

    pub fn undo_to(&mut self, mark: usize) {
        for (pod_group, node_id) in self.log.drain(mark..).rev() {
            self.cluster.unplace(&self.pod_groups[pod_group].pod_info, node_id);
            self.pod_groups[pod_group].placed -= 1;
        }
    }

    /// Undoes the placements since `mark`, and sorts the upcoming nodes as every plan does: largest first.
    pub fn restart_from(&mut self, mark: usize) {
        self.undo_to(mark);
        self.pod_groups.iter_mut().for_each(|pod_group| pod_group.cursor = 0);
        let pools = &self.cluster_state.pools;
        self.upcoming.sort_by_key(|upcoming| {
            let size = &pools[upcoming.pool].template.base().allocatable;
            (Reverse((size.cpu, size.memory)), upcoming.pool)
        });
    }

    pub fn is_done(&self) -> bool {
        self.pod_groups.iter().all(|pod_group| pod_group.left() == 0)
    }

    pub fn may_use(&self, pod_group: &PodEquivalenceGroup<'_>, pool: usize, rules: Rules) -> bool {
        let failures = &self.cluster_state.pools[pool].failures;
        let has_failed_it = failures.last.is_some_and(|failed| failed >= pod_group.oldest);
        pod_group.hostable[pool] && (!has_failed_it || (rules.retry && !failures.tripped))
    }

    /// A pool without autoscaling grows to its size and no further. If it is flexible, the pods still choose the types.
    pub fn can_buy(&self, pool: usize) -> bool {
        let own = &self.cluster_state.pools[pool];
        (own.spec.sizing != Sizing::Fixed || own.parent.is_some()) && self.room.can_add(pool)
    }

    pub fn node_ids(&self, with_upcoming: bool) -> Vec<NodeId> {
        let upcoming = self.upcoming.iter().map(|upcoming| upcoming.node_id).filter(|_| with_upcoming);
        self.usable.iter().copied().chain(upcoming).collect()
    }

    /// The nodes that this plan would order, each with its pool.
    pub fn new_nodes(&self) -> impl Iterator<Item = (NodeId, usize)> {
        self.upcoming
            .iter()
            .filter(|upcoming| upcoming.origin != Origin::Ordered)
            .map(|upcoming| (upcoming.node_id, upcoming.pool))
    }

    /// The new nodes that are ordered only because pods need them.
    pub fn bought(&self) -> impl Iterator<Item = (NodeId, usize)> {
        self.upcoming
            .iter()
            .filter(|upcoming| upcoming.origin == Origin::Bought)
            .map(|upcoming| (upcoming.node_id, upcoming.pool))
    }

    /// The new nodes that pods need, whether or not they could still be dropped.
    pub fn for_pods(&self) -> impl Iterator<Item = (NodeId, usize)> {
        let own = self.upcoming.iter().filter(|upcoming| matches!(upcoming.origin, Origin::Bought | Origin::Kept));
        own.map(|upcoming| (upcoming.node_id, upcoming.pool))
    }

    /// The requests of the pods that are placed on a new node.
    pub fn load_of(&self, node_id: NodeId) -> Resources {
        let mut load =
            self.pool_of.get(&node_id).map(|&pool| self.cluster_state.pools[pool].template.room()).unwrap_or_default();
        load.add(self.cluster.free(node_id), -1);
        load
    }

    /// Keeps the current placements, and continues with other pod groups. Nodes bought so far can no longer be dropped.
    pub fn go_on_with(&mut self, pod_groups: Vec<PodEquivalenceGroup<'a>>) {
        (self.pod_groups, self.log) = (pod_groups, Vec::new());
        let bought = self.upcoming.iter_mut().filter(|upcoming| upcoming.origin != Origin::Ordered);
        bought.for_each(|upcoming| upcoming.origin = Origin::Required);
        self.appraise();
    }

    pub fn nodes_used(&self) -> impl Iterator<Item = NodeId> {
        self.log.iter().map(|(_, node_id)| *node_id)
    }

    /// By pool: how many nodes to add, and the pods they are for. A pool that only grows to its minimum lists no pods.
    pub fn orders(&self) -> Vec<(u32, Vec<&'a Pod>)> {
        let mut orders: Vec<_> = self.room.added.iter().map(|&nodes| (nodes, Vec::new())).collect();
        let growing: FxHashSet<usize> = self.for_pods().map(|(_, pool)| pool).collect();
        let bought = self
            .upcoming
            .iter()
            .filter(|upcoming| upcoming.origin != Origin::Ordered && growing.contains(&upcoming.pool));
        let pool_of: FxHashMap<NodeId, usize> = bought.map(|upcoming| (upcoming.node_id, upcoming.pool)).collect();
        for (pod, node_id) in self.placements() {
            pool_of.get(&node_id).into_iter().for_each(|&pool| orders[pool].1.push(pod));
        }
        orders
    }

    /// Each placed pod, with its node.
    pub fn placements(&self) -> impl Iterator<Item = (&'a Pod, NodeId)> {
        let mut seen = vec![0; self.pod_groups.len()];
        self.log.iter().map(move |&(pod_group, node_id)| {
            seen[pod_group] += 1;
            (self.pod_groups[pod_group].pods[seen[pod_group] - 1], node_id)
        })
    }

    /// Why one more pod of the group would not fit on a new node of the pool.
    pub fn failure_on_new_node(&mut self, pod_group: usize, pool: usize) -> Option<(FilterFailure, Resources)> {
        let node_id = self.open(pool);
        let failure = self.cluster.pre_filter(&self.pod_groups[pod_group].pod_info).failure(node_id);
        let free = self.cluster.free(node_id).clone();
        self.close(pool, node_id);
        Some((failure?, free))
    }

    pub fn obstacle(&mut self, pod_group: usize) -> Option<FilterFailure> {
        self.cluster.pre_filter(&self.pod_groups[pod_group].pod_info).obstacle()
    }
}
