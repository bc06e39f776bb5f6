//! What the cluster's other nodes show about the next node of a pool that has none to learn from.

use std::{collections::BTreeMap, time::Duration};

use model::{
    Labels, Node, PoolSpec, Symbol, Time, catalogue,
    node_labels::{names_a_region, names_a_zone, names_hardware},
    well_known,
};

use crate::state::{node::StateNode, state_nodes::StateNodes};

/// Agents add their labels to a node within this time.
pub(crate) const LABELS_SETTLE: Duration = Duration::from_mins(5);

/// The oldest Ready nodes of each pool and zone. Two, so that a label that a user put on one node is not shared.
pub(crate) const PER_GROUP: usize = 2;

struct Sibling<'a> {
    node: &'a Node,
    /// Poolwright's pool, or else another tool's.
    group: (Option<usize>, Option<&'a Symbol>),
}

pub(crate) struct Siblings<'a> {
    all: Vec<Sibling<'a>>,
    /// The labels that all of them share, and that no pool declares.
    shared: Labels,
    /// The same for the nodes that are old enough to have all their labels.
    pub settled: Labels,
    /// The keys under which every node has the provider's name for its pool.
    pub group_keys: Vec<&'static str>,
}

/// Whether the label may also be on a node of another pool.
fn is_general(node: &Node, key: &Symbol, value: &Symbol) -> bool {
    // These say who made the node, and on what terms it was bought.
    let makers = ["karpenter.", "eks.amazonaws.com/", "eksctl.io/", "kubernetes.azure.com/mode"];
    let terms = ["spot", "preemptible", "priority", "provisioning", "capacity", "lifecycle"];
    !(key.starts_with(well_known::PREFIX)
        || makers.iter().chain(&terms).any(|part| key.contains(part))
        || key == well_known::EXCLUDE_FROM_LOAD_BALANCERS
        || well_known::FOREIGN_POOL_LABELS.contains(&key.as_str())
        || node.state.as_ref().is_some_and(|state| state.labels.contains(key))
        || node.is_identified_by(key, value))
}

fn shared<'n>(mut nodes: impl Iterator<Item = &'n Node> + Clone) -> Labels {
    let Some(first) = nodes.next() else { return Labels::default() };
    let mut labels = first.labels.clone();
    labels.retain(|key, value| {
        nodes.clone().all(|other| other.labels.value(key) == Some(value)) && is_general(first, key, value)
    });
    labels
}

impl<'a> Siblings<'a> {
    /// `specs` has each pool's spec, and the name of its provider group.
    pub fn of(state_nodes: &StateNodes<'a>, specs: &[(&PoolSpec, Symbol)], now: Time) -> Self {
        let mut groups = BTreeMap::<_, Vec<&'a Node>>::new();
        for (&StateNode { node, pool, .. }, _) in state_nodes.samples() {
            if node.ready && !node.is_control_plane() && !node.is_virtual() {
                let foreign = node.foreign_pool.as_ref().filter(|_| pool.is_none());
                let oldest = groups.entry(((pool, foreign), node.zone())).or_default();
                oldest.insert(oldest.partition_point(|other| other.meta.created <= node.meta.created), node);
                oldest.truncate(PER_GROUP);
            }
        }
        let all = groups.into_iter().flat_map(|((group, _), nodes)| nodes.into_iter().map(move |node| (node, group)));
        let all = Vec::from_iter(all.map(|(node, group)| Sibling { node, group }));
        let nodes = || all.iter().map(|sibling| sibling.node);
        let settled = shared(nodes().filter(|node| node.meta.created + LABELS_SETTLE <= now));
        let [shared, settled] = [shared(nodes()), settled].map(|mut labels| {
            labels.retain(|key, _| specs.iter().all(|(spec, _)| spec.labels.value(key).is_none()));
            labels
        });
        let names_the_group = |key: &&str| {
            let group = |sibling: &Sibling<'_>| sibling.group.0.map(|pool| &specs[pool].1);
            !all.is_empty() && all.iter().all(|own| group(own).is_some() && own.node.labels.get(key) == group(own))
        };
        let group_keys = well_known::FOREIGN_POOL_LABELS.into_iter().filter(names_the_group).collect();
        Self { all, shared, settled, group_keys }
    }

    /// The labels that all of the pool's settled nodes share, if it has any such node.
    pub fn settled_in(&self, pool: usize, now: Time) -> Option<Labels> {
        let own = self.all.iter().filter(|sibling| sibling.group.0 == Some(pool)).map(|sibling| sibling.node);
        let mut own = own.filter(|node| node.meta.created + LABELS_SETTLE <= now).peekable();
        own.peek().is_some().then(|| shared(own))
    }

    pub fn have_type(&self, node_type: Option<&Symbol>) -> bool {
        let is_same = |node: &Node| node.node_type().zip(node_type).is_some_and(|(a, b)| catalogue::same_type(a, b));
        self.all.iter().all(|sibling| is_same(sibling.node))
    }

    /// The labels that a new node with the `known` labels will also get.
    pub fn expected_labels(&self, known: &Labels) -> Labels {
        let (zone, node_type) = (known.get(well_known::ZONE), known.get(well_known::INSTANCE_TYPE));
        let nodes = || self.all.iter().map(|sibling| sibling.node);
        let Some(first) = self.all.first() else { return Labels::default() };

        // One pool's labels may be that pool's own, so only what several pools share is taken for the cluster's.
        let has_several = self.all.iter().any(|sibling| sibling.group != first.group);
        let (mut labels, have_type) = (self.shared.clone(), self.have_type(node_type));
        labels.retain(|key, value| match names_a_region(key) {
            true => zone.is_none_or(|zone| zone.starts_with(value.as_str())),
            false => has_several && !names_a_zone(key) && (have_type || !names_hardware(key)),
        });
        let mut in_zone = shared(nodes().filter(|node| zone.is_some() && node.zone() == zone));
        in_zone.retain(|key, _| names_a_zone(key) || names_a_region(key));
        labels.overlay(&in_zone);

        // Clouds and CSI drivers repeat the zone and the type under keys of their own.
        let originals = [(Node::zone as fn(&Node) -> Option<&Symbol>, zone), (Node::node_type, node_type)];
        for (original, own) in originals.into_iter().filter_map(|(original, own)| Some((original, own?))) {
            for (key, _) in first.node.labels.iter().filter(|(_, value)| Some(*value) == original(first.node)) {
                if is_general(first.node, key, own) && nodes().all(|node| node.labels.value(key) == original(node)) {
                    labels.insert(key.clone(), own.clone());
                }
            }
        }
        labels
    }
}
