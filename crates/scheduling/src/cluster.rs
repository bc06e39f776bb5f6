//! The scheduling simulation's state: which pods are on which nodes.

use std::{borrow::Cow, collections::BTreeMap, rc::Rc, sync::Arc};

use fixedbitset::FixedBitSet;
use model::{
    Claim, Disk, Effect, HostPort, Interned, Key, Labels, NodeFilter, NodePods, Pod, PodShape, Resources, Shape,
    Storage, Symbol, Taint, well_known,
};
use rustc_hash::FxHashMap;

use crate::{
    NodeId, NodeInfo,
    devices::ledger::{DeviceLedger, DeviceNeeds},
    topology::{ClassId, Topology},
    volumes::{Needs, VolumeBinder},
};

/// A pod, prepared for one [`Cluster`]. Cheap to clone, and it may be placed any number of times.
#[derive(Clone, Debug)]
pub struct PodInfo {
    pub(crate) class: ClassId,
    pub(crate) volumes: Option<Rc<Needs>>,
    pub(crate) devices: Option<Rc<DeviceNeeds>>,
}

impl PodInfo {
    pub fn has_devices(&self) -> bool {
        self.devices.is_some()
    }
}

pub(crate) struct NodeEntry {
    pub node_info: Arc<NodeInfo>,
    pub present: bool,
    /// Whether the node is in `Cluster::changed`.
    is_changed: bool,
    is_draining: bool,
    pub free: Resources,
    pub ports: Vec<HostPort>,
    pub disks: Vec<Disk>,
    /// The CPU and memory that scoring assumes for placed containers that have no requests.
    pub assumed: [i64; 2],
}

impl NodeEntry {
    pub fn new(node_info: Arc<NodeInfo>, free: Resources) -> Self {
        Self {
            free,
            node_info,
            present: false,
            is_changed: false,
            is_draining: false,
            ports: Vec::new(),
            disks: Vec::new(),
            assumed: [0; 2],
        }
    }

    fn charge(&mut self, shape: &PodShape, pods: i64) {
        self.free.add(&shape.requests, -pods);
        self.assumed[0] += shape.preferences.assumed_cpu * pods;
        self.assumed[1] += shape.preferences.assumed_memory * pods;
    }
}

/// The nodes that pass one node filter, computed for the first `known` nodes.
pub(crate) struct Admitted {
    pub filter: Interned<NodeFilter>,
    pub nodes: FixedBitSet,
    pub known: usize,
}

pub struct Cluster<'a> {
    pub(crate) nodes: Vec<NodeEntry>,
    /// The nodes whose pods or presence have been changed.
    changed: Vec<NodeId>,
    pub(crate) has_drained: bool,
    pub(crate) made_nodes: crate::made_nodes::MadeNodes,
    pub(crate) topology: Topology<'a>,
    pub(crate) ledger: VolumeBinder<'a>,
    pub(crate) devices: DeviceLedger<'a>,
    device_obstacles: FxHashMap<(Interned<model::ClaimSpec>, Interned<NodeFilter>), Option<crate::FilterFailure>>,
    pub(crate) admitted: Vec<Admitted>,
    /// Positions in `admitted`.
    pub(crate) filter_ids: FxHashMap<Interned<NodeFilter>, usize>,
}

impl Cluster<'static> {
    /// An empty, long-lived cluster that is updated as nodes, pods and volumes change, and that can score nodes.
    pub fn standing(namespaces: BTreeMap<Symbol, Labels>, storage: Storage, devices: model::Devices) -> Self {
        let mut cluster = Self::new(Cow::Owned(namespaces), Cow::Owned(storage), Cow::Owned(devices));
        cluster.topology.scores = true;
        cluster
    }

    pub fn storage(&self) -> &Storage {
        &self.ledger.storage
    }

    /// Adds the claim unless it exists. An ephemeral claim replaces the existing one.
    pub fn add_claim(&mut self, key: Key, claim: Claim) {
        if claim.ephemeral || !self.storage().claims.contains_key(&key) {
            self.ledger.storage.to_mut().claims.insert(key, claim);
        }
    }

    /// Binds the claims that waited for the pod to have a node. Build a new `PodInfo` afterwards.
    pub fn provision(&mut self, pod_info: &PodInfo, node_id: NodeId) -> Vec<(Key, Symbol)> {
        pod_info
            .volumes
            .as_ref()
            .map_or(Vec::new(), |needs| self.ledger.provision(needs, &self.nodes[node_id].node_info))
    }
}

impl<'a> Cluster<'a> {
    pub(crate) fn new(
        namespaces: Cow<'a, BTreeMap<Symbol, Labels>>,
        storage: Cow<'a, Storage>,
        devices: Cow<'a, model::Devices>,
    ) -> Self {
        Self {
            devices: DeviceLedger::new(devices),
            device_obstacles: FxHashMap::default(),
            nodes: Vec::new(),
            changed: Vec::new(),
            has_drained: false,
            made_nodes: Default::default(),
            topology: Topology::new(namespaces),
            ledger: VolumeBinder::new(storage),
            admitted: Vec::new(),
            filter_ids: FxHashMap::default(),
        }
    }

    pub fn add_node(&mut self, node_info: Arc<NodeInfo>) -> NodeId {
        let (id, free) = (self.nodes.len(), self.devices.allocatable(&node_info));
        self.topology.set_node(id, &node_info);
        self.nodes.push(NodeEntry::new(node_info, free));
        self.set_present(id, true);
        id
    }

    /// Unplace the node's pods first.
    pub fn replace_node(&mut self, id: NodeId, node_info: Arc<NodeInfo>) {
        self.set_present(id, false);
        self.topology.set_node(id, &node_info);
        for admitted in self.admitted.iter_mut().filter(|admitted| id < admitted.known) {
            admitted.nodes.set(id, node_info.admits(&admitted.filter));
        }
        let (free, is_changed) = (self.devices.allocatable(&node_info), self.nodes[id].is_changed);
        self.nodes[id] = NodeEntry { is_changed, ..NodeEntry::new(node_info, free) };
        self.set_present(id, true);
    }

    /// Makes the node's room, ports and disks what these pods leave. Returns whether `hold_claims` has work to do.
    pub(crate) fn fill_node(&mut self, id: NodeId, pods: &NodePods) -> bool {
        let state = &mut self.nodes[id];
        (state.free, state.assumed) = (self.devices.allocatable(&state.node_info), [0; 2]);
        state.free.add(&pods.requests, -1);
        state.ports = pods.with_attachments().flat_map(|pod| &pod.shape.host_ports).cloned().collect();
        state.disks = pods.with_attachments().flat_map(|pod| &pod.shape.disks).cloned().collect();
        pods.with_attachments().any(Pod::may_hold_volumes_or_devices)
    }

    /// Mounts the volumes of a node's bound pods, and reserves their devices.
    pub(crate) fn hold_claims(&mut self, id: NodeId, pods: &NodePods) {
        let node_info = &self.nodes[id].node_info;
        for pod in pods.with_attachments() {
            if let Some(needs) = self.ledger.needs(&pod.shape, &pod.claims, false) {
                self.ledger.mount(&needs, id, node_info);
            }
            if let Some(needs) = self.devices.needs(&pod.shape, &pod.made_claims) {
                self.devices.reserve(&needs, id, node_info);
            }
        }
    }

    fn note_change(&mut self, node_id: NodeId) {
        if !std::mem::replace(&mut self.nodes[node_id].is_changed, true) {
            self.changed.push(node_id);
        }
    }

    pub(crate) fn take_changed_nodes(&mut self) -> Vec<NodeId> {
        for &node_id in &self.changed {
            self.nodes.get_mut(node_id).into_iter().for_each(|state| state.is_changed = false);
        }
        std::mem::take(&mut self.changed)
    }

    /// An absent host is no topology domain. Take its pods off first.
    pub fn set_present(&mut self, node_id: NodeId, present: bool) {
        if std::mem::replace(&mut self.nodes[node_id].present, present) != present {
            self.topology.set_present(node_id, present);
            self.note_change(node_id);
        }
    }

    /// Makes spreads see the taint of a drain on the node, while the filters do not. Take its pods off first.
    pub fn set_draining(&mut self, node_id: NodeId, is_draining: bool) {
        let was_present = self.nodes[node_id].present;
        let mut node_info = self.nodes[node_id].node_info.clone();
        if is_draining {
            let mut tainted = NodeInfo::clone(&node_info);
            tainted.taints.push(Taint::new(well_known::REMOVING_TAINT, "", Effect::NoSchedule));
            node_info = tainted.into();
        }
        self.set_present(node_id, false);
        self.topology.set_node(node_id, &node_info);
        self.set_present(node_id, was_present);
        (self.nodes[node_id].is_draining, self.has_drained) = (is_draining, true);
    }

    pub fn is_draining(&self, node_id: NodeId) -> bool {
        self.nodes[node_id].is_draining
    }

    pub fn node_info(&self, node_id: NodeId) -> &NodeInfo {
        &self.nodes[node_id].node_info
    }

    pub fn free(&self, node_id: NodeId) -> &Resources {
        &self.nodes[node_id].free
    }

    pub fn pod_info(&mut self, pod: &Pod) -> PodInfo {
        let class = self.topology.class(&pod.shape, pod.stops_by.is_some());
        let devices = self.device_needs(&pod.shape, &pod.made_claims);
        PodInfo { class, volumes: self.ledger.needs(&pod.shape, &pod.claims, false), devices }
    }

    fn device_needs(&mut self, shape: &PodShape, made: &[Symbol]) -> Option<Rc<DeviceNeeds>> {
        let mut needs = self.devices.needs(shape, made)?;
        let nodes = || {
            self.nodes
                .iter()
                .filter(|own| own.present)
                .map(|own| &*own.node_info)
                .filter(|own| !own.devices.is_empty() && own.admits(&shape.filter))
        };
        let obstacle = self.devices.unallocated(&needs).find_map(|spec| {
            let known = self.device_obstacles.entry((spec.clone(), shape.filter.clone()));
            known.or_insert_with(|| self.devices.obstacle(spec, nodes())).clone()
        });
        needs.obstacle = needs.obstacle.take().or(obstacle);
        Some(Rc::new(needs))
    }

    /// Whether what holds for this pod holds for every pending pod of its shape.
    pub fn is_typical(&self, pod: &Pod) -> bool {
        let needs = || self.devices.needs(&pod.shape, &pod.made_claims);
        pod.claims.is_empty()
            && (pod.made_claims.is_empty()
                || pod.node.is_some()
                || needs().is_none_or(|own| !own.are_particular(&pod.shape)))
    }

    /// The replacement that the pod's controller would create, with fresh ephemeral volumes and claims.
    pub fn replacement(&mut self, pod: &Pod) -> PodInfo {
        PodInfo {
            class: self.topology.class(&pod.shape, false),
            volumes: self.ledger.needs(&pod.shape, &pod.claims, true),
            devices: self.device_needs(&pod.shape, &[]),
        }
    }

    /// For a pod that does not exist yet, such as a DaemonSet's on a new node.
    pub fn pod_info_of(&mut self, shape: &Shape) -> PodInfo {
        PodInfo { class: self.topology.class(shape, false), volumes: None, devices: self.device_needs(shape, &[]) }
    }

    /// Places the pod on the node, whether or not it fits.
    pub fn place(&mut self, pod_info: &PodInfo, node_id: NodeId) {
        let (shape, state) = (self.topology.shape(pod_info.class), &mut self.nodes[node_id]);
        state.charge(shape, 1);
        state.ports.extend_from_slice(&shape.host_ports);
        state.disks.extend_from_slice(&shape.disks);
        if let Some(needs) = &pod_info.volumes {
            self.ledger.mount(needs, node_id, &state.node_info);
        }
        if let Some(needs) = &pod_info.devices {
            self.devices.reserve(needs, node_id, &state.node_info);
        }
        self.topology.count(pod_info.class, node_id, 1);
        self.note_change(node_id);
    }

    /// Undoes one `place`, or removes a pod that is bound to the node in the snapshot.
    pub fn unplace(&mut self, pod_info: &PodInfo, node_id: NodeId) {
        fn take<T: PartialEq>(from: &mut Vec<T>, items: &[T]) {
            for item in items {
                if let Some(at) = from.iter().position(|known| known == item) {
                    from.swap_remove(at);
                }
            }
        }
        let (shape, state) = (self.topology.shape(pod_info.class), &mut self.nodes[node_id]);
        state.charge(shape, -1);
        take(&mut state.ports, &shape.host_ports);
        take(&mut state.disks, &shape.disks);
        if let Some(needs) = &pod_info.volumes {
            self.ledger.unmount(needs, node_id);
        }
        if let Some(needs) = &pod_info.devices {
            self.devices.release(needs, node_id, &state.node_info);
        }
        self.topology.count(pod_info.class, node_id, -1);
        self.note_change(node_id);
    }

    /// Updates the filter's bitset for the nodes added since it was last used, and returns its position.
    pub(crate) fn admit(&mut self, class: ClassId) -> usize {
        let filter = &self.topology.shape(class).filter;
        let at = self.filter_ids.get(filter).copied().unwrap_or_else(|| {
            self.admitted.push(Admitted { filter: filter.clone(), nodes: FixedBitSet::new(), known: 0 });
            *self.filter_ids.entry(filter.clone()).or_insert(self.admitted.len() - 1)
        });
        let admitted = &mut self.admitted[at];
        admitted.nodes.grow(self.nodes.len());
        for (id, state) in self.nodes.iter().enumerate().skip(admitted.known) {
            admitted.nodes.set(id, state.node_info.admits(filter));
        }
        admitted.known = self.nodes.len();
        at
    }
}
