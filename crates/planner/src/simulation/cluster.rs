//! The scheduling simulation: the cluster as it will be once the changes in progress finish, for trying placements.

use model::{Pod, PodRole, Pods, Shape, Stamp, Taint, well_known};
use rustc_hash::FxHashMap;
use scheduling::{Cluster, ClusterCache, NodeId, NodeInfo, PodInfo, TemplateNodes};

use crate::{
    plan::mode::PlanMode,
    simulation::{headroom::PlaceholderPods, vacancies::Vacancies},
    state::{
        cluster::ClusterState,
        node::{NodePhase, StateNode},
        node_config,
        siblings::LABELS_SETTLE,
    },
};

/// A node's index in `ClusterState::nodes` is also its `NodeId` here.
pub(crate) struct SchedulingSimulation<'a> {
    pub cluster: Cluster<'a>,
    loads: FxHashMap<NodeId, NodeLoad<'a>>,
    /// Pods below this priority take up no room.
    least_priority: i32,
    pub pods: &'a Pods,

    /// By node: whether the plan counts on the node for a pod that is not there yet.
    pub promised: Vec<bool>,
    /// By node: whether the node accepts no more pods, as when its pods have been moved off.
    pub closed: Vec<bool>,
    /// The nodes that are on order, arriving or planned, each with its pool.
    pub upcoming: Vec<(NodeId, usize)>,
    /// By pool: how many of the upcoming nodes are not ordered yet.
    pub added: Vec<u32>,
    /// By pool, once a node of the pool has been added.
    template_nodes: FxHashMap<usize, TemplateNodes>,
    /// Empty unless some group is a spot offering whose replicas are diversified.
    pub spot: super::spot_offerings::SpotOfferings,
    /// The places that moving pods are steered to.
    pub vacancies: Vacancies,
    /// By shape: the position in the destinations where the last such pod went. The next search starts there.
    pub hints: FxHashMap<&'a Shape, usize>,
}

/// The pods that take up room on a node.
#[derive(Default)]
struct NodeLoad<'a> {
    /// Whether `pods` begins with those of the snapshot, which are added on first use.
    is_complete: bool,
    pods: Vec<(&'a Pod, PodInfo)>,
}

/// A stamp that stays the same for as long as the result of `simulated_node` does.
fn stamp_of(node_id: NodeId, cluster_state: &ClusterState<'_>) -> Option<Stamp> {
    let (nodes, devices) = (&cluster_state.nodes, &cluster_state.snapshot.devices);
    let awaits_capacity = || {
        !cluster_state.snapshot.storage.capacities.is_empty()
            && cluster_state.now < nodes.created(node_id) + LABELS_SETTLE
            && cluster_state
                .pool_of(&nodes[node_id])
                .is_some_and(|pool| !pool.template.base().volume_capacity.is_empty())
    };
    let has_devices = || {
        let own = || devices.on(&cluster_state.snapshot.nodes.at(node_id).name);
        !(devices.slices().is_empty() || (devices.shared().is_empty() && own().is_empty()))
    };
    nodes.rest_stamp(node_id).filter(|_| !awaits_capacity() && !has_devices())
}

fn simulated_node(state_node: &StateNode<'_>, cluster_state: &ClusterState<'_>) -> NodeInfo {
    let pool = cluster_state.pool_of(state_node);
    let mut node_info = NodeInfo::of(state_node.node, cluster_state.snapshot);
    node_info.taints.retain(|taint| taint.key != well_known::REMOVING_TAINT && taint.key != well_known::RESERVED_TAINT);
    let will_open = state_node.node.is_cordoned_for_daemons()
        && (state_node.is_arriving() || cluster_state.mode == PlanMode::Preview)
        && !pool.is_some_and(|pool| pool.is_retiring());
    node_info.cordoned &= !will_open;
    // Kubernetes removes a cordon's taint a moment after the cordon.
    if !node_info.cordoned {
        node_info.taints.retain(|taint| taint.key != well_known::UNSCHEDULABLE_TAINT);
    }
    for evaluation in state_node.rule_evaluations.iter().filter(|evaluation| evaluation.is_enforced()) {
        node_info.taints.retain(|taint| !taint.is(&evaluation.spec.taint));
    }
    node_info.taints.extend(
        state_node
            .rule_evaluations
            .iter()
            .filter(|evaluation| evaluation.wants_taint())
            .map(|evaluation| evaluation.spec.taint.clone()),
    );
    let Some(pool) = pool else { return node_info };
    if pool.unmanaged_reason.is_none() {
        node_config::apply_pool(state_node.node, pool, &mut node_info.labels, &mut node_info.taints);
    }
    let capacity = &pool.template.base().volume_capacity;
    if !capacity.is_empty()
        && (state_node.is_arriving() || cluster_state.now < state_node.node.meta.created + LABELS_SETTLE)
    {
        let is_published = |class| cluster_state.snapshot.storage.has_capacity_of(class, &state_node.node.labels);
        node_info.volume_capacity = capacity.iter().filter(|(class, _)| !is_published(class)).cloned().collect();
    }
    if state_node.is_arriving() {
        let template = pool.template.base();
        let has =
            |driver: &model::Symbol| node_info.devices.iter().any(|own| own.set.driver == *driver && own.is_complete);
        let awaited = Vec::from_iter(template.devices.iter().filter(|own| !has(&own.set.driver)).cloned());
        node_info.devices.extend(awaited);
        node_info.awaits_drivers = true;
        let labels = std::mem::replace(&mut node_info.labels, template.labels.clone());
        node_info.labels.overlay(&labels);
        node_info.taints.retain(|taint: &Taint| template.taints.iter().any(|kept| kept.is(taint)));
        for (name, amount) in template.allocatable.iter().filter(|(name, _)| state_node.node.allocatable.get(name) == 0)
        {
            node_info.allocatable.set(name, amount);
        }
    }
    node_info
}

/// The scheduler preempts no pod for its devices.
fn takes_room(pod: &Pod, least_priority: i32) -> bool {
    pod.role != PodRole::Ordinary
        || pod.shape.priority >= least_priority
        || !pod.shape.device_claims.is_empty()
        || !pod.made_claims.is_empty()
}

impl<'a> SchedulingSimulation<'a> {
    pub fn new(cluster_state: &ClusterState<'a>) -> Self {
        Self::with_cache(cluster_state, &mut ClusterCache::default())
    }

    pub fn with_cache(cluster_state: &ClusterState<'a>, cache: &mut ClusterCache) -> Self {
        let snapshot = cluster_state.snapshot;
        let mut cluster = cache.cluster(
            snapshot,
            cluster_state.nodes.index.by_name.clone(),
            |node_id| stamp_of(node_id, cluster_state),
            |node_id, _| simulated_node(&cluster_state.nodes[node_id], cluster_state),
        );
        let pending = || snapshot.pods.nominated().filter(|pod| !cluster_state.is_expendable(pod));
        // The scheduler preempts expendable pods to make room, unless a pod that may need the room forbids it.
        let cutoff = cluster_state.settings.expendable_pods_priority_cutoff;
        let expendables_yield = cluster_state.has_expendables()
            && !snapshot.pods.shapes().any(|shape| shape.never_preempts && shape.priority >= cutoff);
        let least_priority = if expendables_yield { cutoff } else { i32::MIN };
        for shape in snapshot.pods.shapes().take_while(|_| expendables_yield).filter(|own| own.priority < cutoff) {
            for pod in snapshot.pods.of_shape(shape).filter(|pod| !takes_room(pod, least_priority)) {
                if let Some(&id) = pod.node.as_ref().and_then(|node| cluster_state.nodes.index.get(node)) {
                    let pod_info = cluster.pod_info(pod);
                    cluster.unplace(&pod_info, id);
                }
            }
        }
        for (id, state_node) in cluster_state.not_at_rest() {
            let expected = cluster_state.pool_of(state_node).filter(|_| state_node.is_arriving());
            let is_expected = |shape: &Shape| expected.is_some_and(|pool| pool.template.daemon_pods.contains(shape));
            for (key, shape) in &snapshot.daemon_sets {
                if !state_node.pods.has_pod_of(key)
                    && (cluster.node_info(id).admits(&shape.filter) || is_expected(shape))
                {
                    let daemon = cluster.pod_info_of(shape);
                    cluster.place(&daemon, id);
                }
            }
        }
        let mut promised = vec![false; cluster_state.nodes.len()];
        for pod in pending().filter(|pod| cluster_state.awaits_preemption_until(pod).is_some()) {
            if let Some(&id) = pod.nominated_node.as_ref().and_then(|node| cluster_state.nodes.index.get(node)) {
                let pod_info = cluster.pod_info(pod);
                cluster.place(&pod_info, id);
                promised[id] = true;
            }
        }
        let (closed, added) = (vec![false; cluster_state.nodes.len()], vec![0; cluster_state.pools.len()]);

        let mut simulation = Self {
            spot: super::spot_offerings::SpotOfferings::of(cluster_state),
            cluster,
            loads: FxHashMap::default(),
            least_priority,
            pods: &snapshot.pods,
            promised,
            closed,
            upcoming: Vec::new(),
            added,
            template_nodes: FxHashMap::default(),
            vacancies: Vacancies::default(),
            hints: FxHashMap::default(),
        };
        // The pods of an interrupted node are planned as pending pods, and must not also count where they are.
        for (node_id, _) in cluster_state.not_at_rest().filter(|(_, own)| own.notice.is_some()) {
            let moving =
                Vec::from_iter(simulation.bound_pods(node_id).extract_if(.., |(pod, _)| cluster_state.comes_back(pod)));
            moving.iter().for_each(|(_, pod_info)| simulation.cluster.unplace(pod_info, node_id));
        }
        for (node_id, _) in cluster_state.not_at_rest().filter(|(_, own)| own.is_taken()) {
            simulation.set_draining(node_id, true);
        }
        simulation
    }

    /// A spread that honours taints does not count a draining node as a domain. Returns whether it was draining before.
    pub fn set_draining(&mut self, node_id: NodeId, is_draining: bool) -> bool {
        let before = self.cluster.is_draining(node_id);
        if before != is_draining && self.pods.honour_taints() {
            let pods = self.bound_pods(node_id).clone();
            pods.iter().for_each(|(_, pod_info)| self.cluster.unplace(pod_info, node_id));
            self.cluster.set_draining(node_id, is_draining);
            pods.iter().for_each(|(_, pod_info)| self.cluster.place(pod_info, node_id));
        }
        before
    }

    /// The pods that the simulation leaves out because the scheduler would preempt them, each with its node.
    pub fn expendables(&self) -> impl Iterator<Item = (&'a Pod, NodeId)> {
        let pods = (0..self.closed.len()).flat_map(|node_id| {
            self.pods.on(&self.cluster.node_info(node_id).name).iter().map(move |pod| (pod, node_id))
        });
        pods.filter(|(pod, _)| !takes_room(pod, self.least_priority))
    }

    pub fn bound_pods(&mut self, node_id: NodeId) -> &mut Vec<(&'a Pod, PodInfo)> {
        let load = self.loads.entry(node_id).or_default();
        if !std::mem::replace(&mut load.is_complete, true) {
            let pods = self.pods.on(&self.cluster.node_info(node_id).name).iter();
            let pods = pods.filter(|pod| takes_room(pod, self.least_priority));
            load.pods.splice(..0, pods.map(|pod| (pod, self.cluster.pod_info(pod))));
        }
        &mut load.pods
    }

    /// Records a pod that has been placed on a real node, so that it moves on if that node goes too.
    pub fn add_bound_pod(&mut self, node_id: NodeId, pod: &'a Pod, pod_info: PodInfo) {
        self.loads.entry(node_id).or_default().pods.push((pod, pod_info));
    }

    pub fn remove_bound_pod(&mut self, node_id: NodeId, pod: &Pod) {
        if let Some(NodeLoad { pods, .. }) = self.loads.get_mut(&node_id) {
            pods.iter().rposition(|(other, _)| std::ptr::eq(*other, pod)).map(|at| pods.remove(at));
        }
    }

    /// The usable nodes, fullest first. Unneeded and outdated nodes come last.
    pub fn usable(&self, cluster_state: &ClusterState<'a>) -> Vec<NodeId> {
        self.usable_with(cluster_state, &model::Resources::default())
    }

    pub fn usable_with(&self, cluster_state: &ClusterState<'a>, room: &model::Resources) -> Vec<NodeId> {
        let mut usable: Vec<NodeId> = (0..cluster_state.nodes.len())
            .filter(|&id| {
                self.cluster.free(id).covers(room)
                    && cluster_state.nodes.unless_at_rest(id).is_none_or(|own| own.phase == NodePhase::Usable)
                    && !self.closed[id]
            })
            .collect();
        let is_unwanted = |own: &StateNode<'_>| own.node.unneeded_since().is_some() || own.drift.is_some();
        usable.sort_by_cached_key(|&id| {
            (cluster_state.nodes.unless_at_rest(id).is_some_and(is_unwanted), self.cluster.free(id).cpu)
        });
        usable
    }

    /// Puts the placeholder pods on the free capacity, with 10% more than scale-up buys for, so that nodes do not flap.
    pub fn place_placeholders(&mut self, cluster_state: &ClusterState<'a>, placeholders: &'a [PlaceholderPods]) {
        let usable = if placeholders.is_empty() { Vec::new() } else { self.usable(cluster_state) };
        let (placeholders, usable) = PlaceholderPods::in_order(placeholders, usable, &self.cluster);
        let margins = placeholders.iter().map(|placeholders| (&placeholders.pod, placeholders.count / 10));
        for (pod, mut left) in
            placeholders.iter().map(|placeholders| (&placeholders.pod, placeholders.count)).chain(margins)
        {
            let pod_info = self.cluster.pod_info(pod);
            for &node_id in &usable {
                while left > 0 && self.cluster.pre_filter(&pod_info).fits(node_id) {
                    self.cluster.place(&pod_info, node_id);
                    self.add_bound_pod(node_id, pod, pod_info.clone());
                    left -= 1;
                }
            }
        }
    }

    /// Adds a node that the pool would buy.
    pub fn add_node(&mut self, cluster_state: &ClusterState<'a>, pool: usize) -> NodeId {
        let template = &cluster_state.pools[pool].template;
        let nodes = self.template_nodes.entry(pool).or_insert_with(|| template.nodes_in(&mut self.cluster));
        let node_id = nodes.add(&mut self.cluster);
        self.upcoming.push((node_id, pool));
        self.added[pool] += 1;
        node_id
    }

    /// Removes the upcoming nodes after the first `count`. The caller must move their pods back first.
    pub fn truncate_upcoming(&mut self, count: usize) {
        for (node_id, pool) in self.upcoming.split_off(count) {
            self.template_nodes.entry(pool).and_modify(|nodes| nodes.remove(&mut self.cluster, node_id));
            self.added[pool] -= 1;
        }
    }

    /// Call this when the list of destinations changes, because hints are positions in that list.
    pub fn forget_hints(&mut self) {
        self.hints.clear();
    }
}
