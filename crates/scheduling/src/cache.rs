//! Builds the [`Cluster`] of a snapshot, and keeps it for the next snapshot, so that only what has changed is done again.

use std::{borrow::Cow, collections::BTreeMap, sync::Arc};

use fixedbitset::FixedBitSet;
use model::{Interned, Labels, Node, NodeFilter, Shape, Snapshot, Stamp, Symbol};
use rustc_hash::FxHashMap;

use crate::{
    Cluster, NodeId, NodeInfo,
    cluster::{Admitted, NodeEntry},
    node_info::renumber,
    topology::Topology,
};

struct KnownNode {
    name: Symbol,
    /// The caller's stamp for the node's `NodeInfo`.
    stamp: Option<Stamp>,
    /// Its pods have changed, or the last cluster's user has changed it.
    is_outdated: bool,
    /// Whether a pod on it may have volumes or devices. Those are mounted and reserved again in each cluster.
    has_claims: bool,
}

/// The parts of a cluster that borrow nothing from its snapshot.
struct Parts {
    nodes: Vec<NodeEntry>,
    topology: Topology<'static>,
    admitted: Vec<Admitted>,
    filter_ids: FxHashMap<Interned<NodeFilter>, usize>,
}

#[derive(Default)]
pub struct ClusterCache {
    /// `None` while a cluster has them.
    parts: Option<Parts>,
    known: Vec<KnownNode>,
    made_nodes: crate::made_nodes::MadeNodes,
    /// `None` if nothing that is kept depends on them.
    namespaces: Option<BTreeMap<Symbol, Labels>>,
    /// How far the snapshot's log of bindings has been read.
    position: Stamp,
}

impl<'a> Cluster<'a> {
    /// The snapshot's nodes in order, each converted by `node_of`, with their bound pods placed.
    pub fn of(snapshot: &'a Snapshot, node_of: impl FnMut(NodeId, &'a Node) -> NodeInfo) -> Self {
        let ids = Arc::new(snapshot.nodes.keys().cloned().zip(0..).collect());
        ClusterCache::default().cluster(snapshot, ids, |_| None, node_of)
    }

    /// Counts the pods that the snapshot has on a node in the node's present domains, or takes them out.
    fn count_bound_pods(&mut self, snapshot: &Snapshot, name: &Symbol, id: NodeId, by: i32) {
        if !self.topology.is_unused() {
            for pod in snapshot.pods.on(name).iter() {
                self.topology.count_bound(&pod.shape, pod.stops_by.is_some(), id, by);
            }
        }
    }
}

impl ClusterCache {
    /// The same as [`Cluster::of`]. `ids` has each node's position by its name. A node is not converted again while
    /// `stamp_of` gives the same stamp for it.
    pub fn cluster<'a>(
        &mut self,
        snapshot: &'a Snapshot,
        ids: Arc<FxHashMap<Symbol, NodeId>>,
        stamp_of: impl Fn(NodeId) -> Option<Stamp>,
        mut node_of: impl FnMut(NodeId, &'a Node) -> NodeInfo,
    ) -> Cluster<'a> {
        let mut cluster = Cluster::new(
            Cow::Borrowed(&snapshot.namespaces),
            Cow::Borrowed(&snapshot.storage),
            Cow::Borrowed(&snapshot.devices),
        );
        let of_a_kubelet = || snapshot.nodes.values().next()?.kubelet_version.as_deref();
        let minor = snapshot.api_server_version.as_deref().or_else(of_a_kubelet).and_then(model::minor_version);
        cluster.devices.loses_counters = minor.is_none_or(|minor| minor < 36);
        cluster.made_nodes = std::mem::take(&mut self.made_nodes);
        let new_shapes = self.follow_pods(&mut cluster, snapshot, &ids);
        self.follow_names(&mut cluster, snapshot);
        for (id, (known, node)) in self.known.iter_mut().zip(snapshot.nodes.values()).enumerate() {
            let stamp = stamp_of(id);
            if std::mem::replace(&mut known.stamp, stamp) != stamp || stamp.is_none() {
                let node_info = node_of(id, node);
                known.is_outdated = true;
                if !cluster.nodes[id].present || node_info != *cluster.node_info(id) {
                    cluster.count_bound_pods(snapshot, &known.name, id, -1);
                    cluster.replace_node(id, Arc::new(node_info));
                    cluster.count_bound_pods(snapshot, &known.name, id, 1);
                }
            }
            if std::mem::take(&mut known.is_outdated) {
                known.has_claims = cluster.fill_node(id, snapshot.pods.on(&known.name));
            }
            if known.has_claims {
                cluster.hold_claims(id, snapshot.pods.on(&known.name));
            }
        }
        cluster.devices.keep_unused_claims();
        cluster.topology.bound_pods = Some((&snapshot.pods, ids));
        // An existing tally may select these pods, and they may repel a class whose rules are prepared.
        new_shapes.into_iter().for_each(|(shape, is_terminating)| _ = cluster.topology.class(shape, is_terminating));
        cluster.take_changed_nodes();
        cluster
    }

    /// Gives the cluster the kept parts, with the pods counted as they are now. Returns the shapes that have no class.
    fn follow_pods<'a>(
        &mut self,
        cluster: &mut Cluster<'a>,
        snapshot: &'a Snapshot,
        ids: &FxHashMap<Symbol, NodeId>,
    ) -> Vec<(&'a Shape, bool)> {
        let log = snapshot.pods.bindings();
        let changes = log.since(std::mem::replace(&mut self.position, log.position()));
        let parts = self.parts.take().filter(|parts| {
            self.namespaces.as_ref().is_none_or(|known| *known == snapshot.namespaces)
                && !parts.topology.is_mostly_garbage(snapshot.pods.shapes().len())
        });
        let Some((parts, changes)) = parts.zip(changes) else {
            self.known.clear();
            return Vec::new();
        };
        (cluster.nodes, cluster.admitted, cluster.filter_ids) = (parts.nodes, parts.admitted, parts.filter_ids);
        cluster.topology = parts.topology.with_namespaces(Cow::Borrowed(&snapshot.namespaces));
        let mut new_shapes = Vec::new();
        for change in changes {
            let is_its_node = |id: &NodeId| self.known.get(*id).is_some_and(|known| known.name == change.node);
            let moved = || self.known.binary_search_by(|known| known.name.cmp(&change.node)).ok();
            if let Some(id) = ids.get(&change.node).copied().filter(is_its_node).or_else(moved) {
                self.known[id].is_outdated = true;
                if cluster.topology.count_bound(&change.shape, change.is_terminating, id, change.by) {
                    continue;
                }
            }
            let is_needed = change.by > 0 && !cluster.topology.is_unused();
            new_shapes.extend(is_needed.then_some((&change.shape, change.is_terminating)));
        }
        new_shapes
    }

    /// Drops the nodes that are gone, and adds each new one as an absent node without labels.
    fn follow_names(&mut self, cluster: &mut Cluster<'_>, snapshot: &Snapshot) {
        if self.known.iter().map(|known| &known.name).eq(snapshot.nodes.keys()) {
            return;
        }
        let (mut old, mut gone) = (self.known.iter().map(|known| &known.name).enumerate().peekable(), Vec::new());
        let origins = Vec::from_iter(snapshot.nodes.keys().map(|name| {
            gone.extend(std::iter::from_fn(|| old.next_if(|(_, own)| *own < name)));
            old.next_if(|(_, own)| *own == name).map(|(id, _)| id)
        }));
        for (id, name) in gone.into_iter().chain(old) {
            cluster.count_bound_pods(snapshot, name, id, -1);
            cluster.set_present(id, false);
        }
        let blank = Arc::new(NodeInfo::default());
        renumber(&mut self.known, &origins, |id| KnownNode {
            name: snapshot.nodes.at(id).name.clone(),
            stamp: None,
            is_outdated: true,
            has_claims: false,
        });
        renumber(&mut cluster.nodes, &origins, |_| NodeEntry::new(blank.clone(), Default::default()));
        cluster.topology.renumber(&origins, &blank);
        for admitted in &mut cluster.admitted {
            let mut nodes = FixedBitSet::with_capacity(origins.len());
            nodes.extend((0..origins.len()).filter(|&id| origins[id].is_some_and(|old| admitted.nodes.contains(old))));
            (admitted.nodes, admitted.known) = (nodes, origins.len());
        }
    }

    /// Takes back the last cluster, and undoes all that was done to it.
    pub fn keep(&mut self, mut cluster: Cluster<'_>) {
        self.made_nodes = std::mem::take(&mut cluster.made_nodes);
        self.made_nodes.start_again();
        // Which domain a pod was counted in is not known once its node has changed domains.
        if cluster.has_drained {
            return;
        }
        let count = self.known.len();
        cluster.topology.undo_placements();
        for id in cluster.take_changed_nodes().into_iter().filter(|&id| id < count) {
            self.known[id].is_outdated = true;
            cluster.set_present(id, true);
        }
        (count..cluster.nodes.len()).for_each(|id| cluster.set_present(id, false));
        cluster.take_changed_nodes();
        cluster.nodes.truncate(count);
        cluster.topology.truncate(count);
        cluster.admitted.iter_mut().for_each(|admitted| admitted.known = count);
        if self.namespaces.as_ref() != cluster.topology.namespaces_read() {
            self.namespaces = cluster.topology.namespaces_read().cloned();
        }
        let topology = cluster.topology.with_namespaces(Cow::Owned(BTreeMap::new()));
        self.parts =
            Some(Parts { nodes: cluster.nodes, topology, admitted: cluster.admitted, filter_ids: cluster.filter_ids });
    }
}
