//! Slots store a packing with its launches, so that later plans need not compute the packing again.
//!
//! A launch's layout gives each of its machines a *slot*. A new node claims a slot, and the pods meant for that slot
//! get a toleration for the node's reservation taint.

use std::{cell::OnceCell, collections::BTreeMap, time::Duration};

use model::{Code, Operation, Phase, Pod, Symbol};
use rustc_hash::{FxHashMap, FxHashSet};
use scheduling::NodeId;

use crate::state::{cluster::ClusterState, pool::PoolState};

/// How long after a launch ends its nodes may still claim slots or stay reserved.
const LINGER: Duration = Duration::from_mins(5);

pub(crate) struct Slot<'a> {
    /// A hash of the launch, and the slot's number in it.
    id: (u32, usize),
    name: OnceCell<Symbol>,
    pub pool: usize,
    /// `None` until the slot's machine has a node.
    pub node_id: Option<NodeId>,
    /// Whether the slot's pods have yet to be evicted from the nodes that a swap replaces.
    pub is_for_swap: bool,
    pub pods: &'a BTreeMap<Symbol, u32>,
}

impl Slot<'_> {
    /// The value of the taint that reserves its node.
    pub fn name(&self) -> &Symbol {
        self.name.get_or_init(|| format!("{:08x}-{}", self.id.0, self.id.1).into())
    }

    pub fn is_out(&self, cluster_state: &ClusterState<'_>) -> bool {
        self.node_id.is_none_or(|node_id| cluster_state.nodes[node_id].is_arriving())
    }
}

/// The slots whose nodes are not open to all pods yet.
pub(crate) fn open_slots<'a>(cluster_state: &ClusterState<'a>) -> Vec<Slot<'a>> {
    let mut slots = Vec::from_iter(cluster_state.groups().flat_map(|(pool, _)| slots_of_pool(cluster_state, pool)));
    let launches = cluster_state.launches().filter(|_| !slots.is_empty());
    let mut repackings = Vec::from_iter(launches.copied().filter_map(|launch| launch.status.repacking.as_ref()));
    repackings.sort_by_key(|repacking| std::cmp::Reverse(repacking.at));
    for slot in &mut slots {
        slot.pods = repackings.iter().find_map(|repacking| repacking.machines.get(slot.name())).unwrap_or(slot.pods);
    }
    slots
}

fn slots_of_pool<'a>(cluster_state: &ClusterState<'a>, pool: usize) -> Vec<Slot<'a>> {
    let view: &PoolState<'a> = &cluster_state.pools[pool];
    let stands = |launch: &&Operation| {
        // One failed machine fails its launch, while the others may still be booting.
        let lingers = match launch.status.phase {
            Phase::Failed => {
                cluster_state.now < launch.spec.started + cluster_state.settings.max_node_provision_time + LINGER
            }
            phase => phase == Phase::Succeeded && cluster_state.now.since(launch.status.since) < LINGER,
        };
        !launch.spec.layout.is_empty() && (launch.is_open() || lingers)
    };
    let mut launches = Vec::from_iter(view.launches.iter().copied().filter(stands));
    let Some(since) = launches.first().map(|oldest| oldest.spec.started.whole_seconds()) else { return Vec::new() };
    // Failed launches come first, so that theirs are the slots that get no machine.
    launches.sort_by_key(|launch| launch.status.phase != Phase::Failed);
    let (mut slots, mut ranges) = (Vec::new(), FxHashMap::default());
    for launch in launches {
        let id = model::stable_hash([launch.name.to_string(), launch.spec.started.whole_seconds().to_string()]) as u32;
        let machines = launch.spec.layout.iter().flat_map(|assignment| (0..assignment.nodes).map(|_| &assignment.pods));
        let start = slots.len();
        slots.extend(machines.take(launch.count() as usize).enumerate().map(|(at, pods)| Slot {
            id: (id, at),
            name: OnceCell::new(),
            pool,
            node_id: None,
            is_for_swap: launch.spec.cause == Code::Consolidated,
            pods,
        }));
        ranges.insert(id, start..slots.len());
    }
    let position = |name: &Symbol| {
        let (id, number) = name.split_once('-')?;
        ranges.get(&u32::from_str_radix(id, 16).ok()?)?.clone().nth(number.parse().ok()?)
    };

    let nodes = &cluster_state.nodes;
    let is_closed = |node_id: NodeId| {
        nodes.unless_at_rest(node_id).is_some_and(|own| {
            own.is_arriving() || own.is_reserved() || own.node.is_cordoned_for_daemons() || own.node.state.is_none()
        })
    };
    let mut new =
        Vec::from_iter(view.node_ids.iter().copied().filter(|&node_id| cluster_state.nodes.created(node_id) >= since));
    new.sort_by_cached_key(|&id| (nodes.unless_at_rest(id).is_some_and(|own| !own.has_arrived), nodes.created(id)));

    // If two nodes claim the same slot, the later node claims another.
    new.retain(|&node_id| {
        let claimed =
            cluster_state.snapshot.nodes.at(node_id).state.as_ref().and_then(|state| position(state.slot.as_ref()?));
        claimed.is_none_or(|at| *slots[at].node_id.get_or_insert(node_id) != node_id) && is_closed(node_id)
    });
    // Providers do not say which launch made a machine. Assume that the missing machines belong to the newest launches.
    let unclaimed = Vec::from_iter((0..slots.len()).filter(|&at| slots[at].node_id.is_none()));
    let (stale, awaited) = unclaimed.split_at(unclaimed.len().saturating_sub(new.len() + view.expected as usize));
    awaited.iter().zip(new).for_each(|(&at, node_id)| slots[at].node_id = Some(node_id));
    let is_live = |(at, slot): &(usize, Slot<'_>)| {
        slot.node_id.map_or(stale.binary_search(at).is_err(), |node_id| slot.is_for_swap || is_closed(node_id))
    };
    slots.into_iter().enumerate().filter(is_live).map(|(_, slot)| slot).collect()
}

/// The slot that the pod was last given.
pub(crate) fn reservation<'a>(cluster_state: &ClusterState<'a>, pod: &'a Pod) -> Option<&'a Symbol> {
    cluster_state.snapshot.reserving.get(&pod.key).or(pod.reservations.last())
}

/// The nodes that hold a slot.
pub(crate) fn slot_node_ids(slots: &[Slot<'_>]) -> FxHashSet<NodeId> {
    slots.iter().filter_map(|slot| slot.node_id).collect()
}
