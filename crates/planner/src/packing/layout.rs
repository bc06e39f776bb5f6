//! Turns a packing into the layouts that launches store, and stored layouts back into placements.

use std::{borrow::Cow, cell::LazyCell, collections::BTreeMap};

use model::{NodeAssignment, Operation, Pod, PodRole, Symbol};
use rustc_hash::FxHashMap;
use scheduling::NodeId;

use crate::{
    packing::{
        demand::PodEquivalenceGroup,
        packer::{Packer, Share},
    },
    state::{
        cluster::ClusterState,
        slots::{Slot, reservation},
    },
};

/// The pods that the slots are still waiting for, which this sets aside. Each `node_id` is a position in `slots`.
pub(crate) fn shares<'a>(
    cluster_state: &ClusterState<'a>,
    slots: &[Slot<'_>],
    pod_groups: &mut [PodEquivalenceGroup<'a>],
) -> Vec<Share> {
    if slots.is_empty() {
        return Vec::new();
    }
    let positions =
        LazyCell::new(|| FxHashMap::from_iter(slots.iter().enumerate().map(|(at, slot)| (slot.name(), at))));
    // By slot and layout key: the pods that are on the slot's node, or that tolerate its reservation.
    let mut served = FxHashMap::<(usize, Cow<'_, Symbol>), usize>::default();
    for (at, node_id) in slots.iter().enumerate().filter_map(|(at, slot)| Some((at, slot.node_id?))) {
        for pod in cluster_state.nodes[node_id].pods.iter().filter(|pod| pod.role == PodRole::Ordinary) {
            *served.entry((at, Cow::Owned(pod.layout_key()))).or_default() += 1;
        }
    }
    let mut shares = Vec::new();
    for (at, pod_group) in pod_groups.iter_mut().enumerate().filter(|(_, own)| may_be_steered(cluster_state, own)) {
        let key = pod_group.layout_key();
        for &slot in pod_group.pods.iter().filter_map(|pod| positions.get(reservation(cluster_state, pod)?)) {
            *served.entry((slot, key.clone())).or_default() += 1;
            shares.push(Share { pod_group: at, node_id: slot, pods: 1 });
            pod_group.withheld += 1;
        }
    }
    // The groups that have a layout key form a list: `first` has its head, and `next` each group's successor.
    let (mut first, mut next) = (FxHashMap::default(), vec![None; pod_groups.len()]);
    first.reserve(pod_groups.len());
    for (at, pod_group) in pod_groups.iter().enumerate().rev().filter(|(_, own)| own.left() > 0) {
        next[at] = first.insert(pod_group.layout_key(), at);
    }
    for (at, slot) in slots.iter().enumerate().take_while(|_| !first.is_empty()) {
        for (key, pods) in slot.pods.iter().map(|(key, pods)| (Cow::Borrowed(key), *pods as usize)) {
            let Some(&head) = first.get(&key) else { continue };
            let mut missing = pods.saturating_sub(served.get(&(at, key)).copied().unwrap_or(0));
            for pod_group in std::iter::successors(Some(head), |&own| next[own]) {
                let pods = missing.min(pod_groups[pod_group].left());
                if pods > 0 && pod_groups[pod_group].hostable[slot.pool] {
                    shares.push(Share { pod_group, node_id: at, pods });
                    (pod_groups[pod_group].withheld, missing) = (pod_groups[pod_group].withheld + pods, missing - pods);
                }
            }
        }
    }
    shares
}

fn may_be_steered(cluster_state: &ClusterState<'_>, pod_group: &PodEquivalenceGroup<'_>) -> bool {
    pod_group.has_reservations || !cluster_state.snapshot.reserving.is_empty()
}

/// By pool: the pods that each new node should hold, up to the size limit of a launch's layout.
pub(crate) fn layouts(packer: &Packer<'_, '_>, pools: usize) -> Vec<Vec<NodeAssignment>> {
    let mut loads: FxHashMap<NodeId, (usize, BTreeMap<usize, u32>)> =
        packer.new_nodes().map(|(node_id, pool)| (node_id, (pool, BTreeMap::new()))).collect();
    for (pod_group, node_id) in packer.log.iter().take(if loads.is_empty() { 0 } else { usize::MAX }) {
        loads.get_mut(node_id).into_iter().for_each(|(_, load)| *load.entry(*pod_group).or_default() += 1);
    }
    let mut alike = BTreeMap::<_, u32>::new();
    loads.into_values().filter(|(_, load)| !load.is_empty()).for_each(|load| *alike.entry(load).or_default() += 1);
    let (mut layouts, mut bytes) = (vec![Vec::new(); pools], vec![0; pools]);
    for ((pool, load), nodes) in alike {
        let mut pods = BTreeMap::new();
        for (pod_group, count) in load {
            let key = packer.pod_groups[pod_group].layout_key().into_owned();
            bytes[pool] += key.len() + 30;
            *pods.entry(key).or_default() += count;
        }
        layouts[pool].extend((bytes[pool] <= Operation::MAX_LAYOUT_BYTES).then_some(NodeAssignment { nodes, pods }));
    }
    layouts
}

/// How many pods of each kind are placed on the node.
pub(crate) fn pods_on(packer: &Packer<'_, '_>, node_id: NodeId) -> BTreeMap<Symbol, u32> {
    let mut pods = BTreeMap::new();
    for (pod_group, _) in packer.log.iter().filter(|(_, own)| *own == node_id) {
        *pods.entry(packer.pod_groups[*pod_group].layout_key().into_owned()).or_default() += 1;
    }
    pods
}

/// Each pending pod that is placed in a slot, with that slot. A pod keeps its current slot where possible.
pub(crate) fn assignments<'a>(
    cluster_state: &ClusterState<'a>,
    packer: &Packer<'_, 'a>,
    slots: &[Slot<'_>],
    node_ids: &[NodeId],
) -> Vec<(&'a Pod, usize)> {
    let slot_of: FxHashMap<NodeId, usize> = node_ids.iter().enumerate().map(|(at, node_id)| (*node_id, at)).collect();
    let in_slots = packer.log.iter().filter_map(|(pod_group, node_id)| Some((*pod_group, *slot_of.get(node_id)?)));
    let mut places = Vec::from_iter(in_slots);
    places.sort_unstable();
    let mut assignments = Vec::with_capacity(places.len());
    for places in places.chunk_by(|one, other| one.0 == other.0) {
        let (pod_group, start) = (&packer.pod_groups[places[0].0], assignments.len());
        let places = places.iter().map(|&(_, slot)| slot);
        if may_be_steered(cluster_state, pod_group) {
            let (mut free, mut rest) = (FxHashMap::<_, (usize, usize)>::default(), Vec::new());
            places.clone().for_each(|slot| free.entry(slots[slot].name()).or_insert((slot, 0)).1 += 1);
            let mut take = |name: &Symbol| {
                let (slot, left) = free.get_mut(name)?;
                *left = left.checked_sub(1)?;
                Some(*slot)
            };
            for &pod in &pod_group.pods {
                match reservation(cluster_state, pod).and_then(&mut take) {
                    Some(slot) => assignments.push((pod, slot)),
                    None => rest.push(pod),
                }
            }
            assignments.extend(rest.into_iter().zip(places.filter_map(|slot| take(slots[slot].name()))));
        } else {
            assignments.extend(pod_group.pods.iter().copied().zip(places));
        }
        let first = pod_group.pods[0];
        // The pods of a gang that is only announced do not exist yet.
        if !first.is_pending() || (first.shape.gang.is_some() && !cluster_state.snapshot.pods.contains_key(&first.key))
        {
            assignments.truncate(start);
        }
    }
    assignments
}
