//! Which nodes hold the only copy of a PersistentVolume's data.

use model::{
    ClaimState, Key, NodeSelectorTerm, Operator, Requirement, Snapshot, Symbol, Volume, node_labels, well_known,
};
use rustc_hash::{FxHashMap, FxHashSet};

use crate::state::pool::PoolState;

/// Storage systems that keep replicas on node disks, and whose volumes do not name those nodes. Each entry has the CSI
/// driver, the label of the pod that serves the disks, and whether the system's own PDBs protect the last replica on a
/// Ready node.
const REPLICATED: [(&str, (&str, &str), bool); 3] = [
    ("linstor.csi.linbit.com", ("app.kubernetes.io/component", "linstor-satellite"), false),
    ("io.openebs.csi-mayastor", ("app", "io-engine"), false),
    (well_known::LONGHORN_DRIVER, ("app", "longhorn-manager"), true),
];

#[derive(Default)]
pub(crate) struct LocalData {
    /// By node: one of the local volumes on the node.
    by_node: FxHashMap<Symbol, Symbol>,
    /// A local volume that matches no Node. Its data may be on a machine whose Node was deleted.
    pub without_node: Option<Symbol>,
}

fn insists(requirement: &&Requirement) -> bool {
    requirement.operator == Operator::In
}

/// An index of nodes by label key and value. Trying every node for every volume would be quadratic.
struct Labelled<'f, 'a> {
    snapshot: &'a Snapshot,
    pools: &'f [PoolState<'a>],
    nodes: FxHashMap<&'a Symbol, FxHashMap<&'a Symbol, Vec<&'a model::Node>>>,
}

impl<'a> Labelled<'_, 'a> {
    fn matching(&mut self, requirement: &'a Requirement) -> impl Iterator<Item = &'a model::Node> {
        let by_value = self.nodes.entry(&requirement.key).or_insert_with(|| {
            let mut by_value = FxHashMap::<_, Vec<_>>::default();
            for node in self.snapshot.nodes.values() {
                let value = node.labels.value(&requirement.key);
                value.into_iter().for_each(|value| by_value.entry(value).or_default().push(node));
            }
            by_value
        });
        requirement.values.iter().filter_map(|value| by_value.get(value)).flatten().copied()
    }

    /// Whether the requirement selects individual nodes. Each CSI driver has its own node label, like
    /// `topology.topolvm.io/node`. An unknown label counts if only one node has the value and a new node would not.
    fn names_nodes(&mut self, requirement: &'a Requirement) -> bool {
        let (snapshot, key) = (self.snapshot, &requirement.key);
        if node_labels::names_one_node(key) {
            return true;
        }
        if node_labels::names_a_zone(key)
            || node_labels::names_a_region(key)
            || key.ends_with("/os")
            || key.ends_with("/arch")
        {
            return false;
        }
        let is_shared = requirement.values.iter().any(|value| value == "true")
            || self.pools.iter().any(|pool| requirement.accepts(pool.spec.labels.value(key)));
        requirement.values.iter().any(|value| snapshot.nodes.contains_key(value))
            || (!is_shared && self.matching(requirement).take(2).count() == 1)
    }

    fn is_local(&mut self, volume: &'a Volume) -> bool {
        let is_pinned = |term: &'a NodeSelectorTerm| {
            term.name.iter().any(|name| insists(&name))
                || term.labels.0.iter().filter(insists).any(|requirement| self.names_nodes(requirement))
        };
        volume.is_local || volume.node_affinity.as_ref().is_some_and(|affinity| affinity.0.iter().all(is_pinned))
    }
}

/// The claimed volumes that nobody has marked disposable, each with its claim.
fn claimed(snapshot: &Snapshot) -> impl Iterator<Item = (&Symbol, &Volume, &Key)> {
    let storage = &snapshot.storage;
    // A manually written volume may lack its claimRef.
    let bound = storage.claims.iter().filter_map(|(key, claim)| match &claim.state {
        ClaimState::Bound(name) => {
            let (name, volume) = storage.volumes.get_key_value(name).filter(|(_, own)| own.claimed_by.is_none())?;
            Some((name, volume, key))
        }
        _ => None,
    });
    let referring =
        storage.volumes.iter().filter_map(|(name, volume)| Some((name, volume, volume.claimed_by.as_ref()?)));
    referring.chain(bound).filter(|(_, volume, claim)| {
        let class = volume.class.as_ref().and_then(|class| storage.classes.get(class));
        !volume.disposable
            && !class.is_some_and(|class| class.disposable)
            && !storage.claims.get(claim).is_some_and(|claim| claim.ephemeral)
    })
}

impl LocalData {
    pub fn of<'a>(snapshot: &'a Snapshot, pools: &[PoolState<'a>]) -> Self {
        let mut found = Self::default();
        let mut labelled = Labelled { snapshot, pools, nodes: FxHashMap::default() };
        let mut unpinned = FxHashMap::<&Key, &Symbol>::default();
        for (name, volume, claim) in claimed(snapshot) {
            if !labelled.is_local(volume) {
                continue;
            }
            let Some(affinity) = &volume.node_affinity else {
                unpinned.insert(claim, name);
                continue;
            };
            let mut near = Vec::new();
            for term in &affinity.0 {
                let requirements = term.labels.0.iter().filter(insists);
                match requirements.max_by_key(|requirement| labelled.names_nodes(requirement)) {
                    Some(narrowest) => near.extend(labelled.matching(narrowest)),
                    None => near.extend(snapshot.nodes.values()),
                }
            }
            near.retain(|node| affinity.matches(Some(&node.name), &node.labels));
            found.without_node = found.without_node.or(near.is_empty().then(|| name.clone()));
            near.into_iter().for_each(|node| _ = found.by_node.entry(node.name.clone()).or_insert(name.clone()));
        }
        found.add_unpinned(snapshot, &unpinned);
        found.add_replicated(snapshot);
        found
    }

    /// Any node that serves replicated storage may hold a volume's last replica.
    fn add_replicated(&mut self, snapshot: &Snapshot) {
        for (driver, (key, value), protects_itself) in REPLICATED {
            let own =
                claimed(snapshot).filter(|(_, volume, _)| volume.csi.as_ref().is_some_and(|csi| csi.driver == driver));
            let Some(volume) = own.map(|(name, ..)| name).min() else { continue };
            let shapes = snapshot.pods.shapes().filter(|shape| shape.labels.get(key).is_some_and(|own| own == value));
            let nodes = shapes
                .flat_map(|shape| snapshot.pods.of_shape(shape))
                .filter_map(|pod| snapshot.nodes.get(pod.node.as_ref()?));
            for node in nodes.filter(|node| !(protects_itself && node.ready)) {
                self.by_node.entry(node.name.clone()).or_insert(volume.clone());
            }
        }
    }

    /// A hostPath volume without node affinity is on the node where it was provisioned, or where its pod runs.
    fn add_unpinned(&mut self, snapshot: &Snapshot, volumes: &FxHashMap<&Key, &Symbol>) {
        let selected = |claim: &Key| snapshot.storage.claims.get(claim)?.selected_node.as_ref();
        let provisioned = FxHashSet::from_iter(volumes.keys().filter_map(|claim| Some((selected(claim)?, *claim))));
        for node in snapshot.nodes.keys().filter(|_| !volumes.is_empty()) {
            let pods = snapshot.pods.on(node).with_attachments().filter(|pod| pod.role == model::PodRole::Ordinary);
            let mounted = pods.flat_map(|pod| pod.claims.iter().map(|claim| Key::new(&pod.key.namespace, claim)));
            let own = provisioned.iter().filter(|(on, _)| *on == node).map(|(_, claim)| (*claim).clone());
            if let Some(volume) = mounted.chain(own).filter_map(|claim| volumes.get(&claim).copied()).min() {
                self.by_node.entry(node.clone()).or_insert(volume.clone());
            }
        }
    }

    /// A volume whose data would be lost with the node.
    pub fn on(&self, node: &model::Node) -> Option<&Symbol> {
        self.by_node.get(&node.name).filter(|_| !node.disposable_data)
    }
}
