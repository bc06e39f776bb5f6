//! A node as the scheduler sees it.

use model::{Effect, Labels, Node, NodeFilter, Resources, Snapshot, Symbol, Taint, well_known};

pub type NodeId = usize;

/// A node as the scheduler sees it: a real one, or one that a pool could add.
#[derive(Clone, Debug, Default, PartialEq)]
pub struct NodeInfo {
    pub name: Symbol,
    pub labels: Labels,
    pub taints: Vec<Taint>,
    pub cordoned: bool,
    pub allocatable: Resources,
    pub volume_limits: Vec<(Symbol, u32)>,
    /// By storage class: the largest volume that a new node will have room for, before its driver has published that.
    pub volume_capacity: Vec<(Symbol, i64)>,
    pub devices: Vec<model::DevicePool>,
    /// The node has yet to start its CSI drivers, and is taken to get them all.
    pub awaits_drivers: bool,
}

impl NodeInfo {
    pub fn of(node: &Node, snapshot: &Snapshot) -> NodeInfo {
        NodeInfo {
            name: node.name.clone(),
            labels: node.labels.clone(),
            taints: node.taints.clone(),
            cordoned: node.cordoned,
            allocatable: node.allocatable.clone(),
            volume_limits: snapshot.storage.limits.get(&node.name).cloned().unwrap_or_default(),
            volume_capacity: Vec::new(),
            devices: snapshot.devices.on(&node.name).to_vec(),
            awaits_drivers: false,
        }
    }

    pub(crate) fn cordon_repels(&self, filter: &NodeFilter) -> bool {
        self.cordoned && !filter.tolerates(&Taint::new(well_known::UNSCHEDULABLE_TAINT, "", Effect::NoSchedule))
    }

    /// Whether the node's cordon, taints and labels admit a pod with this filter.
    pub fn admits(&self, filter: &NodeFilter) -> bool {
        !self.cordon_repels(filter)
            && filter.untolerated(&self.taints).is_none()
            && filter.selects(&self.name, &self.labels)
    }
}

/// Moves each item to its new position, and fills the other positions. The origins must be in ascending order.
pub(crate) fn renumber<T>(items: &mut Vec<T>, origins: &[Option<NodeId>], mut new: impl FnMut(NodeId) -> T) {
    // The spare room is for the nodes that a plan adds.
    let room = Vec::with_capacity(origins.len() + origins.len() / 8 + 32);
    let mut old = std::mem::replace(items, room).into_iter().enumerate();
    items.extend(origins.iter().enumerate().map(|(id, origin)| {
        origin.and_then(|origin| old.find(|(at, _)| *at == origin)).map_or_else(|| new(id), |(_, item)| item)
    }));
}
