//! The scratch cluster: which pods are on which nodes.

use std::{borrow::Cow, collections::BTreeMap, rc::Rc, sync::Arc};

use fixedbitset::FixedBitSet;
use model::{
    Claim, Disk, Effect, HostPort, Interned, Key, Labels, Node, NodeFilter, Pod, PodShape, Resources, Shape, Snapshot,
    Storage, Symbol, Taint, well_known,
};
use rustc_hash::FxHashMap;

use crate::{
    topology::{ClassId, Topology},
    volumes::{Ledger, Needs},
};

pub type HostId = usize;

/// A node as the scheduler sees it: a real one, or one that a pool could add.
#[derive(Clone, Debug, Default)]
pub struct Host {
    pub name: Symbol,
    pub labels: Labels,
    pub taints: Vec<Taint>,
    pub cordoned: bool,
    pub allocatable: Resources,
    pub volume_limits: Vec<(Symbol, u32)>,
}

impl Host {
    pub fn of(node: &Node, snapshot: &Snapshot) -> Host {
        Host {
            name: node.name.clone(),
            labels: node.labels.clone(),
            taints: node.taints.clone(),
            cordoned: node.cordoned,
            allocatable: node.allocatable.clone(),
            volume_limits: snapshot.storage.limits.get(&node.name).cloned().unwrap_or_default(),
        }
    }

    pub(crate) fn cordon_repels(&self, filter: &NodeFilter) -> bool {
        self.cordoned && !filter.tolerates(&Taint::new(well_known::UNSCHEDULABLE_TAINT, "", Effect::NoSchedule))
    }

    /// Whether the cordon, the taints and the labels let such a pod in.
    pub fn admits(&self, filter: &NodeFilter) -> bool {
        !self.cordon_repels(filter)
            && filter.untolerated(&self.taints).is_none()
            && filter.selects(&self.name, &self.labels)
    }
}

/// A pod, prepared for one [`Cluster`]. Cheap to clone, and it may be placed any number of times.
#[derive(Clone, Debug)]
pub struct Occupant {
    pub(crate) class: ClassId,
    pub(crate) volumes: Option<Rc<Needs>>,
}

pub(crate) struct HostState {
    pub host: Arc<Host>,
    pub present: bool,
    pub free: Resources,
    pub ports: Vec<HostPort>,
    pub disks: Vec<Disk>,
    /// The CPU and memory that scoring assumes of the placed containers that ask for none.
    pub assumed: [i64; 2],
}

impl HostState {
    fn new(host: Arc<Host>) -> Self {
        Self {
            free: host.allocatable.clone(),
            host,
            present: false,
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

/// Which hosts pass one node filter, worked out for the first `known` of them.
#[derive(Default)]
pub(crate) struct Admitted {
    pub hosts: FixedBitSet,
    known: usize,
}

pub struct Cluster<'a> {
    pub(crate) hosts: Vec<HostState>,
    pub(crate) topology: Topology<'a>,
    pub(crate) ledger: Ledger<'a>,
    pub(crate) admitted: FxHashMap<Interned<NodeFilter>, Admitted>,
}

impl Cluster<'static> {
    /// An empty cluster that lasts while nodes, pods and volumes come and go, and that can score nodes.
    pub fn standing(namespaces: BTreeMap<Symbol, Labels>, storage: Storage) -> Self {
        let mut cluster = Self::new(Cow::Owned(namespaces), Cow::Owned(storage));
        cluster.topology.scores = true;
        cluster
    }

    pub fn storage(&self) -> &Storage {
        &self.ledger.storage
    }

    /// Unless there is one of that name. An ephemeral one is made anew.
    pub fn add_claim(&mut self, key: Key, claim: Claim) {
        if claim.ephemeral || !self.storage().claims.contains_key(&key) {
            self.ledger.storage.to_mut().claims.insert(key, claim);
        }
    }

    /// Binds the claims that waited for the pod to have a node. Make a new occupant afterwards.
    pub fn provision(&mut self, occupant: &Occupant, host: HostId) -> Vec<(Key, Symbol)> {
        occupant.volumes.as_ref().map_or(Vec::new(), |needs| self.ledger.provision(needs, &self.hosts[host].host))
    }

    /// Take its pods off first.
    pub fn replace_host(&mut self, id: HostId, host: Arc<Host>) {
        self.set_present(id, false);
        self.topology.set_host(id, &host);
        for (filter, admitted) in self.admitted.iter_mut().filter(|(_, admitted)| id < admitted.known) {
            admitted.hosts.set(id, host.admits(filter));
        }
        self.hosts[id] = HostState::new(host);
        self.set_present(id, true);
    }
}

impl<'a> Cluster<'a> {
    fn new(namespaces: Cow<'a, BTreeMap<Symbol, Labels>>, storage: Cow<'a, Storage>) -> Self {
        Self {
            hosts: Vec::new(),
            topology: Topology::new(namespaces),
            ledger: Ledger::new(storage),
            admitted: FxHashMap::default(),
        }
    }

    /// The snapshot's nodes in order, each as `host_of` has it, with their pods placed.
    pub fn of(snapshot: &'a Snapshot, mut host_of: impl FnMut(HostId, &'a Node) -> Host) -> Self {
        let mut cluster = Self::new(Cow::Borrowed(&snapshot.namespaces), Cow::Borrowed(&snapshot.storage));
        let mut ids = FxHashMap::with_capacity_and_hasher(snapshot.nodes.len(), Default::default());
        cluster.hosts.reserve(snapshot.nodes.len());
        for (id, node) in snapshot.nodes.values().enumerate() {
            ids.insert(&node.name, cluster.add_host(Arc::new(host_of(id, node))));
            let (tenants, state) = (snapshot.pods.on(&node.name), &mut cluster.hosts[id]);
            state.free.add(&tenants.requests, -1);
            for pod in tenants.with_ports_or_volumes() {
                state.ports.extend_from_slice(&pod.shape.host_ports);
                state.disks.extend_from_slice(&pod.shape.disks);
                if let Some(needs) = cluster.ledger.needs(&pod.shape, &pod.claims, false) {
                    cluster.ledger.mount(&needs, id, &state.host);
                }
            }
        }
        cluster.topology.residents = Some((&snapshot.pods, ids));
        cluster
    }

    pub fn add_host(&mut self, host: Arc<Host>) -> HostId {
        let id = self.hosts.len();
        self.topology.set_host(id, &host);
        self.ledger.push_host();
        self.hosts.push(HostState::new(host));
        self.set_present(id, true);
        id
    }

    /// An absent host is no topology domain. Take its pods off first.
    pub fn set_present(&mut self, host: HostId, present: bool) {
        if std::mem::replace(&mut self.hosts[host].present, present) != present {
            self.topology.set_present(host, present);
        }
    }

    pub fn host(&self, host: HostId) -> &Host {
        &self.hosts[host].host
    }

    pub fn free(&self, host: HostId) -> &Resources {
        &self.hosts[host].free
    }

    pub fn occupant(&mut self, pod: &Pod) -> Occupant {
        let class = self.topology.class(&pod.shape, pod.stops_by.is_some());
        Occupant { class, volumes: self.ledger.needs(&pod.shape, &pod.claims, false) }
    }

    /// The pod that its controller would make in its place, with fresh ephemeral volumes.
    pub fn replacement(&mut self, pod: &Pod) -> Occupant {
        Occupant {
            class: self.topology.class(&pod.shape, false),
            volumes: self.ledger.needs(&pod.shape, &pod.claims, true),
        }
    }

    /// For a pod that does not exist yet, such as a DaemonSet's on a new node.
    pub fn occupant_of(&mut self, shape: &Shape) -> Occupant {
        Occupant { class: self.topology.class(shape, false), volumes: None }
    }

    /// Puts the pod there, whether or not it fits.
    pub fn place(&mut self, occupant: &Occupant, host: HostId) {
        let (shape, state) = (self.topology.shape(occupant.class), &mut self.hosts[host]);
        state.charge(shape, 1);
        state.ports.extend_from_slice(&shape.host_ports);
        state.disks.extend_from_slice(&shape.disks);
        if let Some(needs) = &occupant.volumes {
            self.ledger.mount(needs, host, &state.host);
        }
        self.topology.count(occupant.class, host, 1);
    }

    /// Undoes one `place`, or takes off a pod that the snapshot has there.
    pub fn unplace(&mut self, occupant: &Occupant, host: HostId) {
        fn take<T: PartialEq>(from: &mut Vec<T>, items: &[T]) {
            for item in items {
                if let Some(at) = from.iter().position(|known| known == item) {
                    from.swap_remove(at);
                }
            }
        }
        let (shape, state) = (self.topology.shape(occupant.class), &mut self.hosts[host]);
        state.charge(shape, -1);
        take(&mut state.ports, &shape.host_ports);
        take(&mut state.disks, &shape.disks);
        if let Some(needs) = &occupant.volumes {
            self.ledger.unmount(needs, host);
        }
        self.topology.count(occupant.class, host, -1);
    }

    /// Brings the filter's bitset up to date with the hosts added since it was last used.
    pub(crate) fn admit(&mut self, class: ClassId) {
        let filter = &self.topology.shape(class).filter;
        if self.admitted.get(filter).is_some_and(|admitted| admitted.known == self.hosts.len()) {
            return;
        }
        let admitted = self.admitted.entry(filter.clone()).or_default();
        admitted.hosts.grow(self.hosts.len());
        for (id, state) in self.hosts.iter().enumerate().skip(admitted.known) {
            admitted.hosts.set(id, state.host.admits(filter));
        }
        admitted.known = self.hosts.len();
    }
}
